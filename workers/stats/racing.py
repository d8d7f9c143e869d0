"""Paired racing: candidates run the same tasks in the same order, and those that fall behind stop early.

A race only nominates. Its winner's lead is inflated by the choice itself, so it is no evidence of a gain.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workers.stats.estimates import ROUNDING

# Each candidate's score on each of the first so many tasks. NaN where it has none.
Scores = Mapping[str, Sequence[float]]
# Runs the named candidates on the first so many tasks. None when the budget does not allow it.
# A challenger that it leaves out has left the race.
Measure = Callable[[Sequence[str], int], Scores | None]

# How many standard errors behind the leader a candidate may fall, with all and with none of the tasks
# still to run. An early leader is mostly the luckiest, so it takes more to be dropped by one.
_ALLOWANCE_AT_START, _ALLOWANCE_AT_END = 2.6, 1.6


@dataclass(frozen=True)
class Race:
    winner: str
    # After how many tasks each loser was dropped. Those that ran to the end are not here.
    dropped: dict[str, int]
    out_of_budget: bool = False


def comparison_points(tasks: int) -> list[int]:
    """After how many tasks the candidates are compared."""
    first = max(10, math.ceil(tasks / 5))
    step = max(5, math.ceil(tasks / 20))
    return [*range(first, tasks, step), tasks]


def eliminate(names: Sequence[str], tasks: int, measure: Measure) -> Race:
    """Runs them until one is left, or no task is."""
    running = list(names)
    leader = running[0]
    dropped: dict[str, int] = {}
    for seen in comparison_points(tasks):
        if len(running) == 1:
            break
        scores = measure(running, seen)
        if scores is None:
            return Race(leader, dropped, out_of_budget=True)
        running = [name for name in running if name in scores]
        leader, behind = _standings(running, scores, remaining=1 - seen / tasks)
        if seen < tasks:
            dropped |= dict.fromkeys(behind, seen)
            running = [name for name in running if name not in behind]
    return Race(leader, dropped)


def race(incumbent: str, challengers: Sequence[str], tasks: int, measure: Measure) -> Race:
    """The incumbent keeps its place unless a challenger beats it on all the tasks that both ran."""
    first_round = eliminate([incumbent, *challengers], tasks, measure)
    leader, dropped = first_round.winner, first_round.dropped
    if leader == incumbent or first_round.out_of_budget:
        return first_round
    # The winner runs every task, so that rounds can be compared and the next proposer sees all its failures.
    scores = measure([incumbent, leader], tasks)
    if scores is None:
        return Race(leader, dropped, out_of_budget=True)
    winner, _ = _standings(list(scores), scores, remaining=0)
    return Race(winner, {name: seen for name, seen in dropped.items() if name != incumbent})


def _standings(names: Sequence[str], scores: Scores, remaining: float) -> tuple[str, list[str]]:
    """The leader, which is the first of equals, and those that are too far behind it.

    `remaining` is the share of the tasks that is still to run.
    """
    table = np.array([scores[name] for name in names], dtype=float)
    table = table[:, ~np.isnan(table).any(axis=0)]
    if table.shape[1] == 0:
        return names[0], []
    means = table.mean(axis=1)
    leader = int(np.argmax(means >= means.max() - ROUNDING))
    if table.shape[1] == 1:
        return names[leader], []
    gaps = table[leader] - table
    # The question is who will lead on these tasks, so only the share still to run adds uncertainty.
    errors = gaps.std(axis=1, ddof=1) * math.sqrt(remaining / table.shape[1])
    allowance = _ALLOWANCE_AT_END + (_ALLOWANCE_AT_START - _ALLOWANCE_AT_END) * remaining
    is_behind = gaps.mean(axis=1) > allowance * errors + ROUNDING
    return names[leader], [name for name, behind in zip(names, is_behind, strict=True) if behind]
