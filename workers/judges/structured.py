"""The built-in judge `json`: an answer's fields against a reference, or its shape against a schema."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, NoReturn

from dispatch.json_schemas import violation
from workers.judges.matching import Task, answer_in, brief, plain_text, stated_reference, without_tag
from workers.judges.settings import JudgeSettings
from workers.pipelines.types import JudgeResult

_WHOLE = "$"
_MISSING: Any = object()
_MOST_DIFFERENCES = 5
# An object, a list of objects or texts, or a list that starts its line. In prose, "[1]" is a footnote.
_OPENING = re.compile(
    r"""\{\s*+(?:["'}]|\w++:)|\[\s*+[{"]|^[ \t]*+\[(?=[\s\d\[\]-]|true|false|null)""", re.MULTILINE
)
# Within a line. It is looked for only in a reply that has no other JSON.
_LIST_OF_NUMBERS = re.compile(r"\[[\[ ]{0,20}+-?[\d.]++,")
_BRACKET = re.compile(r'"(?>[^"\\]|\\.)*+"|[\[\]{}"]', re.DOTALL)


def judge_json(settings: JudgeSettings, task: Task, output: Any) -> JudgeResult:
    expected = expected_values(settings, task)
    value = output
    if not isinstance(output, dict | list):
        answer = (
            output if _is_json(output) and not settings.get("answer_tag") else answer_in(output, settings)
        )
        if answer is None:
            return without_tag(settings)
        try:
            value = _json_in(answer)
        except ValueError as error:
            return JudgeResult(0.0, str(error))
    schema = settings.get("schema")
    if schema and (broken := violation(value, schema)):
        return JudgeResult(0.0, f"the answer breaks the schema {broken}")
    differences = {
        path: list(_differences(_at(value, path), wanted, path, settings))
        for path, wanted in expected.items()
    }
    extra = (
        {"fields": {path: not found for path, found in differences.items()}} if settings.get("fields") else {}
    )
    found = [difference for each in differences.values() for difference in each]
    if len(found) > _MOST_DIFFERENCES:
        found[_MOST_DIFFERENCES:] = [f"and {len(found) - _MOST_DIFFERENCES:,} more differences"]
    return JudgeResult(0.0 if found else 1.0, "; ".join(found) or "correct", extra)


def expected_values(settings: JudgeSettings, task: Task) -> dict[str, Any]:
    """By their paths in the answer. Raises LookupError or ValueError if no answer could be scored, or be right."""
    fields, schema = settings.get("fields"), settings.get("schema")
    is_named = settings.get("field") or settings.get("expected") is not None
    if schema and not (fields or is_named):
        return {}
    try:
        reference = _reference(settings, task)
    except (LookupError, ValueError):
        if is_named or not fields:
            raise
        reference = {name: _Cell(value) if isinstance(value, str) else value for name, value in task.items()}
    if not fields:
        if schema and (broken := violation(reference, schema)):
            raise ValueError(f"the reference breaks the schema {broken}")
        return {_WHOLE: reference}
    expected = {path: _at(reference, path) for path in fields}
    if missing := [path for path, value in expected.items() if value is _MISSING]:
        raise LookupError(f'the reference has no "{missing[0]}", which `fields` lists')
    return expected


class _Cell(str):
    """A column of the task. A table holds only text, so it also equals the JSON value that it spells."""

    __slots__ = ()


def _reference(settings: JudgeSettings, task: Task) -> Any:
    written = stated_reference(settings, task)
    reference = _parsed(written) if _is_json(written) else written
    if not isinstance(reference, dict | list):
        raise ValueError(f"the reference {brief(str(written))} is no JSON object or list")
    return reference


def _json_in(answer: str) -> Any:
    """The one JSON value in a reply, which may have prose or a fence around it. Raises ValueError with feedback."""
    if _is_json(answer):
        return _parsed(answer)
    values = []
    fault = f"the answer has no JSON: {brief(answer)}"
    # A sketch may come before the value. But what is broken after it, as by a cut, was meant to replace it.
    for text in _bracketed(answer, _OPENING if _OPENING.search(answer) else _LIST_OF_NUMBERS):
        try:
            values.append(_parsed(text))
            fault = ""
        except ValueError as error:
            fault = f"the answer is not valid JSON: {error}"
    if fault:
        raise ValueError(fault)
    if len({json.dumps(value, sort_keys=True) for value in values}) > 1:
        raise ValueError(f"the answer is ambiguous: it has {len(values):,} JSON values, which differ")
    return values[0]


def _bracketed(text: str, openings: re.Pattern[str]) -> Iterator[str]:
    """Each outermost object or list. One that never ends takes the rest, so that no part of it counts as whole."""
    position = 0
    while opening := openings.search(text, position):
        depth = 0
        position = len(text)
        for token in _BRACKET.finditer(text, opening.start()):
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if token[0] == '"':
                break
            if depth == 0:
                position = token.end()
                break
        yield text[opening.start() : position]


def _is_json(text: Any) -> bool:
    with suppress(ValueError, TypeError):
        _parsed(text)
        return True
    return False


def _parsed(text: str) -> Any:
    """Strictly, as the program that would be given the answer reads it."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError("an object has a key twice")
    return value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")


def _at(value: Any, path: str) -> Any:
    """A key may itself have a dot in it."""
    if path == _WHOLE:
        return value
    for step in [path] if isinstance(value, dict) and path in value else path.split("."):
        if isinstance(value, list):
            value = {str(index): each for index, each in enumerate(value)}
        value = value.get(step, _MISSING) if isinstance(value, dict) else _MISSING
    return value


def _differences(given: Any, wanted: Any, path: str, settings: JudgeSettings) -> Iterator[str]:
    if isinstance(wanted, _Cell) and not isinstance(given, str):
        with suppress(ValueError):
            wanted = _parsed(wanted.lower() if wanted.lower() in ("true", "false") else wanted or "null")
    if isinstance(given, dict) and isinstance(wanted, dict):
        for key in wanted | given:
            inner = given.get(key, _MISSING), wanted.get(key, _MISSING)
            yield from _differences(*inner, f"{path}.{key}", settings)
    elif isinstance(given, list) and isinstance(wanted, list) and len(given) == len(wanted):
        for index, inner in enumerate(zip(given, wanted, strict=True)):
            yield from _differences(*inner, f"{path}.{index}", settings)
    elif not _are_equal(given, wanted, settings):
        yield f"{path.removeprefix(f'{_WHOLE}.')}: expected {_shown(wanted)}, got {_shown(given)}"


def _are_equal(given: Any, wanted: Any, settings: JudgeSettings) -> bool:
    if isinstance(given, str) and isinstance(wanted, str):
        return plain_text(given, settings) == plain_text(wanted, settings)
    if type(given) in (int, float) and type(wanted) in (int, float):
        # 1e999 is valid JSON, and is read as infinity.
        with suppress(ValueError):
            margin = Fraction(str(settings.get("tolerance", 0)))
            return abs(Fraction(str(given)) - Fraction(str(wanted))) <= margin
    return given is wanted


def _shown(value: Any) -> str:
    if value is _MISSING:
        return "nothing"
    return brief(value) if isinstance(value, str) else brief(json.dumps(value, ensure_ascii=False))[1:-1]
