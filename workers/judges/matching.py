"""The built-in judges that compare an answer with a reference. Standard library only."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from string import ascii_uppercase
from typing import Any

from workers.base.answers import without_thinking
from workers.judges.numbers import Number, answer_number, reference_number
from workers.pipelines.outputs import as_text
from workers.pipelines.stage_tasks import field_of
from workers.pipelines.types import JudgeResult

Settings = Mapping[str, Any]
Task = Mapping[str, Any]

REFERENCE_FIELDS = ("answer", "expected", "target", "reference")
_SHOWN_CHARS = 200


def judge_by_reference(name: str, settings: Settings, task: Task, output: Any) -> JudgeResult:
    """A reference that is a list accepts any of its entries."""
    accepted, answer = references(name, settings, task), without_thinking(as_text(output))
    if tag := settings.get("answer_tag"):
        if (tagged := _last_tagged(answer, tag)) is None:
            return JudgeResult(0.0, f"the answer has no <{tag}>...</{tag}>")
        answer = tagged
    is_same_structure = (
        name == "exact" and isinstance(output, list | dict) and output == _reference(settings, task)
    )
    matches, wanted = MATCHERS[name]
    if is_same_structure or any(matches(answer, each, settings) for each in accepted):
        return JudgeResult(1.0, "correct")
    if name == "numeric":
        given = answer_number(answer)
        expected = " or ".join(_brief(each.written) for each in accepted)
        got = _brief(given.written) if given else f"no number as the answer in {_brief(answer)}"
    else:
        expected, got = " or ".join(_brief(as_text(each)) for each in accepted), _brief(answer)
    return JudgeResult(0.0, f"expected {wanted}{expected}, got {got}")


def references(name: str, settings: Settings, task: Task) -> list[Any]:
    """What the judge accepts for this task. Raises LookupError or ValueError if it can score no answer."""
    reference = _reference(settings, task)
    if name == "exact" and reference == "" and settings.get("expected") is None:
        raise ValueError('the reference is empty. If the right answer is the empty text, write [""].')
    if reference == [] and name == "exact":
        return [reference]
    accepted = reference if isinstance(reference, list) else [reference]
    if not accepted:
        raise ValueError("the reference is an empty list, so no answer would pass")
    if field := settings.get("choices"):
        return [form for each in accepted for form in _forms_of_choice(each, field, task)]
    return [_usable(name, each) for each in accepted]


def _reference(settings: Settings, task: Task) -> Any:
    for setting in ("pattern", "expected"):
        if settings.get(setting) is not None:
            return settings[setting]
    fields = [settings["field"]] if settings.get("field") else REFERENCE_FIELDS
    for field in fields:
        if (reference := field_of(task, field)) is not None:
            return reference
    raise LookupError(
        f"the task has no reference in {' or '.join(fields)}. Name its field with the judge's `field`."
    )


def _usable(name: str, reference: Any) -> Any:
    text = as_text(reference)
    if name == "exact":
        return reference
    if name == "numeric":
        if (number := reference_number(text)) is None:
            raise ValueError(
                f"the reference {_brief(text)} is not a number, and marks none with #### or \\boxed"
            )
        return number
    if not (text if name == "regex" else text.strip()):
        raise ValueError("the reference is empty, so every answer would pass")
    if name == "regex":
        try:
            re.compile(text)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"the reference {_brief(text)} is not a regular expression: {error}") from None
    return text


def _forms_of_choice(reference: Any, field: str, task: Task) -> list[str]:
    """The ways to name the right choice. The reference is its letter, or its position from 0."""
    choices = field_of(task, field)
    if not isinstance(choices, list):
        raise LookupError(f'the task has no list of choices in "{field}" for its reference')
    lettered = list(zip(ascii_uppercase, map(as_text, choices), strict=False))
    for position, (letter, text) in enumerate(lettered):
        if as_text(reference).strip() in (letter, str(position)):
            forms = [letter, f"{letter}.", f"{letter})", f"({letter})", f"{letter}. {text}"]
            # A choice that reads "A" must not make the letter A right.
            return forms if text.strip().upper() in dict(lettered) else [*forms, text]
    raise ValueError(
        f"the reference {_brief(as_text(reference))} is not the letter, or the position from 0,"
        f" of one of the {len(lettered)} choices"
    )


def _last_tagged(answer: str, tag: str) -> str | None:
    *before, _ = re.split(f"</{re.escape(tag)}>", answer, flags=re.IGNORECASE)
    pieces = re.split(f"<{re.escape(tag)}>", before[-1], flags=re.IGNORECASE) if before else []
    return pieces[-1] if len(pieces) > 1 else None


def _plain(text: str, settings: Settings) -> str:
    text = text.casefold() if settings.get("ignore_case") else text
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def _exact(answer: str, reference: Any, settings: Settings) -> bool:
    # JSON keeps neither the last zero of 2.50 nor whether `true` was typed as `True`.
    if isinstance(reference, float):
        with suppress(ValueError):
            return float(answer) == reference
    if isinstance(reference, bool):
        answer = answer.lower()
    return _plain(answer, settings) == _plain(as_text(reference), settings)


def _contains(answer: str, reference: str, settings: Settings) -> bool:
    return _plain(reference, settings) in _plain(answer, settings)


def _regex(answer: str, reference: str, settings: Settings) -> bool:
    return bool(re.search(reference, answer, re.IGNORECASE if settings.get("ignore_case") else 0))


def _numeric(answer: str, expected: Number, settings: Settings) -> bool:
    if (given := answer_number(answer)) is None:
        return False
    readings = [given.value]
    # Where only one side has a percent sign, 35% is both 35 and 0.35.
    if given.is_percent != expected.is_percent:
        readings.append(given.value / 100 if given.is_percent else given.value * 100)
    return any(_is_near(reading, expected.value, settings) for reading in readings)


def _is_near(given: Fraction, expected: Fraction, settings: Settings) -> bool:
    relative = settings.get("relative_tolerance")
    if relative is None:
        # Room for floating point's errors, of which whole numbers have none.
        relative = 0 if given.denominator == 1 else 1e-9
    # From their text, so that 1.1 is within 0.1 of 1.
    margin = max(Fraction(str(settings.get("tolerance", 0))), Fraction(str(relative)) * abs(expected))
    return abs(given - expected) <= margin


def _brief(text: str) -> str:
    # Cut at a space: half of a secret would not be recognised and scrubbed.
    return repr(text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS].rpartition(" ")[0] + " ...")


# Each judge's test, and how its feedback describes the reference.
MATCHERS: Mapping[str, tuple[Callable[[str, Any, Settings], bool], str]] = {
    "exact": (_exact, ""),
    "contains": (_contains, "an answer that contains "),
    "regex": (_regex, "a match of "),
    "numeric": (_numeric, "the number "),
}
