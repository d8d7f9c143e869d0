"""Training data, from Kernaut's JSON or from a CSV file with named columns."""

import math
import re
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator, model_validator

from dispatch import BadInput, Problem, digest, parse, unknown_name
from dispatch.files import format_of, read_csv, read_document

if TYPE_CHECKING:
    from workers.kernels.arrays import Array

# An exact Gaussian process needs a few n-by-n matrices, of 200 MB each at this size.
MAX_POINTS = 5000
_TOO_MANY = f"has more points than the limit of {MAX_POINTS:,}. Use a subset."
_SHOWN_PROBLEMS = 5
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d+)([eE][+-]?\d+)?")


class Dataset(BaseModel):
    """n points of d inputs, and their n targets. Lists or arrays."""

    model_config = ConfigDict(frozen=True)

    x: list[list[FiniteFloat]]
    y: list[FiniteFloat]
    # For the axes of plots.
    x_names: list[str] = []
    y_name: str = "y"
    # True if another column of its file could just as well be the target.
    is_target_unclear: bool = Field(False, exclude=True)

    @field_validator("x", "y", mode="before")
    @classmethod
    def _within_the_limit(cls, values: Any) -> Any:
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, list) and len(values) > MAX_POINTS:
            raise ValueError(_TOO_MANY)
        return values

    @model_validator(mode="after")
    def _is_rectangular(self) -> Self:
        if not self.x or not self.x[0]:
            raise ValueError("x is empty: it needs at least one point of at least one number")
        for index, row in enumerate(self.x):
            if len(row) != self.dimension:
                raise ValueError(f"x[{index}] has {len(row)} numbers, but x[0] has {self.dimension}")
        if len(self.y) != len(self.x):
            raise ValueError(f"x has {len(self.x)} points, but y has {len(self.y)}")
        return self

    @property
    def dimension(self) -> int:
        return len(self.x[0])

    @property
    def content_digest(self) -> str:
        return digest([self.x, self.y])

    def arrays(self) -> tuple["Array", "Array"]:
        import numpy as np

        return np.array(self.x), np.array(self.y)


def parse_dataset(document: Any, source: object) -> Dataset:
    if not isinstance(document, dict):
        _refuse(source, 'should be an object such as {"x": [[0.1], [0.2]], "y": [1.5, 1.7]}')
    try:
        return parse(Dataset, {key: document[key] for key in ("x", "y") if key in document}, source)
    except BadInput as error:
        # A mistake in the form is repeated in every row.
        raise BadInput(*error.problems[:_SHOWN_PROBLEMS]) from None


def read_dataset(
    path: Path, x_columns: Sequence[str] = (), y_column: str | None = None, *, series: bool = False
) -> Dataset:
    """In a CSV file the target is the column "y", or else the last, and the inputs are all the others.

    Of a `series` only the target is read, so its other columns may hold dates.
    """
    if format_of(path) not in (".csv", ".tsv"):
        if x_columns or y_column:
            _refuse(path, "has no named columns to choose from: it is not a .csv or .tsv file")
        return parse_dataset(read_document(path), path)
    rows = list(islice(read_csv(path), MAX_POINTS + 1))
    if not rows or len(rows) > MAX_POINTS:
        _refuse(path, _TOO_MANY if rows else "has no rows below the names of its columns")
    columns = list(rows[0][1])
    if all(_NUMBER.fullmatch(name) for name in columns):
        _refuse(path, "starts with numbers, but its first row should name the columns")
    target = y_column or next((name for name in columns if name.lower() == "y"), columns[-1])
    inputs = [] if series else list(x_columns) or [name for name in columns if name != target]
    for name in (*inputs, target):
        if name not in columns:
            _refuse(path, unknown_name("column", name, columns))
    if target in inputs or not (inputs or series):
        _refuse(path, f'needs at least one input column, and the target "{target}" cannot be one')
    table = [[_number(path, line, row, name) for name in (*inputs, target)] for line, row in rows]
    rivals = [name for name in columns if name != target and name not in x_columns]
    if series:
        rivals = [name for name in rivals if not _may_be_time([row[name] for _, row in rows])]
    return Dataset(
        x=[row[:-1] or [index] for index, row in enumerate(table)],
        y=[row[-1] for row in table],
        x_names=inputs,
        y_name=target,
        is_target_unclear=bool(rivals) and not y_column and target.lower() != "y",
    )


def _may_be_time(cells: list[str | None]) -> bool:
    """Dates, or numbers that only rise."""
    numbers = [float(cell) for cell in cells if cell and _NUMBER.fullmatch(cell)]
    return all(earlier < later for earlier, later in pairwise(numbers))


def _number(path: Path, line: int, row: dict[str, str | None], column: str) -> float:
    written = row[column]
    cell = "NaN" if written is None else written.strip().replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(cell) and math.isfinite(number := float(cell)):
        return number
    # 1,234 may be one or a thousand, so it is not guessed.
    advice = (
        "Write numbers with a decimal point and no thousands separator."
        if re.fullmatch(r"[+-]?[\d.,'\s]+", cell)
        else "Correct it, or choose the columns to use."
    )
    found = f'holds "{cell:.40}", which is not a finite number' if cell else "is empty"
    _refuse(path, f'the column "{column}" {found}. {advice}', f"line {line}")


def _refuse(source: object, message: str, place: str = "") -> NoReturn:
    raise BadInput(Problem(message, str(source), place))
