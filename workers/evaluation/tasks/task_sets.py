"""Tasks and their splits."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem, digest, files, unknown_name
from workers.evaluation.config.sections import EvalConfig, SplitSection, shown_path
from workers.evaluation.harbor.task_folders import read_task, task_folders
from workers.evaluation.tasks.filters import matching_ids
from workers.evaluation.tasks.seeded import draw_splits
from workers.pipelines.stage_tasks import field_of

Task = dict[str, Any]

_MOST_PROBLEMS = 20
_KEY_CHARS = 60


@dataclass
class TaskSet:
    # Every row of the file, by id as text. A row's own `id` keeps its type.
    tasks: dict[str, Task]
    # Without the ids that the filter leaves out.
    splits: dict[str, list[str]]
    # Overlapping splits and repeated ids do not stop an evaluation, but may inflate its score.
    warnings: list[str] = field(default_factory=list)
    filtered_out: set[str] = field(default_factory=set)
    # Whether the file has no ids, so that each row's is its position.
    is_numbered: bool = False

    @property
    def kept(self) -> list[str]:
        return [task_id for task_id in self.tasks if task_id not in self.filtered_out]

    @property
    def default_split(self) -> str:
        return "test" if self.splits else "all"

    def split(self, name: str | None = None) -> list[Task]:
        """A split's rows, or "all" of them."""
        name = name or self.default_split
        if name != "all" and name not in self.splits:
            raise BadInput(f"{unknown_name('split', name, [*self.splits, 'all'])} Choose one with --split.")
        rows = [self.tasks[each] for each in self.splits.get(name, self.kept)]
        if not rows:
            reason = " that match data.filter" if self.filtered_out else ""
            raise BadInput(" ".join([f'the split "{name}" has no tasks{reason}.', *self.warnings]))
        return rows

    def divide(self, split: SplitSection | None, expression: str | None, config_file: str = "") -> None:
        """Applies `data.filter` and `data.split`. Raises BadInput."""
        if expression:
            with _reported_at(config_file, "data.filter"):
                self.filtered_out = self.tasks.keys() - matching_ids(expression, self.tasks)
            for name, ids in self.splits.items():
                self.splits[name] = [task_id for task_id in ids if task_id not in self.filtered_out]
        if split:
            with _reported_at(config_file, "data.split"):
                self.splits, warnings = draw_splits({each: self.tasks[each] for each in self.kept}, split)
            self.warnings += warnings


@contextmanager
def _reported_at(file: str, key: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(Problem(str(error), file, key)) from None


def tasks_of(config: EvalConfig) -> TaskSet:
    loaded = (
        _harbor_tasks(config) if config.data.harbor else load_tasks(config.tasks_path, config.split_files)
    )
    loaded.divide(config.seeded_split, config.data.filter, shown_path(config.file))
    return loaded


def tasks_of_arms(configs: Iterable[EvalConfig]) -> Iterator[TaskSet]:
    """The tasks of each. Arms seldom differ in their data, and a file of tasks may be large, so it is read once."""
    loaded: dict[str, TaskSet] = {}
    for config in configs:
        data = config.data.model_dump_json()
        if data not in loaded:
            loaded[data] = tasks_of(config)
        yield loaded[data]


def _harbor_tasks(config: EvalConfig) -> TaskSet:
    folders, others = task_folders(config.tasks_path)
    loaded = TaskSet({folder.name: read_task(folder).row for folder in folders}, {})
    if others:
        names = ", ".join(folder.name for folder in others[:5])
        loaded.warnings.append(
            f"{len(others):,} of the folders in {config.data.harbor} are no tasks: {names}"
        )
    return _with_splits(loaded, config.split_files, [])


def load_tasks(tasks_file: Path, split_files: Mapping[str, Path]) -> TaskSet:
    """Raises BadInput with the problems of every file."""
    problems: list[Problem] = []
    return _with_splits(_read_tasks(tasks_file, problems), split_files, problems)


def _with_splits(loaded: TaskSet, split_files: Mapping[str, Path], problems: list[Problem]) -> TaskSet:
    for name, file in split_files.items():
        try:
            loaded.splits[name] = _read_split(file, loaded, problems)
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*first_problems(problems))
    for (one, its_ids), (other, other_ids) in combinations(loaded.splits.items(), 2):
        if shared := sorted(set(its_ids) & set(other_ids)):
            loaded.warnings.append(
                f"the {one} and {other} splits overlap in {len(shared):,} of their tasks: {', '.join(shared[:5])}"
            )
    return loaded


def first_problems(problems: Sequence[Problem | str]) -> list[Problem | str]:
    """A fault that every row has must not fill the screen."""
    more = len(problems) - _MOST_PROBLEMS
    return [*problems[:_MOST_PROBLEMS], f"and {more:,} more problems"] if more > 0 else list(problems)


def task_key(task_id: object) -> str:
    """The id as one part of a card's path or a file's name. Different ids get different keys."""
    text = str(task_id)
    key = re.sub(r"[^\w.-]+|^\.", "_", text)[:_KEY_CHARS]
    return key if key == text else f"{key}~{digest(text)[:10]}"


def _read_tasks(file: Path, problems: list[Problem]) -> TaskSet:
    rows = list(files.read_rows(file))
    if len(rows) == 1 and isinstance(rows[0][1], list):
        # A JSON list on one line, in a file that is named as JSON lines.
        rows = [(f"[{index}]", row) for index, row in enumerate(rows[0][1])]
    if not rows:
        raise BadInput(Problem("has no tasks", shown_path(file)))
    has_ids = any(isinstance(row, dict) and id_of(row) is not None for _, row in rows)
    tasks: dict[str, Task] = {}
    for position, (place, row) in enumerate(rows, start=1):
        if not isinstance(row, dict):
            problems.append(Problem("a task should be an object of fields", shown_path(file), place))
            continue
        task_id = id_of(row) if has_ids else position
        if message := _id_problem(task_id, tasks):
            problems.append(Problem(message, shown_path(file), place))
        else:
            tasks[str(task_id)] = row | {"id": task_id}
    return TaskSet(tasks, {}, is_numbered=not has_ids)


def id_of(row: Task) -> Any:
    """The row's `id`, or else its `task_id` as text, in any letter case. None if it has neither."""
    for name in ("id", "task_id"):
        task_id = field_of(row, name)
        if task_id is None or not str(task_id).strip():
            continue
        # A number that was typed as 1.10 would be stored as 1.1.
        would_change = isinstance(task_id, int | float) and str(task_id) != repr(task_id)
        return str(task_id) if would_change or name == "task_id" else task_id
    return None


def _id_problem(task_id: Any, earlier: Mapping[str, Task]) -> str | None:
    if task_id is None:
        return 'the task has no "id" or "task_id", though others have. Give every task one, or none.'
    if not isinstance(task_id, str | int | float):
        return "a task's id should be text or a number"
    return f'duplicate id "{task_id}"' if str(task_id) in earlier else None


def _read_split(file: Path, loaded: TaskSet, problems: list[Problem]) -> list[str]:
    # macOS and Windows write the same accented letter differently.
    by_nfc = {unicodedata.normalize("NFC", task_id): task_id for task_id in loaded.tasks}
    ids: dict[str, None] = {}
    repeated = []
    for place, written in _split_entries(file, loaded.tasks):
        task_id = written if written in loaded.tasks else by_nfc.get(unicodedata.normalize("NFC", written))
        if task_id is None:
            problems.append(Problem(f'no task has the id "{written:.100}"', shown_path(file), place))
        elif task_id in ids:
            repeated.append(task_id)
        else:
            ids[task_id] = None
    if repeated:
        loaded.warnings.append(f"{file.name} repeats ids, which count once: {', '.join(repeated[:5])}")
    return list(ids)


def _split_entries(file: Path, tasks: Mapping[str, Task]) -> list[tuple[str, str]]:
    """The place and the text of each id: one on each line, or one for each row of a file of rows."""
    if files.format_of(file) == ".parquet":
        return _ids_in_rows(file)
    lines = [
        (f"line {number}", line)
        for number, line in enumerate(map(str.strip, files.read_text(file).split("\n")), start=1)
        if line in tasks or (line and not line.startswith("#"))
    ]
    starts_with_id = bool(lines) and lines[0][1] in tasks
    may_hold_rows = files.format_of(file) in (*files.ROW_FORMATS, *files.DOCUMENT_FORMATS)
    if not lines or starts_with_id or not may_hold_rows:
        return lines
    return _ids_in_rows(file)


def _ids_in_rows(file: Path) -> list[tuple[str, str]]:
    entries = []
    for place, row in files.read_rows(file):
        task_id = id_of(row) if isinstance(row, dict) else row
        if task_id is None:
            raise BadInput(
                Problem('a split lists tasks by id, and this row has no "id"', shown_path(file), place)
            )
        entries.append((place, str(task_id)))
    return entries
