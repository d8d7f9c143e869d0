"""The filters and tests of expressions, where Jinja's own could give a wrong value, hang a node or fill its memory."""

import math
import operator
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from jinja2 import Undefined
from jinja2.filters import FILTERS as JINJA_FILTERS, do_map, do_round, make_attrgetter
from jinja2.tests import TESTS as JINJA_TESTS, test_divisibleby, test_even, test_odd
from jinja2.utils import pass_context, pass_environment

from dispatch.model import bounds

_MOST_DIGITS = 300
_LONGEST_MAP_ARGUMENTS = 200
# A table's cells are text, and any text but the empty one would count as true.
_FALSE_AS_TEXT = ("false", "no", "n", "off", "0", "0.0", "none", "null")
_NO_DEFAULT: Any = object()
_UNCHANGED = (
    *("abs", "count", "first", "last", "length", "list", "max", "min"),
    *("reject", "rejectattr", "reverse", "select", "selectattr", "sort", "unique"),
)


def as_condition(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() in _FALSE_AS_TEXT:
        raise ValueError(f'the text "{value}" would count as true. Compare it with == or !=.')
    return value


def _equals(left: Any, right: Any) -> bool:
    for text, other in ((left, right), (right, left)):
        if isinstance(text, str) and isinstance(other, int | float) and _spells(text, other):
            raise ValueError(f'the text "{text}" would not equal {other}. Use int, float or quotes.')
    return bool(left == right)


def _spells(text: str, value: float) -> bool:
    if isinstance(value, bool):
        return text.strip().lower() == str(value).lower()
    return bool(_conversion(float)(text, None) == value)


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """As text, "10" comes before "2"."""

    def checked(left: Any, right: Any) -> bool:
        result = compare(left, right)
        if isinstance(left, str) and isinstance(right, str):
            numbers = [_conversion(float)(text, None) for text in (left, right)]
            if None not in numbers and compare(*numbers) != result:
                raise ValueError(f'"{left}" and "{right}" would be ordered as text. Use int or float.')
        return result

    return checked


def _is_filled(value: Any) -> bool:
    return not isinstance(value, Undefined | None) and value != ""


def _is_in(value: Any, values: Any) -> bool:
    if value in values:
        return True
    # Comparing each entry in Python is slow, so only those that might be the same in another type are.
    other_type = int | float if isinstance(value, str) else str
    entries = values if isinstance(values, list | tuple) else ()
    return any(_equals(value, each) for each in entries if isinstance(each, other_type))


def _text(value: Any) -> str:
    """Python's spelling of a list is of no use as text, and is several times its size."""
    if not isinstance(value, str | int | float | Undefined | None):
        raise TypeError("a list or an object is not text. Use join, map or one of its keys.")
    return str(value)


def _of_text(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *arguments: method(_text(value), *arguments)


def _of_number(test: Callable[..., bool]) -> Callable[..., bool]:
    """These tests use %, which would format a text."""

    def checked(value: Any, *arguments: Any) -> bool:
        if not isinstance(value, int | float):
            raise TypeError(f"{value!r:.50} is not a number")
        return test(value, *arguments)

    return checked


def _int(value: Any) -> int:
    """pandas writes 3 as "3.0" in a column that has an empty cell."""
    try:
        return int(value)
    except ValueError:
        return int(float(value))


def _conversion(convert: Callable[[Any], float]) -> Callable[..., Any]:
    """Jinja's own `int` and `float` give 0 for what is no number."""

    def converted(value: Any, default: Any = _NO_DEFAULT) -> Any:
        try:
            number = convert(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isnan(number):
            return number
        if default is _NO_DEFAULT:
            raise ValueError(f"{value!r:.50} cannot be read as {convert.__name__.lstrip('_')}")
        return default

    return converted


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    """Unlike Jinja's own, this also stands in for null, which is what a skipped stage gives."""
    return default_value if isinstance(value, Undefined | None) or (boolean and not value) else value


def _round(value: float, precision: int = 0, method: Any = "common") -> float:
    if abs(precision) > _MOST_DIGITS:
        raise ValueError(f"round takes at most {_MOST_DIGITS} digits")
    return do_round(value, precision, method)


@pass_environment
def _join(environment: Any, values: Iterable[Any], d: Any = "", attribute: str | None = None) -> str:
    if isinstance(values, str):
        raise TypeError(f"join takes a list, but was given the text {values!r:.50}")
    separator = _text(d)
    texts = [_text(each) for each in map(make_attrgetter(environment, attribute), values)]
    if sum(len(text) + len(separator) for text in texts) > bounds.OUTPUT_BYTES:
        raise ValueError(f"its text would be past the limit of {bounds.megabytes(bounds.OUTPUT_BYTES)}")
    return separator.join(texts)


@pass_context
def _map(context: Any, values: Any, *arguments: Any, **named: Any) -> Any:
    """What it does for one entry it does for all, so that must not make an entry much larger."""
    if arguments and arguments[0] in ("join", "map"):
        raise ValueError(f"map cannot apply {arguments[0]}. Let a stage work it out.")
    if len(repr([arguments, named])) > _LONGEST_MAP_ARGUMENTS:
        raise ValueError("map takes only short arguments. Let a stage work it out.")
    return do_map(context, values, *arguments, **named)


@pass_environment
def _sum(environment: Any, values: Iterable[Any], attribute: str | None = None, start: Any = 0) -> Any:
    terms = map(make_attrgetter(environment, attribute), values)
    if isinstance(start, int | float):
        return sum(terms, start)
    # Python's sum would copy the list for each term, while no other thread can run.
    lists = [start, *terms]
    if not all(isinstance(each, list) for each in lists):
        raise TypeError("sum adds numbers or, with start=[], lists")
    return list(chain.from_iterable(lists))


FILTERS: dict[str, Any] = {
    **{name: JINJA_FILTERS[name] for name in _UNCHANGED},
    "default": _default,
    "float": _conversion(float),
    "int": _conversion(_int),
    "join": _join,
    "lower": _of_text(str.lower),
    "map": _map,
    "round": _round,
    "string": _text,
    "sum": _sum,
    "trim": _of_text(str.strip),
    "upper": _of_text(str.upper),
}
TESTS: dict[str, Any] = {
    **JINJA_TESTS,
    **dict.fromkeys(("==", "eq", "equalto"), _equals),
    **dict.fromkeys(("!=", "ne"), lambda left, right: not _equals(left, right)),
    **dict.fromkeys(("<", "lt", "lessthan"), _ordering(operator.lt)),
    **dict.fromkeys(("<=", "le"), _ordering(operator.le)),
    **dict.fromkeys((">", "gt", "greaterthan"), _ordering(operator.gt)),
    **dict.fromkeys((">=", "ge"), _ordering(operator.ge)),
    "in": _is_in,
    "odd": _of_number(test_odd),
    "even": _of_number(test_even),
    "divisibleby": _of_number(test_divisibleby),
}
# What `defined` and `undefined` mean for a row, since a table can leave a field out only as null or an empty cell.
ROW_TESTS = {"_defined": _is_filled, "_undefined": lambda value: not _is_filled(value)}
