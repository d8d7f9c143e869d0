"""Racing and promotion, as pure functions and on the seeded simulation."""

import math
from functools import cache

import pytest
from hypothesis import given, strategies as st
from scipy import stats

from benchmarks.refinement import CASES, simulate
from workers.meta_harness.refine.promotion import confirm, detectable_gain
from workers.stats.racing import comparison_points, race

rates_of = cache(simulate)


def test_equal_candidates_are_seldom_promoted():
    assert rates_of("equal").promotes_wrongly <= 0.065
    # The simulation does hold the trap.
    assert rates_of("equal").highest_mean_promotes_wrongly > 0.9


def test_a_winner_by_ten_points_is_promoted():
    assert rates_of("+10").promotes_best >= 0.9


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_racing_saves_trials_and_picks_nearly_as_well_as_running_everything(case):
    rates = rates_of(case)
    assert rates.trials_saved >= 0.4
    assert rates.race_picks_best >= rates.exhaustive_picks_best - 0.04


def run_race(table, budget=math.inf):
    used = dict.fromkeys(table, 0)

    def measure(names, tasks):
        if tasks > budget:
            return None
        used.update({name: max(used[name], tasks) for name in names})
        return {name: table[name][:tasks] for name in names}

    first, *others = table
    return race(first, others, len(table[first]), measure), used


def test_a_clear_loser_stops_at_the_first_look_and_the_winner_runs_every_task():
    result, used = run_race({"old": [0, 1] * 50, "bad": [0] * 100, "good": [1] * 100})
    assert (result.winner, result.dropped, used["bad"], used["good"]) == ("good", {"bad": 20}, 20, 100)


def test_an_early_lead_that_does_not_last_loses_to_the_incumbent():
    result, _ = run_race({"old": [0] * 20 + [1] * 80, "flash": [1] * 20 + [0] * 80})
    assert result.winner == "old"


def test_a_lost_trial_counts_for_nobody():
    result, _ = run_race({"old": [1, 0, 0], "new": [math.nan, 0, 1]})
    assert result.winner == "new"


def test_out_of_budget_the_leader_so_far_is_nominated():
    result, used = run_race({"old": [0, 1] * 50, "new": [1, 1] + [0, 1] * 49}, budget=30)
    assert (result.winner, result.out_of_budget, used["new"]) == ("new", True, 30)


@given(
    st.integers(1, 60).flatmap(
        lambda tasks: st.lists(
            st.lists(st.sampled_from([0, 0.5, 1]), min_size=tasks, max_size=tasks), min_size=2, max_size=5
        )
    )
)
def test_only_a_higher_total_on_every_task_unseats_the_incumbent(rows):
    table = {str(number): row for number, row in enumerate(rows)}
    result, used = run_race(table)
    assert comparison_points(len(rows[0]))[-1] == len(rows[0])
    if result.winner != "0":
        assert sum(table[result.winner]) > sum(table["0"]) and used[result.winner] == len(rows[0])


def test_the_interval_is_the_paired_t_interval():
    baseline, finalist = [0, 1, 0, 0.5, 0] * 6, [1, 1, 0.5, 0, 1] * 6
    evidence = confirm(baseline, finalist)
    assert evidence.interval == pytest.approx(
        tuple(stats.ttest_rel(finalist, baseline).confidence_interval(0.965))
    )
    assert (evidence.verdict, evidence.better, evidence.worse) == ("improved", 18, 6)


@pytest.mark.parametrize(
    ("baseline", "finalist", "options", "verdict"),
    [
        ([0] * 6, [1] * 6, {}, "improved"),
        ([0] * 5, [1] * 5, {}, "inconclusive"),
        ([0] * 6, [1] * 6, {"earlier_uses": 1}, "inconclusive"),
        ([0], [1], {}, "inconclusive"),
        ([0] * 6, [1] * 5 + [math.nan], {}, "inconclusive"),
        ([0, 1, 0] * 5, [1, 0, 1] * 5, {}, "inconclusive"),
        ([0] * 200, [1] * 5 + [0] * 195, {}, "inconclusive"),
        ([0, 1] * 10, [0, 1] * 10, {}, "no_gain"),
        ([1] * 20, [0, 1] * 10, {}, "no_gain"),
        ([0.5] * 20, [0.51, 0.52] * 10, {}, "improved"),
        ([0.5] * 20, [0.51, 0.52] * 10, {"min_gain": 0.05}, "no_gain"),
    ],
)
def test_verdicts(baseline, finalist, options, verdict):
    assert confirm(baseline, finalist, **options).verdict == verdict


def test_the_detectable_gain_lies_between_the_gains_that_the_simulation_misses_and_finds():
    assert 0.05 < detectable_gain(200, 3) < 0.10
    assert rates_of("+5").promotes_best < 0.8 < rates_of("+10").promotes_best
    assert detectable_gain(200, 3) < detectable_gain(200, 3, earlier_uses=2) < detectable_gain(200, 1)
    assert detectable_gain(5, 100) is None


def test_all_uses_of_held_out_tasks_together_spend_at_most_five_percent():
    spent = [1 - confirm([0, 0, 1], [1, 0, 1], earlier_uses=uses).confidence for uses in range(200)]
    assert spent == sorted(spent, reverse=True)
    assert 0.049 < sum(spent) <= 0.05
