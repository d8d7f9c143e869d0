"""The built-in judges that compare an answer with a reference. Standard library only."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from workers.base.answers import without_thinking
from workers.judges.numbers import Number, answer_number, reference_number
from workers.judges.settings import JudgeSettings
from workers.pipelines.outputs import as_text
from workers.pipelines.stage_tasks import field_of
from workers.pipelines.types import JudgeResult

Task = Mapping[str, Any]

REFERENCE_FIELDS = ("answer", "expected", "target", "reference")
_SHOWN_CHARS = 200


def judge_by_reference(name: str, settings: JudgeSettings, task: Task, output: Any) -> JudgeResult:
    """A reference that is a list accepts any of its entries."""
    accepted = references(name, settings, task)
    answer = answer_in(output, settings)
    if answer is None:
        return without_tag(settings)
    # Two equal objects may differ as text, in the order of their keys.
    is_same_structure = (
        name == "exact" and isinstance(output, list | dict) and output == stated_reference(settings, task)
    )
    if is_same_structure or any(MATCHERS[name].matches(answer, each, settings) for each in accepted):
        return JudgeResult(1.0, "correct")
    return JudgeResult(0.0, _mismatch_feedback(name, accepted, answer))


def answer_in(output: Any, settings: JudgeSettings) -> str | None:
    """The text that is judged. None if it lacks the `answer_tag`."""
    answer = without_thinking(as_text(output))
    tag = settings.get("answer_tag")
    return _last_tagged(answer, tag) if tag else answer


def without_tag(settings: JudgeSettings) -> JudgeResult:
    tag = settings["answer_tag"]
    return JudgeResult(0.0, f"the answer has no <{tag}>...</{tag}>")


def _mismatch_feedback(name: str, accepted: list[Any], answer: str) -> str:
    if name == "numeric":
        expected = " or ".join(brief(each.written) for each in accepted)
        given = answer_number(answer)
        got = brief(given.written) if given else f"no number as the answer in {brief(answer)}"
    else:
        expected = " or ".join(brief(as_text(each)) for each in accepted)
        got = brief(answer)
    return f"expected {MATCHERS[name].wanted}{expected}, got {got}"


def references(name: str, settings: JudgeSettings, task: Task) -> list[Any]:
    """What the judge accepts for this task. Raises LookupError or ValueError if it can score no answer."""
    reference = stated_reference(settings, task)
    if name == "exact" and reference == "" and settings.get("expected") is None:
        raise ValueError('the reference is empty. If the right answer is the empty text, write [""].')
    if reference == [] and name == "exact":
        return [reference]
    accepted = reference if isinstance(reference, list) else [reference]
    if not accepted:
        raise ValueError("the reference is an empty list, so no answer would pass")
    return [_usable(name, each) for each in accepted]


def stated_reference(settings: JudgeSettings, task: Task, usual: Sequence[str] = REFERENCE_FIELDS) -> Any:
    """The judge's own, or that in its `field`, or else in the first of the `usual` fields. Raises LookupError."""
    for stated in (settings.get("pattern"), settings.get("expected")):
        if stated is not None:
            return stated
    named_field = settings.get("field")
    fields = (named_field,) if named_field else usual
    for field in fields:
        reference = field_of(task, field)
        if reference is not None:
            return reference
    raise LookupError(
        f"the task has no reference in {' or '.join(fields)}. Name its field with the judge's `field`."
    )


def _usable(name: str, reference: Any) -> Any:
    """The reference in the form that this judge compares. Raises ValueError if it has no such form."""
    if name == "exact":
        return reference
    text = as_text(reference)
    if name == "numeric":
        number = reference_number(text)
        if number is None:
            raise ValueError(
                f"the reference {brief(text)} is not a number, and marks none with #### or \\boxed"
            )
        return number
    # White space means something in a pattern, but is trimmed from any other reference.
    if not text or (text.isspace() and name != "regex"):
        raise ValueError("the reference is empty, so every answer would pass")
    if name == "regex":
        try:
            re.compile(text)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"the reference {brief(text)} is not a regular expression: {error}") from None
    return text


def _last_tagged(answer: str, tag: str) -> str | None:
    *closed_parts, _ = re.split(f"</{re.escape(tag)}>", answer, flags=re.IGNORECASE)
    if not closed_parts:
        return None
    _, *opened_parts = re.split(f"<{re.escape(tag)}>", closed_parts[-1], flags=re.IGNORECASE)
    return opened_parts[-1] if opened_parts else None


def plain_text(text: str, settings: JudgeSettings) -> str:
    text = text.casefold() if settings.get("ignore_case") else text
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def _exact(answer: str, reference: Any, settings: JudgeSettings) -> bool:
    # JSON keeps neither the last zero of 2.50 nor whether `true` was typed as `True`.
    if isinstance(reference, float):
        with suppress(ValueError):
            return float(answer) == reference
    if isinstance(reference, bool):
        answer = answer.lower()
    return plain_text(answer, settings) == plain_text(as_text(reference), settings)


def _contains(answer: str, reference: str, settings: JudgeSettings) -> bool:
    return plain_text(reference, settings) in plain_text(answer, settings)


def _regex(answer: str, reference: str, settings: JudgeSettings) -> bool:
    return bool(re.search(reference, answer, re.IGNORECASE if settings.get("ignore_case") else 0))


def _numeric(answer: str, expected: Number, settings: JudgeSettings) -> bool:
    given = answer_number(answer)
    if given is None:
        return False
    readings = [given.value]
    # Where only one side has a percent sign, 35% is both 35 and 0.35.
    if given.is_percent != expected.is_percent:
        readings.append(given.value / 100 if given.is_percent else given.value * 100)
    return any(_is_near(reading, expected.value, settings) for reading in readings)


def _is_near(given: Fraction, expected: Fraction, settings: JudgeSettings) -> bool:
    relative = settings.get("relative_tolerance")
    if relative is None:
        # This leaves room for floating-point errors. A whole number has none.
        relative = 0 if given.denominator == 1 else 1e-9
    # The tolerances are read from their text, and not from their floats, so that 1.1 is within 0.1 of 1.
    absolute_margin = Fraction(str(settings.get("tolerance", 0)))
    relative_margin = Fraction(str(relative)) * abs(expected)
    return abs(given - expected) <= max(absolute_margin, relative_margin)


def brief(text: str) -> str:
    if len(text) > _SHOWN_CHARS:
        # The cut is made at a space, because half of a secret would not be recognised and scrubbed.
        text = text[:_SHOWN_CHARS].rpartition(" ")[0] + " ..."
    return repr(text)


class Matcher(NamedTuple):
    # It is called with the answer, one reference and the settings.
    matches: Callable[[str, Any, JudgeSettings], bool]
    # The words with which feedback introduces the reference.
    wanted: str


MATCHERS = {
    "exact": Matcher(_exact, ""),
    "contains": Matcher(_contains, "an answer that contains "),
    "regex": Matcher(_regex, "a match of "),
    "numeric": Matcher(_numeric, "the number "),
}
