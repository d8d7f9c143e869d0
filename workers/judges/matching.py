"""The built-in judges that compare an answer with a reference. Standard library only."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from workers.pipelines.outputs import as_text
from workers.pipelines.types import JudgeResult

Settings = Mapping[str, Any]

REFERENCE_FIELDS = ("answer", "expected", "target", "reference")
# A dash after a word or a number, as in "3-5", is no minus sign.
_NUMBER = re.compile(
    r"(?:(?<!\w)-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,4}(?!\d))?"
)
_SHOWN_CHARS = 200


def judge_by_reference(name: str, settings: Settings, task: Mapping[str, Any], output: Any) -> JudgeResult:
    """A reference that is a list accepts any of its entries."""
    reference, answer = _reference(settings, task), as_text(output)
    if tag := settings.get("answer_tag"):
        if (tagged := _last_tagged(answer, tag)) is None:
            return JudgeResult(0.0, f"the answer has no <{tag}>...</{tag}>")
        answer = tagged
    is_same_structure = name == "exact" and isinstance(output, list | dict) and output == reference
    accepted = reference if isinstance(reference, list) else [reference]
    matches, wanted = MATCHERS[name]
    if is_same_structure or any(matches(answer, as_text(each), settings) for each in accepted):
        return JudgeResult(1.0, "correct")
    return JudgeResult(0.0, f"expected {wanted}{_brief(as_text(reference))}, got {_brief(answer)}")


def _reference(settings: Settings, task: Mapping[str, Any]) -> Any:
    if settings.get("expected") is not None:
        return settings["expected"]
    fields = [settings["field"]] if settings.get("field") else REFERENCE_FIELDS
    for field in fields:
        if task.get(field) is not None:
            return task[field]
    raise LookupError(
        f"the task has no reference in {' or '.join(fields)}. Name its field with the judge's `field`."
    )


def _last_tagged(answer: str, tag: str) -> str | None:
    *before, _ = re.split(f"</{re.escape(tag)}>", answer, flags=re.IGNORECASE)
    pieces = re.split(f"<{re.escape(tag)}>", before[-1], flags=re.IGNORECASE) if before else []
    return pieces[-1] if len(pieces) > 1 else None


def _plain(text: str, settings: Settings) -> str:
    text = text.casefold() if settings.get("ignore_case") else text
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def _exact(answer: str, reference: str, settings: Settings) -> bool:
    return _plain(answer, settings) == _plain(reference, settings)


def _contains(answer: str, reference: str, settings: Settings) -> bool:
    _refuse_empty(reference.strip())
    return _plain(reference, settings) in _plain(answer, settings)


def _regex(answer: str, reference: str, settings: Settings) -> bool:
    _refuse_empty(reference)
    return bool(re.search(reference, answer, re.IGNORECASE if settings.get("ignore_case") else 0))


def _refuse_empty(reference: str) -> None:
    if not reference:
        raise ValueError("the reference is empty, so every answer would pass")


def _numeric(answer: str, reference: str, settings: Settings) -> bool:
    expected = _as_number(reference.strip().replace("−", "-"))
    if expected is None:
        raise ValueError(f"the reference {_brief(reference)} is not a number")
    numbers = _NUMBER.findall(answer.replace("−", "-"))
    if not numbers or (given := _as_number(numbers[-1])) is None:
        return False
    relative = settings.get("relative_tolerance")
    if relative is None:
        # Room for floating point's errors, of which whole numbers have none.
        relative = 0 if given == given.to_integral_value() else 1e-9
    # In decimals, so that 1.1 is within 0.1 of 1.
    margin = max(Decimal(str(settings.get("tolerance", 0))), Decimal(str(relative)) * abs(expected))
    return abs(given - expected) <= margin


def _as_number(text: str) -> Decimal | None:
    try:
        return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None
    except InvalidOperation:
        return None


def _brief(text: str) -> str:
    # Cut at a space: half of a secret would not be recognised and scrubbed.
    return repr(text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS].rpartition(" ")[0] + " ...")


# Each judge's test, and how its feedback describes the reference.
MATCHERS: Mapping[str, tuple[Callable[[str, str, Settings], bool], str]] = {
    "exact": (_exact, ""),
    "contains": (_contains, "an answer that contains "),
    "regex": (_regex, "a match of "),
    "numeric": (_numeric, "the last number to be "),
}
