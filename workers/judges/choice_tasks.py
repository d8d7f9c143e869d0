"""The options of a multiple-choice task, and which of them is right. Standard library only."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase
from typing import Any

from workers.judges.matching import REFERENCE_FIELDS, Task, brief, stated_reference
from workers.judges.settings import JudgeSettings
from workers.pipelines.outputs import as_text
from workers.pipelines.stage_tasks import field_of

# ARC's and HellaSwag's, beside the usual ones.
CHOICE_REFERENCE_FIELDS = (*REFERENCE_FIELDS, "answerKey", "label")
_OPTION_FIELDS = ("choices", "options", "endings", "question.choices")
# For a task whose options are written out in its question.
_LETTERS_WITHOUT_OPTIONS = 10


@dataclass(frozen=True)
class Option:
    # By its position.
    letter: str
    text: str
    # What the task itself calls it, which in ARC may be a digit.
    label: str = ""

    def __str__(self) -> str:
        return f"{self.letter} ({brief(self.text)})" if self.text else self.letter


def options_of(settings: JudgeSettings, task: Task) -> list[Option]:
    """Raises LookupError or ValueError."""
    written = _written_options(settings, task)
    if written is None:
        return [Option(letter, "") for letter in ascii_uppercase[:_LETTERS_WITHOUT_OPTIONS]]
    labelled = _labels_and_texts(written)
    if not 2 <= len(labelled) <= len(ascii_uppercase):
        raise ValueError(f"it needs a list of 2 to 26 options, and has {brief(as_text(written))}")
    options = []
    for letter, (label, text) in zip(ascii_uppercase, labelled, strict=False):
        options.append(Option(letter, as_text(text).strip(), as_text(label).strip().upper()))
    if any(len(each.label) == 1 and each.label.isalpha() and each.label != each.letter for each in options):
        raise ValueError("its options are labelled with letters, but not in the order A, B, C")
    return options


def right_option(settings: JudgeSettings, task: Task, options: list[Option]) -> tuple[Option, set[str]]:
    """Also the values of `reference_is` under which the reference names it. Raises LookupError or ValueError."""
    reference = stated_reference(settings, task, CHOICE_REFERENCE_FIELDS)
    if isinstance(reference, list) and len(reference) == 1:
        [reference] = reference
    if isinstance(reference, float) and reference.is_integer():
        reference = int(reference)
    written = as_text(reference).strip()
    readings = _readings(written, options)
    has_options = any(option.text for option in options)
    if kind := settings.get("reference_is"):
        kinds = [kind]
    elif not has_options or any(option.label == written for option in options if option.label):
        kinds = ["letter"]
    elif isinstance(reference, int) and "index" in readings and _has_only_text(settings, task):
        # As in MMLU, whose options may well read "0" to "3".
        kinds = ["index"]
    else:
        kinds = ["letter", "index", "text"]
    named = {readings[kind] for kind in kinds if kind in readings}
    if len(named) == 1:
        [option] = named
        return option, {kind for kind in readings if readings[kind] == option}
    if named:
        either = " or ".join(f"{readings[kind].letter} as its {kind}" for kind in kinds if kind in readings)
        raise ValueError(f"the reference {brief(written)} may name {either}. Say which with `reference_is`.")
    if not has_options:
        raise LookupError(
            f"the reference {brief(written)} is no letter, and no options are found. Name their field with `choices`."
        )
    raise ValueError(
        f"the reference {brief(written)} is not the {' or '.join(kinds)} of one of the {len(options)} options."
        " An index counts from 0. If yours count from 1, set `reference_is: number`."
    )


def _readings(reference: str, options: list[Option]) -> dict[str, Option]:
    readings: dict[str, Option] = {}
    for index, option in enumerate(options):
        names = {
            "letter": reference.strip("().").upper() in (option.letter, option.label or option.letter),
            "index": reference == str(index),
            "number": reference == str(index + 1),
            "text": bool(option.text) and reference == option.text,
        }
        readings |= {kind: option for kind, fits in names.items() if fits and kind not in readings}
    return readings


def _has_only_text(settings: JudgeSettings, task: Task) -> bool:
    return all(isinstance(text, str) for _, text in _labels_and_texts(_written_options(settings, task)))


def _written_options(settings: JudgeSettings, task: Task) -> Any:
    """None if the task has none, and the judge names no field for them."""
    named = settings.get("choices")
    if named:
        names = [named] if isinstance(named, str) else named
        values = [_value_at(task, name) for name in names]
        if values[0] is None or not all(name in task for name in names[1:]):
            raise LookupError(f"the task has no options in {', '.join(names)}")
        return values[0] if isinstance(named, str) else _filled(values)
    for name in _OPTION_FIELDS:
        if (options := _value_at(task, name)) is not None:
            return options
    return _filled([field_of(task, letter) for letter in ascii_uppercase]) or None


def _filled(cells: list[Any]) -> list[Any]:
    """A table has as many columns as its longest question has options."""
    return list(takewhile(lambda cell: cell not in (None, ""), cells))


def _value_at(task: Task, path: str) -> Any:
    if path in task:
        return task[path]
    value: Any = task
    for name in path.split("."):
        value = field_of(value, name) if isinstance(value, Mapping) else None
    return value


def _labels_and_texts(written: Any) -> list[tuple[Any, Any]]:
    if isinstance(written, str):
        # A table's cell.
        with suppress(ValueError, RecursionError):
            written = json.loads(written)
    match written:
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            return list(zip(labels, texts, strict=True))
        case dict() if not any(isinstance(text, list | dict) for text in written.values()):
            return [(label, text) for label, text in written.items() if text is not None]
        case list():
            return [
                (each.get("label"), each["text"])
                if isinstance(each, dict) and "text" in each
                else (None, each)
                for each in written
            ]
    return []
