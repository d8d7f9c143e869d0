"""JSON, YAML and TOML documents."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from dispatch.files.limits import TOO_DEEP, TOO_MUCH, checked
from dispatch.files.spelling import spelt_float
from dispatch.files.text import format_of, likely_cause, read_text, refuse
from dispatch.model import bounds, json_text

YAML_FORMATS = (".yaml", ".yml")
DOCUMENT_FORMATS = (".json", *YAML_FORMATS)

# Strings are matched first, so that what looks like a comment or a comma inside one is left alone.
_COMMENT = re.compile(f"({json_text.STRING})|{json_text.COMMENT}", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({json_text.STRING})|,(?=\s*+[\]}}])")


def read_document(path: Path) -> Any:
    """YAML if the name says so; otherwise JSON, in which comments and trailing commas are allowed."""
    limit = bounds.YAML_BYTES if format_of(path) in YAML_FORMATS else bounds.DOCUMENT_BYTES
    return parse_document(read_text(path, limit), path)


def parse_document(text: str, path: Path) -> Any:
    return parse_yaml(text, path) if format_of(path) in YAML_FORMATS else parse_json(text, path)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, bounds.YAML_BYTES))
    except (ValueError, RecursionError) as error:
        refuse(path, f"is not valid TOML: {error}")


def parse_json(text: str, source: Path | str, line: int | None = None, *, is_data: bool = False) -> Any:
    """`line` is where the text is, if it is one line of its file. In data, NaN is a missing value."""
    place = f"line {line}" if line else ""
    if json_text.has_more_values(text, bounds.DOCUMENT_VALUES):
        refuse(source, TOO_MUCH, place)
    decoder = _DATA_DECODER if is_data else _SETTINGS_DECODER
    without_comments = _COMMENT.sub(_blank, text)
    try:
        value = decoder.decode(_TRAILING_COMMA.sub(_blank, without_comments))
    except json.JSONDecodeError as error:
        message = f"is not valid JSON: {error.msg}{likely_cause(text, line or 1)}"
        place = f"line {line or error.lineno}, column {error.colno}"
        refuse(source, message if text.strip() else "is empty", place)
    except ValueError as error:
        refuse(source, str(error), place)
    except RecursionError:
        refuse(source, TOO_DEEP, place)
    return checked(value, source, place)


def parse_yaml(text: str, source: Path | str, *, is_data: bool = False) -> Any:
    """In data, `.nan` is a missing value."""
    # Imported here, as a runner's interpreter may have only the standard library.
    from dispatch.files.yaml import load

    return checked(load(text, source, is_data), source)


def _blank(found: re.Match[str]) -> str:
    """A string as it is, and anything else as spaces, which keep the line and column of an error true."""
    return found[1] or re.sub(r"[^\n]", " ", found[0])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f'duplicate key "{key}"')
        document[key] = value
    return document


def _data_constant(name: str) -> float | None:
    return None if name == "NaN" else float(name)


_SETTINGS_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=spelt_float)
_DATA_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_data_constant)
