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
# What `revise` hands to every try but the first.
REVISION_INPUTS = ("feedback", "previous")

# A tag in quotes is being talked about, not used.
_THINKING = re.compile(r"""(?<![`'"])<(think|thinking)>.*?(</\1>|\Z)""", re.DOTALL | re.IGNORECASE)
# Nor is a tag with a space on either side, as in the middle of a sentence.
_END_OF_THINKING = re.compile(r"""(?<![`'"])</think(?:ing)?>(?<! </think>(?= ))""", re.IGNORECASE)

_STRING = r'"(?>[^"\\]|\\.)*+"' + r"|'(?>[^'\\\n]|\\.)*+'"
_OBJECT_START = re.compile(r"""\{\s*+["'}]""")
_BRACE = re.compile(rf"{_STRING}|[{{}}\"']", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_BACKSLASH = re.compile(r"""(\\(?:["'\\/bfnrt]|u[0-9a-fA-F]{4}))|\\""")
# What may share a line with an object that stands apart from the prose: a label, a fence, a tag, emphasis.
_BEFORE_OBJECT = re.compile(r"(?:.*:)?(?>[\s*`]|json|<\w+>)*+", re.IGNORECASE)
_AFTER_OBJECT = re.compile(r"(?>[ \t\r*`.]|</\w+>)*+(?:\n|\Z)")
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

    def replacement(block: re.Match[str]) -> str:
        # A tag that is never closed counts as thinking only if the reply starts with it.
        is_closed = bool(block[2])
        return "" if is_closed or block.start() == start else block[0]

    answer = _THINKING.sub(replacement, text)
    # Some chat templates put the opening tag in the prompt, so that the reply has only the closing one.
    answer = _END_OF_THINKING.split(answer, maxsplit=1)[-1]
    return text if answer == text else answer.strip()


def bare_answer(output: Any) -> Any:
    """A run record's `output` or an evidence document's summary. Any other output is its own answer."""
    schema = output.get("schema_version") if isinstance(output, dict) else None
    if schema == RUN_SCHEMA:
        return output.get("output")
    if schema == EVIDENCE_SCHEMA:
        return output.get("summary")
    return output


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
    text = bare_answer(output)
    if isinstance(text, str):
        layers.append(_verdict_lines(without_thinking(text), judged))
    for alternatives in layers:
        verdicts = [_as_verdict(each, max_score) for each in alternatives]
        if fitting := [each for each in verdicts if "score" in each or "passed" in each]:
            return _agreed(fitting, ("score", "passed"))
    return {}


def _layers(output: Any, judged: Any) -> Iterator[list[dict[str, Any]]]:
    """The objects at each level of wrapping, outermost first. Only text can hold several."""
    objects = []
    if isinstance(output, str):
        objects = _objects_in_reply(output, judged)
    elif isinstance(output, dict):
        objects = [output]
    yield objects
    if len(objects) != 1:
        return
    wrapper = objects[0]
    if isinstance(wrapper.get("fields"), dict):
        yield [wrapper["fields"]]
    answer = bare_answer(wrapper)
    if answer is not wrapper:
        yield from _layers(answer, judged)


def _agreed(objects: list[dict[str, Any]], keys: tuple[str, ...]) -> dict[str, Any]:
    """The last object, with the others' values for these keys. Empty if two of them disagree on one."""
    values: dict[str, Any] = {}
    for each in objects:
        for key in each.keys() & keys:
            if values.setdefault(key, each[key]) != each[key]:
                return {}
    return values | objects[-1]


def _objects_in_reply(reply: str, judged: Any) -> list[dict[str, Any]]:
    # A reply that is one object is read before thinking is taken out, as the object's text may hold such tags.
    whole = _whole_object(reply)
    if whole is not None:
        return [whole]
    text = without_thinking(reply)
    material = _squeezed(judged)
    objects = []
    for start, end in _object_spans(text):
        line_before = text[max(start - _LONGEST_LABEL, 0) : start].rpartition("\n")[2]
        clear_sides = [_BEFORE_OBJECT.fullmatch(line_before), _AFTER_OBJECT.match(text, end)]
        # JSON within a sentence may be about anything, so an object must stand apart from the prose. One side is
        # enough if we have the judged material, by which a quotation can be recognised.
        stands_apart = all(clear_sides) if judged is None else any(clear_sides)
        found = _parsed(text[start:end]) if stands_apart else None
        if found and not _is_quoted(found, material):
            objects.append(found)
    return objects


def _whole_object(reply: str) -> dict[str, Any] | None:
    """The object, if the reply holds nothing else except a code fence."""
    bare = reply.strip().strip("`").removeprefix("json").strip()
    first_span = next(_object_spans(bare), None)
    return _parsed(bare) if first_span == (0, len(bare)) else None


def _object_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost object starts and ends. Nothing inside an object that was cut off counts."""
    position = 0
    while opening := _OBJECT_START.search(text, position):
        depth = 0
        for token in _BRACE.finditer(text, opening.start()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            # A whole string is one token, so a lone quote starts a string that never ends.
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
    for read in (_from_json, _from_python):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return read(text)
    return None


def _from_json(text: str) -> dict[str, Any]:
    # NaN and Infinity become text, because they could not be stored as numbers.
    value: dict[str, Any] = json.loads(text, strict=False, parse_constant=str)
    return value


def _from_python(text: str) -> dict[str, Any]:
    return _from_json(json.dumps(ast.literal_eval(text)))


def _verdict_lines(text: str, judged: Any) -> list[dict[str, Any]]:
    """An object for each line such as `Score: 4` that the text does not quote from the judged material."""
    lines = [{line["key"].lower(): line["value"]} for line in _VERDICT_LINE.finditer(text)]
    # This makes "<score>4" in the material read as "score:4", which is what `_is_quoted` looks for.
    material = _squeezed(judged).replace(">", ":")
    return [line | {"feedback": text.strip()} for line in lines if not _is_quoted(line, material)]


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
    passed = verdict.get("passed")
    if isinstance(passed, str):
        verdict["passed"] = _TRUTH.get(passed.strip().lower(), passed)
    score = verdict.get("score")
    if isinstance(score, str):
        verdict["score"] = _as_score(score.strip(), max_score)
    return verdict


def _as_score(written: str, max_score: float) -> float | str:
    with suppress(ValueError, ZeroDivisionError):
        fraction = _FRACTION.fullmatch(written)
        score = float(fraction[1]) * max_score / float(fraction[2]) if fraction else float(written)
        if math.isfinite(score):
            return score
    return written
