"""Rows of data, such as tasks or the items of a `for_each`, from any of the formats that hold them."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from dispatch.files.documents import YAML_FORMATS, parse_json, parse_yaml
from dispatch.files.parquet import read_parquet
from dispatch.files.tables import TABLE_FORMATS, TableReader
from dispatch.files.text import format_of, read_text, refuse
from dispatch.model import bounds
from dispatch.model.errors import BadInput

_LINE_FORMATS = (".jsonl", ".ndjson")
# A file of these holds rows and nothing else, unlike one of JSON or YAML.
ROW_FORMATS = (*_LINE_FORMATS, *TABLE_FORMATS, ".parquet")
_BINARY_FORMATS = (".xlsx", ".xls", ".ods", ".numbers", ".arrow", ".feather", ".zip")
_LINE = re.compile(r"^.*", re.MULTILINE)
# A line that is neither blank nor a comment.
_FILLED_LINE = re.compile(r"^[^\S\n]*+(?!//|#)\S.*", re.MULTILINE)
_TOO_MANY = f"has more rows than the limit of {bounds.CARDS_PER_RUN:,} cards in a run"


def read_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """The place, such as "line 3", and the value of each row of a table, JSON lines, or a JSON or YAML list."""
    for count, row in enumerate(_rows(path), start=1):
        if count >= bounds.CARDS_PER_RUN:
            refuse(path, _TOO_MANY)
        yield row


def read_jsonl(path: Path) -> Iterator[tuple[int, Any]]:
    """The number and the value of each line that is not blank or a comment. NaN is None."""
    return _parse_lines(read_text(path), path)


def _rows(path: Path) -> Iterable[tuple[str, Any]]:
    kind = format_of(path)
    if kind in _BINARY_FORMATS:
        refuse(path, f"{kind} files are not read. Save the rows as CSV or JSON lines.")
    if kind == ".parquet":
        return read_parquet(path)
    if kind in YAML_FORMATS:
        return _entries(parse_yaml(read_text(path, bounds.YAML_BYTES), path, is_data=True), path)
    text = read_text(path)
    if kind not in TABLE_FORMATS and _is_one_document(text, path):
        if len(text) > bounds.DOCUMENT_BYTES:
            limit = bounds.megabytes(bounds.DOCUMENT_BYTES)
            refuse(path, f"is larger than the limit of {limit} for a JSON list. Save it as JSON lines.")
        return _entries(parse_json(text, path, is_data=True), path)
    # Counting lines is far quicker than reading them. A quoted cell, though, may span many.
    is_row_per_line = kind not in TABLE_FORMATS or '"' not in text
    lines_past_limit = islice(_FILLED_LINE.finditer(text), bounds.CARDS_PER_RUN, None)
    if is_row_per_line and any(lines_past_limit):
        refuse(path, _TOO_MANY)
    lines = TableReader(text, path).rows() if kind in TABLE_FORMATS else _parse_lines(text, path)
    return ((f"line {number}", row) for number, row in lines)


def _is_one_document(text: str, path: Path) -> bool:
    """Whether the text is one JSON document and not JSON lines. People give both either ending."""
    lines = [line[0].strip() for line in islice(_FILLED_LINE.finditer(text), 2)]
    is_named_lines = format_of(path) in _LINE_FORMATS
    if len(lines) < 2:
        return bool(lines) and not is_named_lines and not _is_flat_object(lines[0], path)
    if is_named_lines and not lines[0].startswith("["):
        return False
    try:
        parse_json(lines[0].removesuffix(","), path, is_data=True)
    except BadInput:
        return True
    return False


def _is_flat_object(line: str, path: Path) -> bool:
    """A flat object is one row, while an object that holds lists or objects may be a wrapper around many."""
    if not line.startswith("{"):
        return False
    return not any(isinstance(each, list | dict) for each in parse_json(line, path, is_data=True).values())


def _entries(document: Any, path: Path) -> Iterable[tuple[str, Any]]:
    if not isinstance(document, list | None):
        refuse(path, "should hold a list of rows. For one JSON value per line, name the file .jsonl")
    return ((f"[{index}]", row) for index, row in enumerate(document or []))


def _parse_lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    # One at a time. Nor would splitlines() do, which also splits at U+2028 inside a string.
    lines = (found[0] for found in _LINE.finditer(text))
    for number, line in enumerate(lines, start=1):
        if line.strip() == "[":
            refuse(path, "is one JSON list, not one value per line. Name it .json", f"line {number}")
        if _FILLED_LINE.match(line):
            yield number, parse_json(line.rstrip().removesuffix(","), path, number, is_data=True)
