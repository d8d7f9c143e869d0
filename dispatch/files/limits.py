"""Holds a parsed document to JSON's values and to the limits on its size."""

import math
from pathlib import Path
from typing import Any

from dispatch.files.text import refuse
from dispatch.model import bounds

TOO_MUCH = (
    f"holds more than the limit of {bounds.DOCUMENT_VALUES:,} values"
    f" or {bounds.megabytes(bounds.FILE_BYTES)} of text, with aliases expanded"
)
TOO_DEEP = f"is nested deeper than the limit of {bounds.NESTING} levels"


def checked(document: Any, source: Path | str, place: str = "") -> Any:
    """The document, if it holds only JSON values and is within the limits once aliases are expanded."""
    level = [document]
    values = characters = 0
    for _ in range(bounds.NESTING + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, str):
                characters += len(value)
            elif isinstance(value, dict):
                below += [*value, *value.values()]
                values += len(value)
            elif isinstance(value, list | tuple):
                below += value
                values += len(value)
            elif not _is_scalar(value):
                refuse(source, f"{value!r:.60} is not a JSON value", place)
            if values > bounds.DOCUMENT_VALUES or characters > bounds.FILE_BYTES:
                refuse(source, TOO_MUCH, place)
        if not below:
            return document
        level = below
    refuse(source, TOO_DEEP, place)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int | Path | None)
