"""A time series from a data file, with its values in time order."""

from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from workers.kernels.data.columns import Column, holds_dates, infer_column, is_number
from workers.kernels.data.datasets import Dataset, refuse
from workers.kernels.data.tables import ColumnChoice, DataTable, is_table, named_target, read_points

_TIME_PARTS = ("year", "quarter", "month", "week", "day", "date", "hour", "minute", "second")
_TIME_NAMES = ("time", "t", "timestamp", "x", "step", *_TIME_PARTS)
# A value may lie this share of the whole series away from where even steps would put it.
_MOST_DRIFT = 0.05
# A step that is longer than this many usual ones gets a note.
_LONG_STEP = 1.5


def read_series(source: Any, choice: ColumnChoice) -> Dataset:
    """Its one input is time, from 0 at the first value to 1 at the last. Raises BadInput."""
    if not is_table(source):
        points = read_points(source, choice)
        has_no_times = points.dimension > 1 or len(set(map(tuple, points.x))) == 1
        if has_no_times:
            return _in_even_steps(points)
        places = [f"x[{index}]" for index in range(len(points.y))]
        return _in_time_order(points, source if isinstance(source, str) else "data", places)
    table = DataTable.read_for_training(Path(source), choice)
    target = series_target(table, choice) or table.names[-1]
    names = _coarsest_first(choice.x) or _time_columns(table, target)
    table, notes = table.without_gaps([*names, target], choice.drop_missing)
    notes = [*table.notes, *notes]
    y = table.targets(target)
    if not names:
        return _in_even_steps(Dataset(x=[[0]] * len(y), y=y, y_name=target, notes=notes))
    columns = [_time_column(table, name) for name in names]
    points = Dataset(x=table.encode(columns), y=y, columns=columns, y_name=target, notes=notes)
    return _in_time_order(points, source, list(table.cells(target).places))


def series_target(table: DataTable, choice: ColumnChoice) -> str | None:
    """The target, if it is named, or is the only column that cannot be the time."""
    if target := named_target(table, choice):
        return target
    others = [name for name in table.names if name not in choice.x and not _is_time(table, name)]
    return others[0] if len(others) == 1 else None


def _coarsest_first(names: list[str]) -> list[str]:
    """Sorted by month and then by year, all Januaries would come first. Other names keep the order given."""
    if not all(name.lower() in _TIME_PARTS for name in names):
        return names
    return sorted(names, key=lambda name: _TIME_PARTS.index(name.lower()))


def _is_time(table: DataTable, name: str) -> bool:
    return name.lower() in _TIME_NAMES or holds_dates(table.cells(name))


def _time_columns(table: DataTable, target: str) -> list[str]:
    others = [name for name in table.names if name != target]
    dated = [name for name in others if holds_dates(table.cells(name))]
    named = [name for name in others if name.lower() in _TIME_NAMES]
    found = dated or named or others
    if len(found) > 1:
        example = " ".join(f"--x {name}" for name in _coarsest_first(named) or found[:1])
        refuse(table.source, f"say which column puts the rows in time order, as in {example}")
    return found


def _time_column(table: DataTable, name: str) -> Column:
    cells = table.cells(name)
    if not (holds_dates(cells) or any(map(is_number, cells.texts))):
        cells.refuse(
            "holds neither dates nor numbers, so it cannot put the rows in time order. Name the time with --x,"
            " or keep only the target's column if the rows are in order."
        )
    return infer_column(cells)


def _in_time_order(points: Dataset, source: object, places: list[str]) -> Dataset:
    order = sorted(range(len(points.y)), key=points.x.__getitem__)
    for earlier, later in pairwise(order):
        if points.x[earlier] == points.x[later]:
            message = f"has the same time as {places[earlier]}, so the two have no order. Keep one series in a file."
            refuse(source, message, places[later])
    series = points.subset(order)
    if order != sorted(order):
        series = series.with_note("The rows were put in time order.")
    # Several columns, such as year and month, give an order but no distances.
    if series.dimension > 1 or len(order) < 2:
        return _in_even_steps(series)
    start = series.x[0][0]
    span = series.x[-1][0] - start
    times = [(time - start) / span for (time,) in series.x]
    steps = [later - earlier for earlier, later in pairwise(times)]
    drifts = (abs(time - index / len(steps)) for index, time in enumerate(times))
    if any(drift > _MOST_DRIFT for drift in drifts):
        row_after_longest_step = order[steps.index(max(steps)) + 1]
        message = (
            "the times are not evenly spaced, and the longest step ends here. Use the task dataset for them."
        )
        refuse(source, message, places[row_after_longest_step])
    usual_step = median(steps)
    if long_steps := sum(step > _LONG_STEP * usual_step for step in steps):
        series = series.with_note(
            f"Steps in time that are longer than usual count as one step: {long_steps:,}."
        )
    columns = [column.model_copy(update={"origin": start, "unit": span}) for column in series.columns]
    return series.model_copy(update={"x": [[time] for time in times], "columns": columns})


def _in_even_steps(series: Dataset) -> Dataset:
    last = max(len(series.y) - 1, 1)
    return series.model_copy(update={"x": [[index / last] for index in range(len(series.y))], "columns": []})
