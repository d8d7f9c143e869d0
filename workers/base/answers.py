"""Finds what a role or a model answered, however it is wrapped. Runners import this: standard library only."""

import ast
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

RUN_SCHEMA = "dispatch.run-output.v1"
EVIDENCE_SCHEMA = "sdtk.agent-evidence.v1"

# A tag in quotes is being talked about, not used.
_THINKING = re.compile(r"""(?<![`'"])<(think|thinking)>.*?(</\1>|\Z)""", re.DOTALL | re.IGNORECASE)
_END_OF_THINKING = re.compile(r"""(?<![`'"])</think(?:ing)?>(?<! </think>(?= ))""", re.IGNORECASE)

_STRING = r'"(?:[^"\\]|\\.)*+"' + r"|'(?:[^'\\\n]|\\.)*+'"
_OBJECT_START = re.compile(r"""\{\s*+["'}]""")
_BRACE = re.compile(rf"{_STRING}|[{{}}\"']", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_BACKSLASH = re.compile(r"""(\\(?:["'\\/bfnrt]|u[0-9a-fA-F]{4}))|\\""")
# What may share a line with an object that stands apart from the prose: a label, a fence, a tag, emphasis.
_BEFORE_OBJECT = re.compile(r"(?:.*:)?(?:[\s*`]|json|<\w+>)*+", re.IGNORECASE)
_AFTER_OBJECT = re.compile(r"(?:[ \t\r*`.]|</\w+>)*+(?:\n|\Z)")
_LONGEST_LABEL = 200

_NUMBER = r"[-+]?(?:\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})"
_FRACTION = re.compile(rf"({_NUMBER}) ?(?:/|out of) ?({_NUMBER})")
_VERDICT_LINE = re.compile(
    r"^[ \t#*-]*+(?:(?:final|overall) )?<?(?P<key>score|passed)[ *]*+[:=>][ *\[]*+"
    rf"(?P<value>{_FRACTION.pattern}|{_NUMBER}|true|false|yes|no)[ \t\r*\].]*+"
    # A closing tag, or a remark in words.
    r"(?:</\w++>|\([^\d\n]*\)|[-–—] [^\d\n]*+)?[ \t\r.]*+$",
    re.IGNORECASE | re.MULTILINE,
)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def without_thinking(text: str) -> str:
    """A reply without its `<think>` blocks. One that was cut off while thinking has no answer."""
    start = len(text) - len(text.lstrip())

    def dropped(block: re.Match[str]) -> str:
        return "" if block[2] or block.start() == start else block[0]

    answer = _THINKING.sub(dropped, text)
    # Some chat templates put the opening tag in the prompt, so that the reply has only the closing one.
    answer = _END_OF_THINKING.split(answer, maxsplit=1)[-1]
    return text if answer == text else answer.strip()


def bare_answer(output: Any) -> Any:
    """A run record's `output` or an evidence document's summary. Any other output is its own answer."""
    schema = output.get("schema_version") if isinstance(output, dict) else None
    if schema == RUN_SCHEMA:
        return output.get("output")
    return output.get("summary") if schema == EVIDENCE_SCHEMA else output


def objects_in(output: Any) -> Iterator[dict[str, Any]]:
    """Each object that may be the answer: the output, its `fields`, and those in its text, the last first."""
    for alternatives in _layers(output, None):
        yield from reversed(alternatives)


def object_with(output: Any, *keys: str, judged: Any = None) -> dict[str, Any]:
    """The object in a role's output or a model's reply that has one of the keys, or an empty one.

    A reply in which two objects give a key different values has no answer. `judged` is the material that the
    model was shown: an object that the reply quotes from it is not the model's own.
    """
    for alternatives in _layers(output, judged):
        if fitting := [each for each in alternatives if each.keys() & keys]:
            return _agreed(fitting, keys)
    return {}


def verdict_in(output: Any, *, judged: Any = None, max_score: float = 1) -> dict[str, Any]:
    """A judge's `score` as a number and `passed` as a bool, with the verdict's other keys, or an empty object.

    Besides JSON, a line such as `Score: 4/5` counts, and the whole text is then the feedback. A fraction is
    scaled to `max_score`. A value that cannot be read is left as it was written.
    """
    layers = list(_layers(output, judged))
    if isinstance(text := bare_answer(output), str):
        layers.append(_verdict_lines(without_thinking(text), judged))
    for alternatives in layers:
        verdicts = [_as_verdict(each, max_score) for each in alternatives]
        if fitting := [each for each in verdicts if "score" in each or "passed" in each]:
            return _agreed(fitting, ("score", "passed"))
    return {}


def _layers(output: Any, judged: Any) -> Iterator[list[dict[str, Any]]]:
    """The objects at each level of wrapping, outermost first. Only text can hold several."""
    if isinstance(output, str):
        objects = _objects_in_reply(output, judged)
    else:
        objects = [output] if isinstance(output, dict) else []
    yield objects
    if len(objects) == 1:
        (only,) = objects
        if isinstance(only.get("fields"), dict):
            yield [only["fields"]]
        if (answer := bare_answer(only)) is not only:
            yield from _layers(answer, judged)


def _agreed(objects: list[dict[str, Any]], keys: tuple[str, ...]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for each in objects:
        for key in each.keys() & keys:
            if values.setdefault(key, each[key]) != each[key]:
                return {}
    return values | objects[-1]


def _objects_in_reply(reply: str, judged: Any) -> list[dict[str, Any]]:
    # Before thinking is looked for, as the object's own text may hold such tags.
    bare = reply.strip().strip("`").removeprefix("json").strip()
    if next(_object_spans(bare), None) == (0, len(bare)) and (whole := _parsed(bare)) is not None:
        return [whole]
    text, material = without_thinking(reply), _squeezed(judged)
    objects = []
    for start, end in _object_spans(text):
        before = text[max(start - _LONGEST_LABEL, 0) : start].rpartition("\n")[2]
        edges = [_BEFORE_OBJECT.fullmatch(before), _AFTER_OBJECT.match(text, end)]
        # JSON within a sentence may be about anything. The rule is stricter when quotations cannot be told.
        stands_apart = all(edges) if judged is None else any(edges)
        if stands_apart and (found := _parsed(text[start:end])) and not _is_quoted(found, material):
            objects.append(found)
    return objects


def _object_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost object starts and ends. Nothing inside an object that was cut off counts."""
    position = 0
    while opening := _OBJECT_START.search(text, position):
        depth = 0
        for token in _BRACE.finditer(text, opening.start()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0 or token[0] in ('"', "'"):
                break
        if depth:
            return
        position = token.end()
        yield opening.start(), position


def _parsed(text: str) -> dict[str, Any] | None:
    """JSON, also with models' usual slips: raw line breaks, LaTeX's backslashes, last commas, Python's quotes."""
    text = _BACKSLASH.sub(lambda found: found[1] or "\\\\", text)
    text = _TRAILING_COMMA.sub(lambda found: found[1] or "", text)
    for as_json in (str, lambda written: json.dumps(ast.literal_eval(written))):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # NaN and Infinity could not be stored.
            value: dict[str, Any] = json.loads(as_json(text), strict=False, parse_constant=str)
            return value
    return None


def _verdict_lines(text: str, judged: Any) -> list[dict[str, Any]]:
    material, feedback = _squeezed(judged), text.strip()
    lines = [{line["key"].lower(): line["value"]} for line in _VERDICT_LINE.finditer(text)]
    # A tag is quoted as a label is.
    material = material.replace(">", ":")
    return [line | {"feedback": feedback} for line in lines if not _is_quoted(line, material)]


def _is_quoted(found: dict[str, Any], material: str) -> bool:
    return all(_squeezed(f"{key}:{_as_text(value)}") in material for key, value in found.items())


def _squeezed(value: Any) -> str:
    """Without the quotes, escapes, spacing and case in which a quotation may differ from its source."""
    return re.sub(r"""\\++[nrt]?|[\s"'*\[\]]""", "", _as_text(value)).casefold()


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _as_verdict(found: dict[str, Any], max_score: float) -> dict[str, Any]:
    verdict = {
        key.lower() if str(key).lower() in ("score", "passed", "feedback") else key: value
        for key, value in found.items()
    }
    if isinstance(passed := verdict.get("passed"), str):
        verdict["passed"] = _TRUTH.get(passed.strip().lower(), passed)
    if isinstance(score := verdict.get("score"), str):
        verdict["score"] = _as_score(score.strip(), max_score)
    return verdict


def _as_score(written: str, max_score: float) -> float | str:
    with suppress(ValueError, ZeroDivisionError):
        fraction = _FRACTION.fullmatch(written)
        score = float(fraction[1]) * max_score / float(fraction[2]) if fraction else float(written)
        if math.isfinite(score):
            return score
    return written
