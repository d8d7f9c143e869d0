"""CSV and TSV files, as people, spreadsheets and pandas save them."""

import math
import re
from collections.abc import Iterator
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import NoReturn, TypeGuard

from dispatch.files.cells import StrayQuote, TableRecord, TooManyCells, records, tsv_has_quoting
from dispatch.files.text import format_of, likely_cause, read_text, refuse
from dispatch.model import bounds

Row = dict[str, str | None]

TABLE_FORMATS = (".csv", ".tsv")
# Blank lines, comments, and Excel's line that names the delimiter.
_PREAMBLE = re.compile(r"(?>(?:[ \t]*+|#.*+|sep=[,;\t])\n)*+")
_MOST_TITLE_LINES = 50
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
# What pandas calls its index once the file has been read and saved again.
_SAVED_INDEX = re.compile(r"Unnamed: 0(?:\.\d+)?")
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)


def read_csv(path: Path) -> Iterator[tuple[int, Row]]:
    """The line number and the cells, by column name, of each row that is not empty. NaN is None."""
    return open_table(path).rows()


def open_table(path: Path, *, row_numbers_as: str | None = None) -> "TableReader":
    """With `row_numbers_as`, pandas' row numbers are a column of that name instead of being dropped."""
    return TableReader(read_text(path), path, row_numbers_as)


class TableReader:
    def __init__(self, text: str, path: Path, row_numbers_as: str | None = None) -> None:
        if text.lstrip().startswith("```"):
            refuse(path, f"is not a table{likely_cause(text)}")
        self._row_numbers_as = row_numbers_as
        self._path = path
        preamble = _PREAMBLE.match(text)
        assert preamble is not None
        self._preamble = preamble[0]
        self._body = text[preamble.end() :]
        self._first_line = self._preamble.count("\n") + 1
        self._quoting = True
        self._header: TableRecord | None = None
        delimiters = "\t,;" if format_of(path) == ".tsv" else ",;\t"
        self.delimiter = max(delimiters, key=self._delimiter_rank)
        if self.delimiter == "\t" and '"' in self._body:
            self._quoting = tsv_has_quoting(self._body)

    def rows(self) -> Iterator[tuple[int, Row]]:
        try:
            yield from self._rows()
        except StrayQuote as stray:
            message = (
                'a cell starts with a quote that does not end it. Quote the whole cell, with "" for each ".'
            )
            refuse(self._path, message, f"line {stray.line}")

    def _rows(self) -> Iterator[tuple[int, Row]]:
        top = self._top(self.delimiter, self._quoting)
        self._header = self._commented_header(top) or _header_among(top, self.delimiter)
        if self._header is None:
            return
        data = self._data()
        first_rows = list(islice(data, 2))
        names = self._names(self._header, first_rows)
        self._check_first_rows(self._header, first_rows)
        width = max((column for column, name in enumerate(names, start=1) if name), default=0)
        record = None
        for record in chain(first_rows, data):
            cells_fit = map(_fits, chain(names, repeat("")), record.cells)
            if len(record.cells) < width or not all(cells_fit):
                self._refuse_misfit(record, self._header, names, is_first=record is first_rows[0])
            if len(record.filled) > 1 and record.cells == self._header.cells:
                self._refuse(
                    record, "this row repeats the columns' names, as where files were joined. Delete it."
                )
            yield record.line, {name: cell for name, cell in zip(names, record.cells, strict=False) if name}
        if record and self._is_total(record):
            self._refuse(record, "this row holds the totals of the others, not data. Delete it.")

    def _check_first_rows(self, header: TableRecord, first_rows: list[TableRecord]) -> None:
        if first_rows and _may_be_a_title(header, first_rows, self.delimiter):
            self._refuse(
                header,
                "this may be a title or the columns' names. Delete a title; put names right above the rows,"
                " with no space after the delimiter.",
            )
        if len(first_rows) == 2 and _gives_units(*first_rows):
            self._refuse(first_rows[0], "this row seems to give the columns' units, not data. Delete it.")

    def _refuse_misfit(
        self, record: TableRecord, header: TableRecord, names: list[str | None], *, is_first: bool
    ) -> NoReturn:
        shown = ", ".join(filter(None, names))
        message = f"the row does not fit the columns of line {header.line} ({shown:.500})"
        if is_first:
            message += ". If that line does not name the columns, delete it."
        self._refuse(record, message)

    def _records(self, delimiter: str, quoting: bool) -> Iterator[TableRecord]:
        return self._records_in(self._body, delimiter, self._first_line, quoting=quoting)

    def _records_in(
        self, text: str, delimiter: str, first_line: int, *, quoting: bool
    ) -> Iterator[TableRecord]:
        try:
            yield from records(text, delimiter, first_line, quoting=quoting)
        except TooManyCells as row:
            message = f"the row has more cells than the limit of {bounds.DOCUMENT_VALUES:,} values"
            refuse(self._path, message, f"line {row.line}")

    def _top(self, delimiter: str, quoting: bool) -> list[TableRecord]:
        return list(islice(self._records(delimiter, quoting), _MOST_TITLE_LINES))

    def _data(self) -> Iterator[TableRecord]:
        assert self._header is not None
        for record in self._records(self.delimiter, self._quoting):
            if record.line > self._header.line and not record.is_blank:
                yield record

    def _delimiter_rank(self, delimiter: str) -> tuple[bool, bool, int, int]:
        """A key by which the best delimiter sorts last.

        In order of weight: it splits the header, it splits the first row into as many cells, that header is
        near the top, and it has many columns.
        """
        try:
            top = self._top(delimiter, quoting=True)
        except StrayQuote:
            top = self._top(delimiter, quoting=False)
        header = _header_among(top, delimiter)
        if header is None or len(header.cells) < 2:
            return False, False, 0, 0
        below = next((each for each in top if each.line > header.line and not each.is_blank), header)
        return True, len(below.cells) >= len(header.filled), -header.line, len(header.cells)

    def _commented_header(self, top: list[TableRecord]) -> TableRecord | None:
        """The last `#` line, if it names the columns, as in `#,question` or NumPy's `# x,y`."""
        last = self._preamble.removesuffix("\n").rpartition("\n")[2]
        if not last.startswith("#"):
            return None
        (comment,) = self._records_in(last, self.delimiter, self._first_line - 1, quoting=False)
        below = next((record for record in top if not record.is_blank), None)
        first, *others = comment.cells
        if not (below and others and len(comment.filled) == len(below.cells)):
            return None
        if first != "#" and _could_name_columns(below, self.delimiter):
            if not _could_name_columns(comment, self.delimiter):
                return None
            if last.startswith("# "):
                self._refuse(
                    comment, "this may be a comment or the columns' names. Delete it, or delete its #."
                )
        return comment._replace(cells=[str(first).lstrip("# ") or "#", *others])

    def _names(self, header: TableRecord, first_rows: list[TableRecord]) -> list[str | None]:
        """Each column's name. It is None for pandas' row numbers, and "" where there should be no data."""
        names: list[str | None] = ["NaN" if cell is None else cell.strip() for cell in header.cells]
        first_cells = first_rows[0].cells if first_rows else []
        for column, (name, cell) in enumerate(zip(names, first_cells, strict=False)):
            is_index = (column == 0 and not name) or _SAVED_INDEX.fullmatch(str(name))
            if not (is_index and cell):
                continue
            if not cell.isdecimal():
                # An index of labels or dates is data, under the name that pandas gives it.
                names[column] = name or "index"
            elif self._row_numbers_as:
                names[column] = name or self._row_numbers_as
            else:
                names[column] = None
        filled = list(filter(None, names))
        if len(set(filled)) < len(filled):
            self._refuse(header, "two columns have the same name")
        return names

    def _is_total(self, last: TableRecord) -> bool:
        if not (last.filled and _TOTAL.fullmatch(last.filled[0])):
            return False
        above = [record.cells for record in self._data() if record.line < last.line]
        return len(above) > 1 and any(
            math.isclose(float(total), sum(float(cell) for cell in column if _is_number(cell)))
            for total, column in zip(last.cells, zip_longest(*above), strict=False)
            if _is_number(total)
        )

    def _refuse(self, record: TableRecord, message: str) -> NoReturn:
        refuse(self._path, message, f"line {record.line}")


def _header_among(top: list[TableRecord], delimiter: str) -> TableRecord | None:
    """The first record that is not blank, unless that is a title above a wider table."""
    written = [record for record in top if not record.is_blank]
    for position in range(1, len(written) - 1):
        titles = written[:position]
        record = written[position]
        below = written[position + 1]
        widest = max(len(title.filled) for title in titles)
        if len(record.filled) <= widest:
            continue
        # A header has no name for pandas' index, so it looks narrower than its rows.
        has_index = not titles[0].cells[0] and record.cells[0]
        if has_index or len(below.cells) < len(record.filled):
            break
        stands_apart = top[top.index(record) - 1].is_blank
        # No one sign that the lines above are titles is enough.
        signs = [stands_apart, widest == 1, _could_name_columns(record, delimiter)]
        return record if sum(signs) >= 2 else written[0]
    return written[0] if written else None


def _may_be_a_title(header: TableRecord, first_rows: list[TableRecord], delimiter: str) -> bool:
    """Whether the header may be a title. One that is as wide as its table cannot be told apart for certain."""
    below = first_rows[0]
    if not _could_name_columns(below, delimiter):
        return False
    if len(header.cells) == 1:
        # Some programs put a blank line after every row.
        return len(first_rows) == 2 and below.line > header.line + 1 and first_rows[1].line == below.line + 1
    return f"{delimiter} " in header.text and any(" " in cell for cell in header.filled)


def _could_name_columns(record: TableRecord, delimiter: str) -> bool:
    # A space after a comma or a semicolon marks a sentence.
    is_prose = f"{delimiter} " in record.text or "\n" in record.text
    return not is_prose and not any(map(_is_number, record.filled))


def _gives_units(first: TableRecord, second: TableRecord) -> bool:
    """Whether the first row has no label, and only words that stand above numbers."""
    if first.cells[0] or not first.filled:
        return False
    pairs = zip(first.cells, second.cells, strict=False)
    return all(_is_number(below) and not _has_digit(cell) for cell, below in pairs if cell)


def _fits(name: str | None, cell: str | None) -> bool:
    """Whether the cell may stand in a column with this name, as `_names` gives it."""
    if name is None:
        return not cell or cell.isdecimal()
    return bool(name) or not cell


def _has_digit(cell: str) -> bool:
    return any(map(str.isdecimal, cell))


def _is_number(cell: str | None) -> TypeGuard[str]:
    return bool(cell and _NUMBER.fullmatch(cell))
