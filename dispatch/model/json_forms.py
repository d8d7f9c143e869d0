"""The usual JSON form of what users' code returns. Runners import this: standard library only."""

import dataclasses
import datetime
import math
import os
from collections import deque
from collections.abc import Callable, ItemsView, KeysView, Mapping, Set, ValuesView
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID


def as_json(value: Any, fallback: Callable[[Any], Any] | None = None) -> Any:
    """The value made of JSON's types alone, with NaN as None.

    What has no JSON form goes to `fallback`, or raises TypeError.
    """
    if isinstance(value, Enum):
        return as_json(value.value, fallback)
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        return [as_json(inner, fallback) for inner in value]
    if isinstance(value, Mapping):
        converted = {_as_key(key, fallback): as_json(inner, fallback) for key, inner in value.items()}
        if len(converted) < len(value) and fallback is None:
            raise TypeError("two keys of a mapping have the same JSON form")
        return converted
    try:
        simpler = json_form(value)
    except TypeError:
        if fallback is None:
            raise
        return fallback(value)
    return as_json(simpler, fallback)


def json_form(value: Any) -> Any:
    """One step towards JSON, as `json.dumps` wants of its `default`. Raises TypeError if there is none."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if library == "pandas" and kind.__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return _iso_duration(value)
    # These become text, since a float would change their digits.
    if isinstance(value, Decimal | Fraction | UUID):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, deque | range | KeysView | ValuesView | ItemsView):
        return list(value)
    if isinstance(value, Set):
        return _sorted(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_dump"):
        return _from_pydantic(value)
    if hasattr(kind, "tolist"):
        return _from_numpy(value) if library == "numpy" and hasattr(value, "dtype") else value.tolist()
    shown = value if isinstance(value, float) else kind.__name__
    raise TypeError(f"{shown} is not a JSON value")


def _as_key(key: Any, fallback: Callable[[Any], Any] | None) -> Any:
    converted = as_json(key, fallback)
    if not isinstance(converted, list | dict):
        return converted
    if fallback is None:
        raise TypeError(f"a key should be text or a number, not {type(key).__name__}")
    return fallback(key)


def _iso_duration(duration: datetime.timedelta) -> str:
    sign = "-" if duration.days < 0 else ""
    length = abs(duration)
    minutes, seconds = divmod(length.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    exact_seconds = f"{seconds}.{length.microseconds:06}".rstrip("0").rstrip(".")
    amounts = {"H": str(hours), "M": str(minutes), "S": exact_seconds}
    time = "".join(f"{amount}{unit}" for unit, amount in amounts.items() if amount != "0")
    if not length.days:
        return f"{sign}PT{time or '0S'}"
    return f"{sign}P{length.days}DT{time}".removesuffix("T")


def _sorted(values: Set[Any]) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=str)


def _from_pydantic(model: Any) -> Any:
    try:
        return model.model_dump(mode="json")
    except (TypeError, ValueError, RuntimeError):
        # pydantic knows no JSON form for one of its fields, such as an array.
        return model.model_dump()


def _from_numpy(value: Any) -> Any:
    """`tolist` would turn nanoseconds into bare integers, and leave a long double as it is."""
    kind = value.dtype.kind
    if kind == "M":
        if value.ndim:
            return list(value)
        return None if str(value) == "NaT" else str(value)
    if kind == "V" and value.dtype.names:
        return list(value) if value.ndim else [value[name] for name in value.dtype.names]
    if kind == "c":
        raise TypeError("a complex number is not a JSON value")
    return value.astype({"m": "timedelta64[us]", "f": float}.get(kind, value.dtype)).tolist()
