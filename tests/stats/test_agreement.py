"""Kappa against scikit-learn, and its interval's coverage. For the manual's figures: python -m tests.stats.test_agreement"""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from workers.stats.agreement import agreement

# Tasks, answers to each, the share of labels that pass, and how often the judge is wrong.
CASES = [(30, 1, 0.5, 0.1), (50, 1, 0.8, 0.03), (100, 1, 0.9, 0.1), (300, 1, 0.5, 0.25), (40, 5, 0.6, 0.1)]


def coverage(tasks, repeats, passing, wrong, studies):
    """Four in five of a task's answers are the same answer, and get the same label and verdict."""
    random = np.random.default_rng(1)
    judged = passing * (1 - wrong) + (1 - passing) * wrong
    by_chance = passing * judged + (1 - passing) * (1 - judged)
    truth = (1 - wrong - by_chance) / (1 - by_chance)
    covered = []
    for _ in range(studies):
        is_same = random.random((tasks, repeats)) < 0.8
        draws = np.where(is_same, random.random((2, tasks, 1)), random.random((2, tasks, repeats)))
        labels = draws[0] < passing
        verdicts = labels ^ (draws[1] < wrong)
        ids = np.repeat(np.arange(tasks), repeats)
        found = agreement(zip(ids.tolist(), labels.ravel().tolist(), verdicts.ravel().tolist(), strict=True))
        if found.kappa_interval:
            covered.append(found.kappa_interval[0] <= truth <= found.kappa_interval[1])
    return np.mean(covered)


@pytest.mark.parametrize(("grades", "judges_grades"), [(2, 2), (5, 5), (2, 4), (4, 2)])
def test_kappa_equals_scikit_learns(grades, judges_grades):
    random = np.random.default_rng(grades)
    labels = random.integers(grades, size=80)
    scores = np.where(
        random.random(80) < 0.6, labels % judges_grades, random.integers(judges_grades, size=80)
    )
    found = agreement(zip(map(str, np.arange(80) // 2), labels.tolist(), scores.tolist(), strict=True))
    assert found.kappa == pytest.approx(cohen_kappa_score(labels, scores))
    assert found.share == pytest.approx(np.mean(labels == scores))


@pytest.mark.parametrize("case", [CASES[1], CASES[4]])
def test_the_interval_holds_the_true_kappa(case):
    assert 0.92 <= coverage(*case, studies=200) <= 0.99


def test_perfect_agreement_on_few_answers_is_not_certain():
    found = agreement((str(task), task % 2, task % 2) for task in range(10))
    assert found.kappa == found.kappa_interval[1] == 1
    assert found.kappa_interval[0] < 0.6


def test_raters_who_never_vary_have_no_interval():
    assert agreement([("a", True, True), ("b", True, True)]).kappa is None
    found = agreement([("a", True, True), ("b", True, False)])
    assert (found.kappa, found.kappa_interval) == (0, None)


if __name__ == "__main__":
    for each in CASES:
        print(each, f"{coverage(*each, studies=2000):.1%}")
