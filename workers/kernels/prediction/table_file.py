"""New rows with their predictions, as a table in the form that the rows came in."""

import csv
import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

from workers.kernels.data.columns import is_number
from workers.kernels.data.datasets import refuse
from workers.kernels.data.tables import ROW_NUMBERS, DataTable
from workers.kernels.output_files import NOT_OURS, check_writable

# The mean and the standard deviation, by the table's row numbers.
Predictions = Mapping[int, tuple[float, float]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def added_columns(table: DataTable) -> list[str]:
    names = ["mean", "std"]
    while set(names) & set(table.names):
        names = [f"predicted_{name}" for name in names]
    return names


def as_csv(table: DataTable, predictions: Predictions, file: Path | None) -> str:
    """A row without a prediction stays, with empty cells for it."""
    delimiter = _delimiter(table, file)
    decimal_mark = "," if table.decimal_mark == "," else "."
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    header = ["" if name == ROW_NUMBERS else name for name in table.names]
    writer.writerow([*map(_escape_formula, header), *added_columns(table)])
    for number, row in table.rows.items():
        figures = [repr(value).replace(".", decimal_mark) for value in predictions.get(number, ())]
        cells = [_escape_formula(row[name] or "") for name in table.names]
        writer.writerow(cells + (figures or ["", ""]))
    return text.getvalue()


def check_prediction_file(file: Path, home: Path) -> None:
    """A table has no place for a checksum, so the hashes of those that we wrote are kept in the home."""
    if file.suffix.lower() not in (".csv", ".tsv"):
        refuse(file, "should be named .csv or .tsv. For JSON, leave out --output and give --json.")
    check_writable(file)
    if file.is_file() and file.stat().st_size and not _receipt(file, home).exists():
        refuse(file, NOT_OURS)


def write_prediction_file(file: Path, text: str, home: Path) -> None:
    check_prediction_file(file, home)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8", newline="")
    receipt = _receipt(file, home)
    receipt.parent.mkdir(exist_ok=True)
    receipt.touch()


def _receipt(file: Path, home: Path) -> Path:
    with file.open("rb") as content:
        hashed = hashlib.file_digest(content, "sha256")
    # The path counts too, so that a copy which the user has put aside is not taken for ours.
    hashed.update(bytes(file.resolve()))
    return home / "predictions" / hashed.hexdigest()


def _delimiter(table: DataTable, file: Path | None) -> str:
    if file is None:
        return table.delimiter
    if file.suffix.lower() == ".tsv":
        return "\t"
    return ";" if table.delimiter == ";" else ","


def _escape_formula(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = len(cell) > 1 and cell.startswith(_FORMULA_STARTS) and not is_number(cell.strip())
    return f"'{cell}" if is_formula else cell
