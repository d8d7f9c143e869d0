"""Reads the files that users write. Every failure is a BadInput that names the file and the cause."""

import csv
import io
import json
import math
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from dispatch.model import bounds
from dispatch.model.errors import BadInput, Problem, unknown_name

__all__ = [
    "data_folder",
    "parse_yaml",
    "read_bytes",
    "read_csv",
    "read_document",
    "read_jsonl",
    "read_text",
    "read_toml",
]

# Strings are matched first, so that what looks like a comment or a comma inside one is left alone.
_JSON_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_JSON_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_JSON_STRING + r"|,(?=\s*+[\]}])")


def data_folder(name: str) -> Path:
    """A folder that ships with Dispatch: roles, profiles, runtime-maps or examples."""
    package = Path(__file__).parent
    # A wheel holds them inside the package, a checkout beside it.
    return package / "data" / name if (package / "data").is_dir() else package.parent / name


def read_bytes(path: Path, limit: int = bounds.FILE_BYTES) -> bytes:
    try:
        too_large = path.stat().st_size > limit
        with path.open("rb") as file:
            # Read in pieces: a pipe or a device has no size to check beforehand.
            content = bytearray()
            while not too_large and (piece := file.read(bounds.MB)):
                content += piece
                too_large = len(content) > limit
    except FileNotFoundError:
        _refuse(path, missing_file(path))
    except OSError as error:
        _refuse(path, f"cannot be read: {error.strerror}")
    if too_large:
        _refuse(path, f"is larger than the limit of {bounds.megabytes(limit)}")
    return bytes(content)


def read_text(path: Path, limit: int = bounds.FILE_BYTES) -> str:
    """UTF-8 text, without its byte order mark and with Unix line ends."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        _refuse(path, f"is not UTF-8 text (at byte {error.start}). Save it with the UTF-8 encoding.")
    if "\0" in text:
        _refuse(
            path, "is not UTF-8 text (it has NUL bytes, as UTF-16 does). Save it with the UTF-8 encoding."
        )
    return text


def read_document(path: Path) -> Any:
    """YAML if the name says so; otherwise JSON, in which comments and trailing commas are allowed."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return parse_yaml(read_text(path, bounds.YAML_BYTES), path)
    return parse_json(read_text(path, bounds.DOCUMENT_BYTES), path)


def read_jsonl(path: Path) -> Iterator[tuple[int, Any]]:
    """The number and the value of each line that is not blank or a comment."""
    # Not splitlines(), which also splits at U+2028 inside a string.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip() == "[":
            _refuse(path, "is one JSON list, not one value per line. Name it .json", f"line {number}")
        if line.strip() and not line.lstrip().startswith(("//", "#")):
            yield number, parse_json(line.rstrip().removesuffix(","), path, first_line=number)


def read_csv(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the cells, by column name, of each row that is not empty."""
    # Excel may name its delimiter on a line of its own.
    text = re.sub(r"\Asep=[,;\t]$", "", read_text(path), flags=re.MULTILINE)
    header_line = text.lstrip("\n").partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header_line.count), strict=True)
    try:
        rows = ([cell.strip() for cell in row] for row in reader if any(cell.strip() for cell in row))
        header = next(rows, [])
        names = [name for name in header if name]
        if len(set(names)) < len(names):
            _refuse(path, "two columns have the same name", f"line {reader.line_num}")
        for row in rows:
            if len(row) < len(names) or any(
                cell for name, cell in zip([*header, *[""] * len(row)], row, strict=False) if not name
            ):
                message = f"the row does not fit the columns of the first row ({', '.join(names)})"
                _refuse(path, message, f"line {reader.line_num}")
            yield reader.line_num, {name: cell for name, cell in zip(header, row, strict=False) if name}
    except csv.Error as error:
        _refuse(path, f"is not valid CSV: {error}", f"line {reader.line_num}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, bounds.YAML_BYTES))
    except (ValueError, RecursionError) as error:
        _refuse(path, f"is not valid TOML: {error}")


def parse_json(text: str, source: Path | str, first_line: int = 1) -> Any:
    def blank(found: re.Match[str]) -> str:
        # Spaces keep the line and column numbers of any error true.
        return found[1] or re.sub(r"[^\n]", " ", found[0])

    try:
        value = _JSON.decode(_TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text)))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno + first_line - 1}, column {error.colno}"
        _refuse(
            source,
            f"is not valid JSON: {error.msg}{_likely_cause(text)}" if text.strip() else "is empty",
            place,
        )
    except ValueError as error:
        _refuse(source, str(error), f"line {first_line}" if first_line > 1 else "")
    except RecursionError:
        _refuse(source, _TOO_DEEP)
    return checked(value, source)


def parse_yaml(text: str, source: Path | str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class Constructor(SafeConstructor):
        merged = 0

        def flatten_mapping(self, node: Any) -> None:
            # Unlike other aliases, `<<` copies while the file is read, before `checked` can count.
            super().flatten_mapping(node)
            self.merged += len(node.value)
            if self.merged > bounds.DOCUMENT_VALUES:
                _refuse(source, _TOO_MUCH)

    Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    try:
        value = yaml.load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        _refuse(
            source,
            f"is not valid YAML: {getattr(error, 'problem', None) or error}{_likely_cause(text)}",
            place,
        )
    except RecursionError:
        _refuse(source, _TOO_DEEP)
    return checked(value, source)


def checked(document: Any, source: Path | str) -> Any:
    """The document, if it holds only JSON values and is within the limits once aliases are expanded."""
    level, values, characters = [document], 0, 0
    for _ in range(bounds.NESTING + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, str):
                characters += len(value)
            elif isinstance(value, dict | list | tuple):
                below += [*value, *value.values()] if isinstance(value, dict) else value
                values += len(value)
            elif not isinstance(value, int | float | Path | None) or (
                isinstance(value, float) and not math.isfinite(value)
            ):
                _refuse(source, f"{value!r:.60} is not a JSON value")
            if values > bounds.DOCUMENT_VALUES or characters > bounds.FILE_BYTES:
                _refuse(source, _TOO_MUCH)
        if not below:
            return document
        level = below
    _refuse(source, _TOO_DEEP)


def missing_file(path: Path) -> str:
    neighbours = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = unknown_name("file", path.name, neighbours).partition(" Known: ")[0].partition('". ')[2]
    return f"no such file. {hint}".strip()


def _likely_cause(text: str) -> str:
    """Of what comes with text that was copied from a chat or a web page."""
    if text.lstrip().startswith("```"):
        return ". Remove the ``` lines around it."
    if found := re.search(r"(?:^|[:,])[ ]*(?:(\u00a0)|[\u201c\u201d])", text, re.MULTILINE):
        line = text.count("\n", 0, found.end()) + 1
        return f". Line {line} has a {'no-break space' if found[1] else 'curly quote'}."
    return ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f'duplicate key "{key}"')
        document[key] = value
    return document


_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)
_TOO_MUCH = (
    f"holds more than the limit of {bounds.DOCUMENT_VALUES:,} values"
    f" or {bounds.megabytes(bounds.FILE_BYTES)} of text, with aliases expanded"
)
_TOO_DEEP = f"is nested deeper than the limit of {bounds.NESTING} levels"


def _refuse(source: Path | str, message: str, place: str = "") -> NoReturn:
    raise BadInput(Problem(message, str(source), place)) from None
