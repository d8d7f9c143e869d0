"""Seeded splits and samples. A row's draw is a hash of its own content, so other rows and its position play no part.

A change to what is hashed would move users' tasks between splits, and with that leak their held-out tasks.
"""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dispatch import BadInput
from workers.evaluation.config.sections import SplitSection
from workers.pipelines.stage_tasks import field_of

Row = dict[str, Any]

# These lists are this module's own, so that a new name that a judge or an agent learns moves no task.
_QUESTIONS = ("question", "problem", "prompt", "instruction", "input", "query", "ctx", "sentence", "text")
_REFERENCES = frozenset(
    [
        *("answer", "answers", "answerkey", "expected", "expectedoutput", "reference", "target", "label"),
        *("gold", "groundtruth", "ideal", "output", "solution", "canonicalsolution"),
        *("test", "tests", "rubric"),
    ]
)
_LABELS = frozenset(["id", "taskid", "idx", "index", "uid", "uuid", "split"])


def draw_splits(tasks: Mapping[str, Row], section: SplitSection) -> tuple[dict[str, list[str]], list[str]]:
    """The ids in each split, and warnings. Rows that ask the same question land together. Raises BadInput."""
    for name in section.by or ():
        if not any(name in task for task in tasks.values()):
            raise BadInput(f'no task has the field "{name}"')
    splits: dict[str, list[str]] = {name: [] for name in section.shares}
    groups = set()
    for task_id, task in tasks.items():
        question = [task.get(name) for name in section.by] if section.by else _question(task)
        draw = _draw("split", section.seed, question)
        groups.add(draw)
        splits[_split_at(draw, section.shares)].append(task_id)
    warnings = []
    if not section.by and len(groups) <= len(tasks) / 2:
        warnings.append(
            f"the {len(tasks):,} tasks ask only {len(groups):,} different questions, and each stays in one split."
            " If other fields tell the tasks apart, list them in data.split.by."
        )
    return splits, warnings


def draw_sample(tasks: Sequence[Row], size: int, seed: int) -> list[Row]:
    """The tasks with the lowest draws, in their own order. So a larger sample holds every smaller one."""
    by_question = [_draw("sample", seed, _stated_question(task)) for task in tasks]
    askers = Counter(by_question)
    copies: Counter[float] = Counter()
    draws = []
    for task, own in zip(tasks, by_question, strict=True):
        # Rows that share a question, such as an instruction, must not come in or stay out all together.
        draw = own if askers[own] == 1 else _draw("sample", seed, _content(task))
        copies[draw] += 1
        draws.append(_draw("copy", copies[draw], draw))
    lowest = sorted(range(len(tasks)), key=draws.__getitem__)[:size]
    return [tasks[index] for index in sorted(lowest)]


def _split_at(draw: float, shares: Mapping[str, float]) -> str:
    """The test split comes first, so that it stays the same when train and val are divided anew."""
    end = 0.0
    for name in ("test", "val", "train"):
        end += shares.get(name, 0)
        if draw < end:
            return name
    # Shares such as thirds add up to a little less than 1.
    return next(iter(shares))


def _stated_question(task: Row) -> Any:
    return next(filter(None, (field_of(task, name) for name in _QUESTIONS)), None)


def _question(task: Row) -> list[Any]:
    if question := _stated_question(task):
        return [question]
    content = _content(task)
    has_reference = any(_plain(name) in _REFERENCES for name in task)
    if len(content) > 1 and not has_reference:
        raise BadInput(
            f'cannot tell which of {", ".join(content)} is the question of the task "{task["id"]}", and a'
            " corrected answer must not move it to another split. List the question's fields in data.split.by."
        )
    # A task that has nothing else is known by its id.
    return [content[name] for name in sorted(content)] or [task["id"]]


def _content(task: Row) -> dict[str, Any]:
    return {
        name: value
        for name, value in task.items()
        if value not in (None, "") and _plain(name) not in _LABELS and _plain(name) not in _REFERENCES
    }


def _draw(purpose: str, seed: int, content: Any) -> float:
    """From 0 up to 1."""
    text = json.dumps([purpose, seed, _normalized(content)], sort_keys=True)
    return int(hashlib.sha256(text.encode()).hexdigest()[:12], 16) / 16**12


def _normalized(value: Any) -> Any:
    """The same for a value in any file format, and for text in any letter case and spacing."""
    if isinstance(value, Mapping):
        return {name: _normalized(inner) for name, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return list(map(_normalized, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None else str(value)
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _plain(name: str) -> str:
    return name.casefold().replace(" ", "").replace("_", "")
