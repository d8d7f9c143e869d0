"""Checks on values that workers and users' code hand to the store."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from dispatch.model import bounds
from dispatch.model.errors import BadInput
from dispatch.model.security.callers import Author, Caller

TOO_LARGE = f"is larger than the limit of {bounds.megabytes(bounds.OUTPUT_BYTES)}. Attach it as an artifact."

# A workflow or a runtime map: the path of its file, or its content.
Source = str | PathLike[str] | Mapping[str, Any]
# A file parameter in JSON.
SENT_FILE_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "Its ending tells the format, as in rows.csv."},
        "content": {"type": "string"},
        "encoding": {"enum": ["utf-8", "base64"], "default": "utf-8"},
    },
    "required": ["name", "content"],
    "additionalProperties": False,
}

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class CommandLineText(str):
    """A parameter's value as it was typed. What it means depends on the parameter's type."""


@dataclass(frozen=True)
class FileContent:
    """The value of a `file` parameter, in place of a path. The name's ending tells its format."""

    name: str
    content: bytes


@dataclass(frozen=True)
class RemoteValue:
    """A parameter's value from a token's holder. It cannot name a file, a folder or a repository."""

    value: Any


def as_given_by(author: Author, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    if isinstance(author, Caller):
        return {name: RemoteValue(value) for name, value in (parameters or {}).items()}
    return dict(parameters or {})


def parameter_place(name: str) -> str:
    """The `place` of a problem with the value that a parameter was given."""
    return f'the parameter "{name}"'


def to_json(value: Any, what: str) -> str:
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"{what} is not JSON: {error}") from None
    if len(text) > bounds.OUTPUT_BYTES:
        raise BadInput(f"{what} {TOO_LARGE}")
    if text.count("[") + text.count("{") > bounds.NESTING and _is_too_deep(value):
        raise BadInput(f"{what} is nested deeper than the limit of {bounds.NESTING} levels")
    return text


def storable(value: Any, what: str) -> Any:
    """The value, once it is known that it cannot make a transaction fail."""
    to_json(value, what)
    return value


def amount(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value) or value < 0:
        raise BadInput(f"{what} must be a number of zero or more, not {value!r}")
    return float(value)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(bounds.NESTING + 1):
        containers = [
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list | tuple)
        ]
        level = [inner for container in containers for inner in container]
        if not level:
            return False
    return True
