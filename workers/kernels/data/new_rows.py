"""Rows to predict, read in the way that the training data was."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat

from dispatch import BadInput, parse
from dispatch.files import read_document
from workers.kernels.data.columns import Column
from workers.kernels.data.datasets import Dataset, as_points, refuse
from workers.kernels.data.tables import ROW_NUMBERS, DataTable, Row, is_table


@dataclass(frozen=True)
class NewRows:
    # Every row as it was written.
    table: DataTable
    # The point of each row without gaps, and its target where that is given. Both are by the table's row numbers.
    points: Mapping[int, list[float]]
    targets: Mapping[int, float]
    notes: list[str]


class _Points(BaseModel):
    x: list[list[FiniteFloat | None]]
    y: list[FiniteFloat | None] | None = None


def read_new_rows(
    source: Any, training: Dataset, *, drop_missing: bool = False, needs_targets: bool = False
) -> NewRows:
    """From a table, a JSON file, or the object that such a file holds. Raises BadInput."""
    if is_table(source):
        table = DataTable.read(Path(source))
    elif isinstance(source, str | Path):
        table = _table_of_points(read_document(Path(source)), source, training)
    else:
        table = _table_of_points(source, "test", training)
    return _rows_of_table(table, training, drop_missing=drop_missing, needs_targets=needs_targets)


def read_more_training_rows(path: Path, like: Dataset, drop_missing: bool) -> Dataset:
    """Read with the columns of `like`, since a kernel's parameters depend on the order and encoding of its inputs."""
    rows = read_new_rows(path, like, drop_missing=drop_missing, needs_targets=True)
    rows.table.require([like.y_name])
    fields = {"x": list(rows.points.values()), "y": list(rows.targets.values()), "notes": rows.notes}
    return parse(Dataset, fields | {"columns": like.columns, "y_name": like.y_name}, path)


def points_of_frame(frame: Any, training: Dataset) -> list[list[float]]:
    table = DataTable.of_frame(frame)
    columns = training.columns or [Column(name=name) for name in table.names]
    names = [column.name for column in columns]
    table.require(names)
    table.require_no_gaps(names)
    return table.encode(columns)


def _rows_of_table(
    table: DataTable, training: Dataset, *, drop_missing: bool = False, needs_targets: bool = False
) -> NewRows:
    columns = training.columns or _unnamed_inputs(table, training)
    needed = [column.name for column in columns]
    if needs_targets and training.y_name in table.names:
        needed.append(training.y_name)
    table.require(needed)
    complete, notes = table.without_gaps(needed, drop_missing)
    points = dict(zip(complete.rows, complete.encode(columns), strict=True))
    return NewRows(table, points, _known_targets(complete, training.y_name), notes)


def _known_targets(table: DataTable, name: str) -> dict[int, float]:
    if name not in table.names or not table.cells(name).texts:
        return {}
    known, _ = table.without_gaps([name], drop_missing=True)
    return dict(zip(known.rows, known.targets(name), strict=True))


def _unnamed_inputs(table: DataTable, training: Dataset) -> list[Column]:
    """Training data from JSON or arrays has no names, so the columns count in their order."""
    names = [name for name in table.names if name not in (training.y_name, ROW_NUMBERS)]
    if len(names) != training.dimension:
        refuse(
            table.source, f"has {len(names)} input columns, but the training data has {training.dimension}"
        )
    return [Column(name=name) for name in names]


def _table_of_points(document: Any, source: object, training: Dataset) -> DataTable:
    if not isinstance(document, dict) or not document.get("x"):
        refuse(source, 'should be a .csv or .tsv file, or an object such as {"x": [[0.1], [0.2]]}')
    if not all(column.is_plain for column in training.columns):
        refuse(source, "should be a .csv or .tsv file, as the training data's columns were encoded")
    try:
        given = parse(_Points, {"x": as_points(document["x"]), "y": document.get("y")}, source)
    except BadInput as error:
        raise BadInput(error.problems[0]) from None
    if given.y is not None and len(given.y) != len(given.x):
        refuse(source, f"x has {len(given.x)} points, but y has {len(given.y)}")
    names = training.x_names or _numbered_names(training.dimension)
    rows: dict[int, Row] = {}
    for index, point in enumerate(given.x):
        if len(point) != len(names):
            refuse(source, f"x[{index}] has {len(point)} numbers, but the training data has {len(names)}")
        values = dict(zip(names, point, strict=True))
        if given.y is not None:
            values[training.y_name] = given.y[index]
        rows[index] = {name: None if value is None else repr(value) for name, value in values.items()}
    return DataTable(str(source), list(rows[0]), rows, row_unit="index")


def _numbered_names(dimension: int) -> list[str]:
    return ["x"] if dimension == 1 else [f"x{index}" for index in range(dimension)]
