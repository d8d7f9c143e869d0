"""Training data and new rows from a table with named columns."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator

from dispatch import as_json, unknown_name
from dispatch.files import format_of, open_table, read_document, read_rows
from workers.kernels.data.columns import (
    Cells,
    Column,
    DecimalMark,
    decimal_mark_among,
    infer_column,
    is_number,
    numbers_in,
)
from workers.kernels.data.datasets import (
    MAX_POINTS,
    TOO_MANY_POINTS,
    Dataset,
    drop_or_refuse,
    parse_dataset,
    refuse,
)

Row = Mapping[str, str | None]

# How R, pandas, spreadsheets and databases write a missing value.
_GAPS = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "\\n", "?", "-", "."}
# The name under which a table's unnamed row numbers are kept.
ROW_NUMBERS = "Unnamed: 0"


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]


class ColumnChoice(BaseModel):
    """The options that say how a data file is read."""

    x: Names = []
    y: str | None = None
    ignore: Names = []
    categorical: Names = []
    drop_missing: bool = False

    @property
    def named_columns(self) -> list[str]:
        target = [self.y] if self.y else []
        return [*self.x, *target, *self.ignore, *self.categorical]


@dataclass(frozen=True)
class DataTable:
    source: str
    names: list[str]
    # By line or, for a data frame, by position.
    rows: dict[int, Row]
    delimiter: str = ","
    decimal_mark: DecimalMark = "."
    row_unit: str = "line"
    notes: Sequence[str] = ()

    @classmethod
    def read(cls, path: Path, most_rows: int | None = None) -> Self:
        """pandas' row numbers are kept, so that predictions can be matched to them."""
        if format_of(path) == ".parquet":
            return cls._read_parquet(path, most_rows)
        opened = open_table(path, row_numbers_as=ROW_NUMBERS)
        # One row past the limit is enough to tell that there are too many.
        rows_to_read = most_rows + 1 if most_rows else None
        rows: dict[int, Row] = dict(islice(opened.rows(), rows_to_read))
        if not rows:
            refuse(path, "has no rows below the names of its columns")
        if most_rows and len(rows) > most_rows:
            refuse(path, TOO_MANY_POINTS)
        names = list(next(iter(rows.values())))
        if all(map(is_number, names)):
            refuse(path, "starts with numbers, but its first row should name the columns")
        cells = (_text(cell) for row in rows.values() for cell in row.values())
        decimal_mark = decimal_mark_among(cells) if opened.delimiter == ";" else "."
        return cls(str(path), names, rows, opened.delimiter, decimal_mark)

    @classmethod
    def _read_parquet(cls, path: Path, most_rows: int | None) -> Self:
        rows: dict[int, Row] = {}
        for number, (_, row) in enumerate(read_rows(path), start=1):
            if most_rows and number > most_rows:
                refuse(path, TOO_MANY_POINTS)
            rows[number] = {name: _cell_of(value) for name, value in row.items()}
        if not rows:
            refuse(path, "has no rows")
        return cls(str(path), list(rows[1]), rows, row_unit="row")

    @classmethod
    def read_for_training(cls, path: Path, choice: ColumnChoice) -> Self:
        """Without pandas' row numbers, unless the options name them."""
        table = cls.read(path, MAX_POINTS)
        table.require(choice.named_columns)
        unused = [
            name
            for name in table.names
            if table._holds_row_numbers(name) and name not in choice.named_columns
        ]
        notes = [
            f"The unnamed column of whole numbers is left out. If it is an input, name it with --x '{name}'."
            for name in unused
            if not _counts_rows(table.cells(name).texts)
        ]
        return replace(table, names=[name for name in table.names if name not in unused], notes=notes)

    @classmethod
    def of_frame(cls, frame: Any) -> Self:
        """From a data frame of pandas or polars."""
        names = [str(name) for name in frame.columns]
        columns = [[_cell_of(value) for value in frame[name]] for name in frame.columns]
        rows: dict[int, Row] = {
            position: dict(zip(names, cells, strict=True))
            for position, cells in enumerate(zip(*columns, strict=True))
        }
        return cls("X", names, rows, row_unit="row")

    def require_no_gaps(self, names: Iterable[str]) -> None:
        """For Python's callers, who have no --drop-missing."""
        for name in names:
            if gaps := self._gaps_in(name):
                refuse(
                    self.source,
                    f'the column "{name}" has a gap. Fill or drop it.',
                    f"{self.row_unit} {min(gaps)}",
                )

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                refuse(self.source, unknown_name("column", name, self.names))

    def cells(self, name: str) -> Cells:
        """The column's cells, except for its gaps."""
        texts = {number: _text(row[name]) for number, row in self.rows.items()}
        filled = {number: text for number, text in texts.items() if text.lower() not in _GAPS}
        places = [f"{self.row_unit} {number}" for number in filled]
        return Cells(name, self.source, places, list(filled.values()), self.decimal_mark)

    def without_gaps(self, names: Sequence[str], drop_missing: bool) -> tuple[Self, list[str]]:
        """The rows that have a value in each of these columns, and a note if that is not all of them."""
        gaps = {name: self._gaps_in(name) for name in names}
        for name, numbers in gaps.items():
            if len(numbers) == len(self.rows):
                refuse(self.source, f'the column "{name}" is empty in every row')
        incomplete = set().union(*gaps.values())
        if not incomplete:
            return self, []
        if len(incomplete) == len(self.rows):
            refuse(self.source, "every row has a gap. Leave out the columns with most gaps, with --ignore.")
        where = " in " + ", ".join(f'"{name}"' for name, numbers in gaps.items() if numbers)
        note = drop_or_refuse(self.source, self.row_unit, sorted(incomplete), where, drop_missing)
        kept = {number: row for number, row in self.rows.items() if number not in incomplete}
        return replace(self, rows=kept), [note]

    def encode(self, columns: Sequence[Column]) -> list[list[float]]:
        """The point of each row. These columns must have no gaps."""
        encoded = [column.encode(self.cells(column.name)) for column in columns]
        return [[value for part in parts for value in part] for parts in zip(*encoded, strict=True)]

    def targets(self, name: str) -> list[float]:
        return numbers_in(self.cells(name), "A target must be a number.")

    def _holds_row_numbers(self, name: str) -> bool:
        return name.startswith(ROW_NUMBERS) and all(text.isdecimal() for text in self.cells(name).texts)

    def _gaps_in(self, name: str) -> set[int]:
        return {number for number, row in self.rows.items() if _text(row[name]).lower() in _GAPS}


def is_table(source: Any) -> bool:
    return isinstance(source, str | Path) and format_of(Path(source)) in (".csv", ".tsv", ".parquet")


def read_dataset(source: Any, choice: ColumnChoice | None = None) -> Dataset:
    """From a table, a JSON file, or the object that such a file holds. Raises BadInput."""
    choice = choice or ColumnChoice()
    if not is_table(source):
        return read_points(source, choice)
    table = DataTable.read_for_training(Path(source), choice)
    target = named_target(table, choice) or table.names[-1]
    inputs = choice.x or [name for name in table.names if name != target and name not in choice.ignore]
    if target in inputs or not inputs:
        refuse(source, f'needs at least one input column, and the target "{target}" cannot be one')
    ignores_a_used_column = any(name in choice.ignore for name in [*inputs, target])
    if ignores_a_used_column or not set(choice.categorical) <= set(inputs):
        refuse(
            source, "--ignore cannot name an input or the target, and --categorical can name only an input"
        )
    table, notes = table.without_gaps([*inputs, target], choice.drop_missing)
    y = table.targets(target)
    columns = [infer_column(table.cells(name), is_categorical=name in choice.categorical) for name in inputs]
    notes = [*table.notes, *notes, *(column.note for column in columns if column.note)]
    return Dataset(x=table.encode(columns), y=y, columns=columns, y_name=target, notes=notes)


def read_points(source: Any, choice: ColumnChoice) -> Dataset:
    """From a JSON file, or the object that it would hold."""
    is_file = isinstance(source, str | Path)
    name = source if is_file else "data"
    if choice.named_columns:
        refuse(name, "has no named columns to choose from: it is not a .csv or .tsv file")
    document = read_document(Path(source)) if is_file else source
    return parse_dataset(document, name, drop_missing=choice.drop_missing)


def named_target(table: DataTable, choice: ColumnChoice) -> str | None:
    """The target, if the options or the columns' names leave no doubt about it."""
    if choice.y:
        return choice.y
    free = [name for name in table.names if name not in (*choice.x, *choice.ignore, *choice.categorical)]
    if len(free) == 1:
        return free[0]
    return next((name for name in free if name.lower() == "y"), None)


def require_target(
    source: Any, choice: ColumnChoice, find: Callable[[DataTable, ColumnChoice], str | None]
) -> None:
    """Raises BadInput unless `find` can tell which column is the target.

    This is checked at submit, and not on reading: a stored run of format 0001 may name no target, and then means the
    last column.
    """
    if choice.y or not is_table(source):
        return
    table = DataTable.read_for_training(Path(source), choice)
    if find(table, choice) is None:
        advice = f"say which is the target with --y or the option y, as in --y {shlex.quote(table.names[-1])}"
        refuse(source, f'no column is named "y", so {advice}')


def _counts_rows(texts: Sequence[str]) -> bool:
    """Whether the numbers count the rows from 0 or from 1, in any order."""
    numbers = sorted(map(int, texts))
    return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def _cell_of(value: Any) -> str | None:
    plain = as_json(value, fallback=str)
    return None if plain is None else str(plain)


def _text(cell: str | None) -> str:
    return (cell or "").strip()
