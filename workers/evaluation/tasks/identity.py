"""Whether two rows are the same task. Ids cannot tell: they may be positions, and copies get new ones."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dispatch import digest
from workers.evaluation.tasks.task_sets import Task
from workers.pipelines.stage_tasks import question_of

# Columns that say which row it is, and nothing about the task.
_LABELS = ("id", "task_id", "task id", "split")
# The last word of a column's name, as in question_id or rowIndex.
_ID_WORDS = {"id", "idx", "index", "uid", "uuid", "guid", "qid", "key", "row", "line", "no", "nr", "#"}
_SPLIT_WORDS = {"split", "fold"}


def changed_fields(old: Task, new: Task) -> list[str]:
    """The fields of `old` that `new` lacks or holds another value in. A table's "5" equals JSON's 5."""
    return [
        name
        for name, value in old.items()
        if name.lower() not in _LABELS and (name not in new or _as_text(value) != _as_text(new[name]))
    ]


def difference_between(one: Task, other: Task) -> list[str]:
    """Nothing if they are the same, or if one only has more columns."""
    return min(changed_fields(one, other), changed_fields(other, one), key=len)


def field_digests(task: Task) -> dict[str, str]:
    """A stand-in for the row in `difference_between`, which gives away none of its text."""
    return {name: digest(_as_text(value))[:12] for name, value in task.items() if name.lower() not in _LABELS}


def tasks_digest(tasks: Iterable[Task]) -> str:
    """The same for the same rows, whatever their order and their ids."""
    digests = []
    for task in tasks:
        content = {name: task[name] for name in task if name.lower() not in _LABELS}
        digests.append(digest(content or task))
    return digest(sorted(digests))[:16]


def copy_numbers(tasks: Iterable[Task]) -> dict[str, int]:
    """By id, for each row that repeats earlier rows in all but its id: how many those are."""
    seen: Counter[str] = Counter()
    numbers = {}
    for task in tasks:
        content = digest(task | {"id": None})
        if seen[content]:
            numbers[str(task["id"])] = seen[content]
        seen[content] += 1
    return numbers


class Identities:
    """Gives copies of a task one key: by `question_fields`, or else by all but its labels and `unread_fields`."""

    def __init__(
        self,
        splits: Iterable[Sequence[Task]],
        question_fields: Collection[str] | None,
        unread_fields: Collection[str] = (),
    ) -> None:
        self._question_fields = question_fields
        self._unread_fields = unread_fields
        self._labels = set() if question_fields else _labelling_columns(list(splits))

    def of(self, task: Task) -> str:
        asked = {name: task[name] for name in self._question_fields or () if name in task}
        fields = asked or {name: task[name] for name in task if name not in self._unread_fields}
        content = {name: value for name, value in _columns(fields) if name not in self._labels}
        # A task that has nothing but labels is known by its id.
        return digest(content or str(task["id"]))[:16]


def originals_of(tasks: Sequence[Task], question_fields: Collection[str] | None) -> dict[str, str]:
    """For each row that asks an earlier row's question again, that row's id.

    Without `question_fields`, the agent may look a task up by its id. So rows that have no question, or that all
    have the same one, are not taken for copies.
    """
    questions = [task for task in tasks if question_fields or question_of(task)]
    identities = Identities([questions], question_fields)
    first_ids: dict[str, str] = {}
    originals = {}
    for task in questions:
        task_id = str(task["id"])
        originals[task_id] = first_ids.setdefault(identities.of(task), task_id)
    return originals if question_fields or len(first_ids) > 1 else {}


def _labelling_columns(splits: Sequence[Sequence[Task]]) -> set[str]:
    """Columns that number the rows or name their split."""
    tables = [[dict(_columns(task)) for task in split] for split in splits]
    names = {name for table in tables for row in table for name in row}
    certain = {name for name in names if name.lower() in _LABELS or _SPLIT_WORDS & set(_words(name))}
    likely = set()
    for name in names - certain:
        values = [{row.get(name) for row in table} for table in tables]
        is_unique = all(len(seen) == len(table) for seen, table in zip(values, tables, strict=True))
        is_id = is_unique and _words(name)[-1] in _ID_WORDS
        names_the_split = all(len(seen) <= 1 for seen in values)
        if is_id or names_the_split:
            likely.add(name)
    # If nothing else tells the rows apart, a column such as order_id is what the task is about.
    has_other_columns = bool(names - certain - likely)
    return certain | likely if has_other_columns else certain


def _columns(value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested objects as dotted names, and values without regard to case and spacing."""
    for name, inner in value.items():
        if isinstance(inner, Mapping):
            yield from _columns(inner, f"{prefix}{name}.")
        elif text := " ".join(_as_text(inner).casefold().split()):
            yield f"{prefix}{name}", text


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|#", name)] or [name]


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
