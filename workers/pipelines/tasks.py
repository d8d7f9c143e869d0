"""Tasks and their splits."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem, digest, files, unknown_name
from workers.pipelines.config import shown_path

Task = dict[str, Any]

_MOST_PROBLEMS = 20
_KEY_CHARS = 60


@dataclass
class TaskSet:
    # By id as text. A row's own `id` keeps its type.
    tasks: dict[str, Task]
    splits: dict[str, list[str]]
    # What does not stop an evaluation but may flatter it: overlapping splits and repeated ids.
    flaws: list[str] = field(default_factory=list)

    @property
    def default_split(self) -> str:
        return "test" if self.splits else "all"

    def split(self, name: str | None = None) -> list[Task]:
        """A split's rows, or "all" of them."""
        name = name or self.default_split
        if name != "all" and name not in self.splits:
            raise BadInput(f"{unknown_name('split', name, [*self.splits, 'all'])} Choose one with --split.")
        rows = [self.tasks[each] for each in self.splits.get(name, self.tasks)]
        if not rows:
            raise BadInput(f'the split "{name}" has no tasks')
        return rows


def load_tasks(tasks_file: Path, split_files: Mapping[str, Path]) -> TaskSet:
    """Raises BadInput with the problems of every file."""
    problems: list[Problem] = []
    loaded = TaskSet(_read_tasks(tasks_file, problems), {})
    for name, file in split_files.items():
        try:
            loaded.splits[name] = _read_split(file, loaded, problems)
        except BadInput as error:
            problems += error.problems
    if problems:
        more = len(problems) - _MOST_PROBLEMS
        raise BadInput(*problems[:_MOST_PROBLEMS], *[f"and {more:,} more problems"] * (more > 0))
    for (one, its_ids), (other, other_ids) in combinations(loaded.splits.items(), 2):
        if shared := sorted(set(its_ids) & set(other_ids)):
            loaded.flaws.append(
                f"the {one} and {other} splits overlap in {len(shared):,} of their tasks: {', '.join(shared[:5])}"
            )
    return loaded


def task_key(task_id: object) -> str:
    """The id as one part of a card's path or a file's name. Different ids get different keys."""
    text = str(task_id)
    key = re.sub(r"[^\w.-]+|^\.", "_", text)[:_KEY_CHARS]
    return key if key == text else f"{key}~{digest(text)[:10]}"


def _read_tasks(file: Path, problems: list[Problem]) -> dict[str, Task]:
    tasks: dict[str, Task] = {}
    for place, row in _rows(file):
        if fault := _fault_of(row, tasks):
            problems.append(Problem(fault, shown_path(file), place))
        else:
            task = row | {"id": _id_of(row)}
            tasks[str(task["id"])] = task
    if not tasks and not problems:
        raise BadInput(Problem("has no tasks", shown_path(file)))
    return tasks


def _id_of(row: Task) -> Any:
    if row.get("id") is None and row.get("task_id") is not None:
        return str(row["task_id"])
    return row.get("id")


def _fault_of(row: Any, earlier: Mapping[str, Task]) -> str | None:
    if not isinstance(row, dict):
        return "a task should be an object with an id"
    task_id = _id_of(row)
    if task_id is None or not str(task_id).strip():
        return 'the task has no "id" or "task_id"'
    if not isinstance(task_id, str | int | float):
        return "a task's id should be text or a number"
    return f'duplicate id "{task_id}"' if str(task_id) in earlier else None


def _rows(file: Path) -> Iterator[tuple[str, Any]]:
    is_table = file.suffix.lower() in (".csv", ".tsv")
    # People name both JSON lines and a JSON list .json or .jsonl.
    if not is_table and re.match(r"\s*\[", files.read_text(file)):
        return ((f"[{index}]", row) for index, row in enumerate(files.read_document(file)))
    lines = files.read_csv(file) if is_table else files.read_jsonl(file)
    return ((f"line {number}", row) for number, row in lines)


def _read_split(file: Path, loaded: TaskSet, problems: list[Problem]) -> list[str]:
    ids: dict[str, None] = {}
    repeated = []
    for number, line in enumerate(files.read_text(file).split("\n"), start=1):
        task_id = line.strip()
        if not task_id or task_id.startswith("#"):
            continue
        if task_id not in loaded.tasks:
            problems.append(
                Problem(f'no task has the id "{task_id:.100}"', shown_path(file), f"line {number}")
            )
        elif task_id in ids:
            repeated.append(task_id)
        ids[task_id] = None
    if repeated:
        loaded.flaws.append(f"{file.name} repeats ids, which count once: {', '.join(repeated[:5])}")
    return list(ids)
