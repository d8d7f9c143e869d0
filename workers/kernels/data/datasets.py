"""Points and their targets, and Kernaut's JSON form of them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, field_validator, model_validator

from dispatch import BadInput, Problem, digest, parse
from workers.kernels.data.columns import Column

if TYPE_CHECKING:
    from workers.kernels.arrays import Array

# An exact Gaussian process needs a few n-by-n matrices, of 200 MB each at this size.
MAX_POINTS = 5000
TOO_MANY_POINTS = f"has more points than the limit of {MAX_POINTS:,}. Use a subset."
TRAINING_DATA_ARTIFACT = "training-data.json"
_SHOWN_PROBLEMS = 5
_SHOWN_PLACES = 10
# Values that differ by less than this share, such as 0.1 + 0.2 and 0.3, count as equal.
_ROUNDING = 1e-14


class Dataset(BaseModel):
    """n points of d inputs, and their n targets. Lists or arrays."""

    model_config = ConfigDict(frozen=True)

    x: list[list[FiniteFloat]]
    y: list[FiniteFloat]
    # The columns that the inputs were made from, if they came from a table.
    columns: list[Column] = []
    y_name: str = "y"
    # What the user should know about how the file was read.
    notes: list[str] = []

    @field_validator("x", "y", mode="before")
    @classmethod
    def _within_the_limit(cls, values: Any) -> Any:
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, list) and len(values) > MAX_POINTS:
            raise ValueError(TOO_MANY_POINTS)
        return values

    @field_validator("x", mode="before")
    @classmethod
    def _one_list_for_each_point(cls, values: Any) -> Any:
        return as_points(values)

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
    def x_names(self) -> list[str]:
        return [name for column in self.columns for name in column.input_names]

    @property
    def content_digest(self) -> str:
        return digest([self.x, self.y])

    def arrays(self) -> tuple["Array", "Array"]:
        import numpy as np

        return np.array(self.x), np.array(self.y)

    def subset(self, rows: Sequence[int]) -> Self:
        return self.model_copy(
            update={"x": [self.x[row] for row in rows], "y": [self.y[row] for row in rows]}
        )

    def with_note(self, note: str) -> Self:
        return self.model_copy(update={"notes": [*self.notes, note]})


class TrainingData(BaseModel):
    """The rows that a card scored its kernels on, with any `holdout`. It keeps them for predictions."""

    dataset: Dataset
    # Empty if the noise is fitted.
    fixed_noises: list[float] = []


def is_constant(values: Sequence[float]) -> bool:
    return math.isclose(min(values), max(values), rel_tol=_ROUNDING)


def require_varying_target(dataset: Dataset, source: object = "the data") -> None:
    if is_constant(dataset.y):
        problem = f'the target "{dataset.y_name}" is constant ({dataset.y[0]:g} in every row)'
        refuse(source, f"{problem}, so no kernel explains it better than another")


def as_points(values: Any) -> Any:
    """A flat list stands for points of one input."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, list) and not any(isinstance(each, list | tuple) for each in values):
        return [[each] for each in values]
    return values


def parse_dataset(document: Any, source: object, *, drop_missing: bool = False) -> Dataset:
    if not isinstance(document, dict):
        refuse(source, 'should be an object such as {"x": [[0.1], [0.2]], "y": [1.5, 1.7]}')
    given = {key: document[key] for key in ("x", "y") if key in document}
    x = as_points(given.get("x"))
    y = given.get("y")
    # Data of any other form is left for `parse` to report.
    if isinstance(x, list) and isinstance(y, list) and len(x) == len(y):
        gaps = {index for index, point in enumerate(x) if _has_gap(point) or y[index] is None}
        if gaps:
            note = drop_or_refuse(source, "index", sorted(gaps), "", drop_missing)
            kept = [index for index in range(len(x)) if index not in gaps]
            given = {"x": [x[index] for index in kept], "y": [y[index] for index in kept], "notes": [note]}
    try:
        return parse(Dataset, given, source)
    except BadInput as error:
        # A mistake in the form is repeated in every row.
        raise BadInput(*error.problems[:_SHOWN_PROBLEMS]) from None


def _has_gap(point: Any) -> bool:
    return point is None or (isinstance(point, list) and None in point)


def drop_or_refuse(source: object, unit: str, places: Sequence[int], where: str, drop_missing: bool) -> str:
    """For rows with gaps, at these lines or indices. Returns the note that says that they were dropped."""
    shown = ", ".join(map(str, places[:_SHOWN_PLACES]))
    if len(places) > _SHOWN_PLACES:
        shown += f" and {len(places) - _SHOWN_PLACES:,} more"
    rows = "1 row has a gap" if len(places) == 1 else f"{len(places):,} rows have gaps"
    found = f"{rows}{where}, at {unit} {shown}."
    if not drop_missing:
        refuse(source, f"{found} Fill them in, or give --drop-missing to leave such rows out.")
    return f"{found} Such rows are left out."


def refuse(source: object, message: str, place: str = "") -> NoReturn:
    raise BadInput(Problem(message, str(source), place))
