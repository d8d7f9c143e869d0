"""Splits a table's text into records and cells.

Python's csv module does not say whether a cell was quoted, which decides whether its white space is data, and its
limit on a cell's size is one for the whole process.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dispatch.model import bounds


class TableRecord(NamedTuple):
    """One row of cells. It spans several lines if a quoted cell does."""

    line: int
    # None stands for NaN without quotes.
    cells: list[str | None]
    # The record as it is written in the file.
    text: str

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_blank(self) -> bool:
        return all(cell == "" for cell in self.cells)


class StrayQuote(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


class TooManyCells(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def records(text: str, delimiter: str, first_line: int = 1, *, quoting: bool = True) -> Iterator[TableRecord]:
    """Raises TooManyCells, or StrayQuote for a cell that opens a quote and does not end where the quote does."""
    quoted = re.compile(rf' *+"((?>[^"]++|"")*+)" *+(?=[{delimiter}\n]|\Z)')
    bare = re.compile(rf"[^{delimiter}\n]*+")

    def split_quoted(start: int, line: int) -> tuple[list[str | None], int]:
        """The cells of the record that begins at `start`, and the position where it ends."""
        cells: list[str | None] = []
        position = start
        while True:
            if cell := quoted.match(text, position):
                cells.append(cell[1].replace('""', '"'))
            else:
                cell = bare.match(text, position)
                assert cell is not None
                if cell[0].lstrip(" ").startswith('"'):
                    raise StrayQuote(line + text.count("\n", start, position))
                cells.append(_bare(cell[0]))
            if not text.startswith(delimiter, cell.end()):
                return cells, cell.end()
            if len(cells) >= bounds.DOCUMENT_VALUES:
                raise TooManyCells(line)
            position = cell.end() + 1

    start = 0
    line = first_line
    while start < len(text):
        end = text.find("\n", start)
        if end < 0:
            end = len(text)
        written = text[start:end]
        if quoting and '"' in written:
            cells, end = split_quoted(start, line)
            written = text[start:end]
        elif written.count(delimiter) >= bounds.DOCUMENT_VALUES:
            raise TooManyCells(line)
        else:
            cells = [_bare(cell) for cell in written.split(delimiter)]
        yield TableRecord(line, cells, written)
        start = end + 1
        line += written.count("\n") + 1


def tsv_has_quoting(text: str) -> bool:
    """Spreadsheets quote a TSV's cells as they do a CSV's. Most programs do not, and their quotes are text."""
    has_bare_quote = needs_quoting = False
    try:
        for record in records(text, "\t"):
            if _swallows_rows(record):
                return False
            for cell in record.filled:
                if '"' in cell and cell.replace('"', '""') not in record.text:
                    has_bare_quote = True
                elif any(character in cell for character in '"\t\n'):
                    needs_quoting = True
    except (StrayQuote, TooManyCells):
        return False
    return needs_quoting or not has_bare_quote


def _swallows_rows(record: TableRecord) -> bool:
    """Whether the lines between two quotes are whole rows by themselves, and not a cell's indented lines."""
    lines = [line for line in record.text.split("\n") if line.strip()]
    tabs = len(record.cells) - 1
    is_indented = all(line.startswith("\t") for line in lines[1:])
    return tabs > 0 and not is_indented and all(line.count("\t") == tabs for line in lines)


def _bare(cell: str) -> str | None:
    cell = cell.strip()
    return None if cell == "NaN" else cell
