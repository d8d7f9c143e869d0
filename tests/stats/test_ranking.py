from itertools import combinations
from statistics import fmean

import pytest
import scipy.stats
from hypothesis import given, strategies as st

from tests.stats.matrix_simulation import (
    CASES,
    coverage_of_a_mean,
    race_with_a_leader,
    share_with_a_false_loser,
)
from workers.evaluation.results.ranking import Entry, rank
from workers.stats import Scale, clustered_mean, mean_interval, pass_at


def entry(name, passed, cost=None, **more):
    """It passes the first so many of 100 tasks."""
    return Entry(name, {f"t{task}": [float(task < passed)] for task in range(100)}, cost, **more)


def test_among_12_equal_arms_any_is_called_worse_in_at_most_5_percent_of_studies():
    assert 0 < share_with_a_false_loser(CASES[1], 400) <= 0.05


def test_a_race_keeps_an_arm_that_is_10_points_ahead_on_half_the_trials():
    figures = race_with_a_leader(100)
    assert figures.kept >= 0.95
    assert figures.trials <= 0.5


@pytest.mark.parametrize("case", CASES[2:], ids=lambda case: case.name)
def test_the_interval_of_a_mean_covers_the_truth(case):
    assert 0.93 <= coverage_of_a_mean(case, 1000) <= 0.975


def test_passing_every_task_does_not_prove_a_perfect_score():
    low, high = mean_interval(clustered_mean([[5]] * 20), Scale(1, 5))
    wilson = scipy.stats.binomtest(20, 20).proportion_ci(method="wilson")
    assert (low, high) == pytest.approx((1 + 4 * wilson.low, 5), abs=0.1)


def test_a_gap_that_two_arms_would_show_is_not_enough_among_twelve():
    pair = [entry("ahead", 50), entry("behind", 44)]
    assert rank(pair)["standings"]["behind"]["verdict"] == "worse"
    standings = rank([*pair, *(entry(f"far-{number}", 10) for number in range(10))])["standings"]
    assert [standings[name]["verdict"] for name in ("ahead", "behind", "far-0")] == ["best", "tied", "worse"]


def test_arms_are_ranked_on_the_tasks_that_all_were_given_though_each_lost_a_few():
    entries = [entry(f"arm-{number}", 20 + 3 * number) for number in range(20)]
    for number, each in enumerate(entries):
        for task in range(number, 100, 20):
            del each.scores[f"t{task}"]
    assert rank(entries)["best"] == "arm-19"
    on_easy_tasks = Entry("few", {f"t{task}": [0.9] for task in range(10)}, None)
    assert rank([entry("all", 20), on_easy_tasks])["best"] == "all"


def test_best_for_cost_are_those_that_no_other_matches_for_less():
    entries = [
        entry("cheap", 30, 1),
        entry("as good and dearer", 30, 2),
        entry("dear", 60, 9),
        entry("worse and dearer", 50, 10),
        entry("unpriced", 70),
        entry("dropped", 90, 0, was_dropped=True),
        Entry("unscored", {}, 0),
    ]
    ranking = rank(entries)
    assert ranking["best"] == "unpriced"
    assert [name for name, each in ranking["standings"].items() if each["is_best_for_cost"]] == [
        "cheap",
        "dear",
    ]


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_pass_at_k_is_the_share_of_all_choices_of_k_tries_with_a_pass(passed, data):
    k = data.draw(st.integers(1, len(passed)))
    assert pass_at(k, passed) == pytest.approx(fmean(map(any, combinations(passed, k))))
