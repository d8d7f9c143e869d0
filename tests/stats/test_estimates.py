import pytest
import scipy.stats
from hypothesis import given, strategies as st

from tests.stats.simulation import CASES, coverage
from workers.stats import clustered_mean, mean_difference, paired_difference

scores = st.lists(st.sampled_from([0, 0.25, 0.5, 1]), min_size=1, max_size=4)
arms = st.dictionaries(st.sampled_from("abcdefghij"), scores)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_95_percent_interval_covers_the_truth_93_to_97_percent_of_the_time(case):
    assert 0.93 <= coverage(case) <= 0.97


def test_the_interval_is_that_of_scipys_paired_t_test():
    before, after = [0, 0.5, 1, 0, 0.25, 1], [1, 0.5, 0.75, 1, 0.5, 1]
    found = paired_difference(*({str(n): [x] for n, x in enumerate(arm)} for arm in (before, after)), 0.9)
    assert (found.low, found.high) == pytest.approx(
        scipy.stats.ttest_rel(after, before).confidence_interval(0.9)
    )


def test_repeats_that_agree_do_not_shrink_the_error():
    once = clustered_mean([[0], [1], [1], [0.5]])
    assert once.standard_error == pytest.approx(scipy.stats.sem([0, 1, 1, 0.5]))
    assert clustered_mean([[0] * 9, [1] * 9, [1] * 9, [0.5] * 9]).standard_error == pytest.approx(
        once.standard_error
    )


@pytest.mark.parametrize("tasks", range(2, 10))
def test_a_gain_on_every_task_is_judged_as_the_sign_test_would(tasks):
    is_significant = scipy.stats.binomtest(tasks, tasks).pvalue < 0.05
    assert mean_difference([0.1] * tasks).verdict == ("better" if is_significant else "inconclusive")


def test_equal_scores_on_a_few_tasks_do_not_prove_the_agents_equal():
    few, many = mean_difference([0] * 8), mean_difference([0] * 800)
    assert few.high > 0.3 > 0.01 > many.high > 0


def test_too_few_tasks_give_no_error_and_no_verdict():
    assert (clustered_mean([]).value, clustered_mean([[1, 0]]).standard_error) == (None, None)
    one = paired_difference({"a": [0], "b": [0]}, {"a": [1], "b": [], "c": [1]})
    assert (one.tasks, one.mean, one.low, one.verdict) == (1, 1, None, "inconclusive")


@given(arms, arms)
def test_swapping_the_arms_mirrors_the_result(one, other):
    forth, back = paired_difference(one, other), paired_difference(other, one)
    assert forth.tasks == len(one.keys() & other.keys())
    assert back.verdict == {"better": "worse", "worse": "better"}.get(forth.verdict, "inconclusive")
    if forth.tasks > 1:
        assert forth.low < forth.mean < forth.high
        assert (back.low, back.high) == pytest.approx((-forth.high, -forth.low))
