"""How often a matrix's ranking, its race and its intervals mislead: python -m tests.stats.matrix_simulation

Tasks and agents are drawn as in simulation.py. The ranking, the race and the interval are the product's own.
"""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.optimize import brentq

from tests.stats.simulation import DIFFICULTY_SD, Case, draw_scores, true_difference, true_mean
from workers.evaluation.results.ranking import Entry, rank
from workers.stats import Scale, clustered_mean, mean_interval
from workers.stats.racing import eliminate

ARMS = 12


def _arms(case, levels, random):
    difficulty = random.normal(0, DIFFICULTY_SD, (case.tasks, 1))
    return {
        f"arm-{index}": draw_scores(case, level + difficulty, random) for index, level in enumerate(levels)
    }


def _raced(arms, tasks):
    """How many tasks each arm that was dropped has run."""
    means = {name: [fmean(scores) for scores in by_task.values()] for name, by_task in arms.items()}
    race = eliminate(list(arms), tasks, lambda names, seen: {name: means[name][:seen] for name in names})
    return race.dropped


def share_with_a_false_loser(case, studies, *, is_raced=False, seed=0):
    """Of studies of equal arms, the share in which any is called worse than the best."""
    random, wrong = np.random.default_rng(seed), 0
    for _ in range(studies):
        arms = _arms(case, [case.levels[0]] * ARMS, random)
        dropped = _raced(arms, case.tasks) if is_raced else {}
        entries = [Entry(name, scores, None, was_dropped=name in dropped) for name, scores in arms.items()]
        standings = rank(entries, largest=1)["standings"].values()
        wrong += any(standing["verdict"] == "worse" for standing in standings)
    return wrong / studies


@dataclass(frozen=True)
class RaceFigures:
    # The shares of studies that keep the leader, and of all the trials that are run.
    kept: float
    trials: float


def race_with_a_leader(studies, *, arms=ARMS, tasks=500, lead=0.1, seed=0):
    level = brentq(lambda level: true_difference(Case("", tasks, 1, levels=(0, level))) - lead, 0, 5)
    random, kept, run = np.random.default_rng(seed), 0, 0
    for _ in range(studies):
        levels = [0] * arms
        leader = int(random.integers(arms))
        levels[leader] = level
        dropped = _raced(_arms(Case("", tasks, 1), levels, random), tasks)
        kept += f"arm-{leader}" not in dropped
        run += sum(dropped.values()) + tasks * (arms - len(dropped))
    return RaceFigures(kept / studies, run / (studies * arms * tasks))


def coverage_of_a_mean(case, studies, seed=0):
    random, truth, covered = np.random.default_rng(seed), true_mean(case, case.levels[0]), 0
    for _ in range(studies):
        [scores] = _arms(case, case.levels[:1], random).values()
        low, high = mean_interval(clustered_mean(scores.values()), Scale())
        covered += low <= truth <= high
    return covered / studies


CASES = [
    Case("many tasks", 500, 1),
    Case("repeats that are much alike", 100, 5, noise_sd=1.5),
    Case("few tasks", 20, 1),
    Case("near the ceiling", 100, 1, levels=(4, 4)),
    Case("graded scores", 30, 2, graded=True),
]

if __name__ == "__main__":
    studies = 2000
    print("| Case | Tasks x repeats | A false loser | In a race | A mean is covered |\n|---|---|---|---|---|")
    for case in CASES:
        plain, raced = (share_with_a_false_loser(case, studies, is_raced=each) for each in (False, True))
        covered = coverage_of_a_mean(case, studies)
        print(f"| {case.name} | {case.tasks} x {case.repeats} | {plain:.1%} | {raced:.1%} | {covered:.1%} |")
    print("\n| Arms | The leader is kept | Trials run |\n|---|---|---|")
    for arms in (2, 6, 12):
        figures = race_with_a_leader(studies, arms=arms)
        print(f"| {arms} | {figures.kept:.1%} | {figures.trials:.0%} |")
