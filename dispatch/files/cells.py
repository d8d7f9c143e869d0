"""Splits a table's text into records and cells.

Python's csv module does not say whether a cell was quoted, which decides whether its white space is data, and its
limit on a cell's size is one for the whole process.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Record(NamedTuple):
    line: int
    # None stands for NaN without quotes.
    cells: list[str | None]
    # As it is in the file.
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


def records(text: str, delimiter: str, first_line: int = 1, *, quoting: bool = True) -> Iterator[Record]:
    """Raises StrayQuote for a cell that opens a quote and does not end where the quote does."""
    quoted = re.compile(rf' *+"((?:[^"]++|"")*+)" *+(?=[{delimiter}\n]|\Z)')
    bare = re.compile(rf"[^{delimiter}\n]*+")
    start, line = 0, first_line
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        written = text[start:end]
        if quoting and '"' in written:
            cells: list[str | None] = []
            end = start - 1
            while end < start or text.startswith(delimiter, end):
                cell = quoted.match(text, end + 1) or bare.match(text, end + 1)
                assert cell is not None
                if cell.re is bare and cell[0].lstrip(" ").startswith('"'):
                    raise StrayQuote(line + text.count("\n", start, cell.start()))
                cells.append(cell[1].replace('""', '"') if cell.re is quoted else _bare(cell[0]))
                end = cell.end()
            written = text[start:end]
        else:
            cells = [_bare(cell) for cell in written.split(delimiter)]
        yield Record(line, cells, written)
        start, line = end + 1, line + written.count("\n") + 1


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
    except StrayQuote:
        return False
    return needs_quoting or not has_bare_quote


def _swallows_rows(record: Record) -> bool:
    """Whether the lines between two quotes are whole rows by themselves, and not a cell's indented lines."""
    lines = [line for line in record.text.split("\n") if line.strip()]
    tabs = len(record.cells) - 1
    is_indented = all(line.startswith("\t") for line in lines[1:])
    return tabs > 0 and not is_indented and all(line.count("\t") == tabs for line in lines)


def _bare(cell: str) -> str | None:
    cell = cell.strip()
    return None if cell == "NaN" else cell
