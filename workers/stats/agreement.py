"""How far two raters agree: the share of equal ratings, and Cohen's kappa."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_DRAWS = 4000
# In tasks, spread over the table's cells. For two categories this is Jeffreys' prior.
_PRIOR_TASKS = 2

Interval = tuple[float, float]


@dataclass(frozen=True)
class Agreement:
    share: float
    # None with a single task.
    share_interval: Interval | None
    # None if both raters always gave one and the same rating.
    kappa: float | None
    # None too if either always gave the same.
    kappa_interval: Interval | None


def agreement(ratings: Iterable[tuple[str, Hashable, Hashable]], confidence: float = 0.95) -> Agreement:
    """From one or more triples of a task and its two ratings. A task may occur several times.

    The intervals come from a seeded Bayesian bootstrap over tasks, with a weak prior on each cell. The usual
    normal interval has no width when the raters always agree, and is too narrow when they nearly do.
    """
    triples = list(ratings)
    tables, counts = _tables_by_task(triples)
    total = np.tensordot(counts, tables, 1)
    share = float(_share(total))
    firsts, seconds = ({triple[rater] for triple in triples} for rater in (1, 2))
    kappa = float(_kappa(total)) if len(firsts | seconds) > 1 else None
    if counts.sum() < 2:
        return Agreement(share, None, kappa, None)

    random = np.random.default_rng(0)
    drawn = np.tensordot(random.gamma(counts, size=(_DRAWS, len(counts))), tables, 1)
    ratings_per_task = total.sum() / counts.sum()
    drawn += ratings_per_task * random.gamma(_PRIOR_TASKS / total.size, size=drawn.shape)
    share_interval = _interval(_share(drawn), share, confidence)
    if kappa is None or len(firsts) == 1 or len(seconds) == 1:
        return Agreement(share, share_interval, kappa, None)
    return Agreement(share, share_interval, kappa, _interval(_kappa(drawn), kappa, confidence))


def _tables_by_task(
    triples: list[tuple[str, Hashable, Hashable]],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each distinct table of one task's ratings, and how many tasks have it."""
    used = sorted({first for _, first, _ in triples}, key=repr)
    index = {rating: position for position, rating in enumerate(used)}
    cells_by_task = defaultdict(list)
    for task, first, second in triples:
        # Ratings that the first rater never gives agree with nothing, so they can share one category.
        cells_by_task[task].append((index[first], index.get(second, len(used))))
    distinct = sorted(Counter(tuple(sorted(cells)) for cells in cells_by_task.values()).items())
    size = max(2, len(used), 1 + max(column for cells, _ in distinct for _, column in cells))
    tables = np.zeros((len(distinct), size, size))
    for table, (cells, _) in zip(tables, distinct, strict=True):
        for cell in cells:
            table[cell] += 1
    return tables, np.array([count for _, count in distinct], dtype=float)


def _share(tables: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.trace(tables, axis1=-2, axis2=-1) / tables.sum(axis=(-2, -1)))


def _kappa(tables: NDArray[np.float64]) -> NDArray[np.float64]:
    by_chance = (tables.sum(axis=-1) * tables.sum(axis=-2)).sum(axis=-1) / tables.sum(axis=(-2, -1)) ** 2
    return np.asarray((_share(tables) - by_chance) / (1 - by_chance))


def _interval(drawn: NDArray[np.float64], estimate: float, confidence: float) -> Interval:
    low, high = np.quantile(drawn, [(1 - confidence) / 2, (1 + confidence) / 2])
    # The prior keeps every draw below 1, which may well be the estimate.
    return min(float(low), estimate), max(float(high), estimate)
