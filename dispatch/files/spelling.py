"""Values that remember how they were typed, for the fields that are declared as text.

A file does not say whether `3.10` is a number or a version, but the field that takes it does. So a number whose
usual form differs from what was typed keeps both: it is the number, and `str()` gives what was typed. pydantic's
`coerce_numbers_to_str` calls `str()`. Python's `True` and `None` cannot be subclassed, so the list or mapping
around them remembers for them.
"""

import json
from typing import Any


class SpeltInt(int):
    text: str

    def __str__(self) -> str:
        return self.text


class SpeltFloat(float):
    __slots__ = ("text",)
    text: str

    def __str__(self) -> str:
        return self.text


class SpeltList(list[Any]):
    spellings: dict[Any, str]


class SpeltDict(dict[str, Any]):
    spellings: dict[Any, str]


def spelt_int(text: str) -> int:
    return _remembering(int(text, 0), text, SpeltInt)  # type: ignore[no-any-return]


def spelt_float(text: str) -> float:
    return _remembering(float(text), text, SpeltFloat)  # type: ignore[no-any-return]


def as_typed(values: Any) -> Any:
    """A list or a mapping with its numbers, booleans and nulls as the text that was typed. Else `values`."""
    spellings = getattr(values, "spellings", {})

    def text_of(key: Any, value: Any) -> Any:
        if isinstance(value, bool | None):
            return spellings.get(key, json.dumps(value))
        return str(value) if isinstance(value, int | float) else value

    if isinstance(values, list):
        return [text_of(index, value) for index, value in enumerate(values)]
    if isinstance(values, dict):
        return {key: text_of(key, value) for key, value in values.items()}
    return values


def spellings_of(value: Any) -> Any:
    """The document with every scalar as typed. JSON forgets spellings, so send this beside it."""
    typed = as_typed(value)
    if isinstance(typed, dict):
        return {key: spellings_of(inner) for key, inner in typed.items()}
    return [spellings_of(inner) for inner in typed] if isinstance(typed, list) else typed


def with_spellings(value: Any, typed: Any) -> Any:
    """A document that has been through JSON, remembering its `spellings_of` again."""
    restored: SpeltDict | SpeltList
    if isinstance(value, dict):
        restored = SpeltDict({key: with_spellings(inner, typed[key]) for key, inner in value.items()})
        restored.spellings = typed
        return restored
    if isinstance(value, list):
        restored = SpeltList(map(with_spellings, value, typed))
        restored.spellings = dict(enumerate(typed))
        return restored
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _remembering(value, typed, SpeltInt if isinstance(value, int) else SpeltFloat)
    return value


def _remembering(number: float, text: str, kind: type[Any]) -> Any:
    if str(number) == text:
        return number
    spelt = kind(number)
    spelt.text = text
    return spelt
