"""Rows that a kernel is not fitted to, and on which its predictions are measured."""

import random
from dataclasses import dataclass
from typing import Any

from dispatch import BadInput
from workers.kernels.data.datasets import Dataset, refuse
from workers.kernels.data.new_rows import read_new_rows

_LEAST_TRAINING_ROWS = 2


@dataclass(frozen=True)
class HeldOutRows:
    x: list[list[float]]
    y: list[float]


def hold_out(dataset: Dataset, share: float) -> tuple[Dataset, HeldOutRows]:
    """The latest rows if there is a column of dates, as the future must not be trained on. Otherwise random ones."""
    size = len(dataset.y)
    count = round(share * size)
    if not 0 < count <= size - _LEAST_TRAINING_ROWS:
        raise BadInput(f"a holdout of {share:g} of {size} rows leaves too few to test on, or to fit to")
    dates = [column.name for column in dataset.columns if column.kind == "date"]
    if dates:
        time = dataset.x_names.index(dates[0])
        order = sorted(range(size), key=lambda row: dataset.x[row][time], reverse=True)
        which = f'the latest by "{dates[0]}"'
    else:
        order = _shuffled_with_copies_together(dataset)
        which = "chosen at random"
    test = dataset.subset(sorted(order[:count]))
    training = dataset.subset(sorted(order[count:]))
    training = training.with_note(f"{count:,} of {size:,} rows are held out, {which}.")
    return training, HeldOutRows(test.x, test.y)


def read_test_rows(source: Any, training: Dataset, *, drop_missing: bool) -> tuple[Dataset, HeldOutRows]:
    """The training data comes back with the notes on the test rows."""
    rows = read_new_rows(source, training, drop_missing=drop_missing, needs_targets=True)
    if not rows.targets:
        refuse(rows.table.source, f'has no values of the target "{training.y_name}" to test against')
    for note in rows.notes:
        training = training.with_note(f"In the test data: {note}")
    return training, HeldOutRows(list(rows.points.values()), list(rows.targets.values()))


def _shuffled_with_copies_together(dataset: Dataset) -> list[int]:
    """A held-out row whose copy was trained on would be too easy to predict."""
    rng = random.Random(0)
    rows = [(*point, target) for point, target in zip(dataset.x, dataset.y, strict=True)]
    places = {row: rng.random() for row in rows}
    return sorted(range(len(rows)), key=lambda index: places[rows[index]])
