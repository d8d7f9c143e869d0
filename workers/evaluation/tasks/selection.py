"""Which tasks an evaluation covers."""

from typing import Protocol

from dispatch import BadInput
from workers.evaluation.tasks.seeded import draw_sample
from workers.evaluation.tasks.task_sets import Task, TaskSet


class TaskChoice(Protocol):
    """The eval role's settings, or the flags that become them. One that is None was not given."""

    @property
    def split(self) -> str | None: ...
    @property
    def limit(self) -> int | None: ...
    @property
    def sample(self) -> int | None: ...
    @property
    def seed(self) -> int | None: ...


def choose_tasks(tasks: TaskSet, choice: TaskChoice) -> list[Task]:
    """The split's tasks that pass the filter: all, the first few, or a sample. Raises BadInput."""
    if choice.limit and choice.sample:
        raise BadInput("limit takes the first tasks, and sample takes random ones. Give only one.")
    if choice.seed is not None and not choice.sample:
        raise BadInput("seed is for a sample, and none is asked for. The splits have data.split.seed.")
    return _some_of(tasks.split(choice.split), choice)


def likely_answered(tasks: TaskSet, choice: TaskChoice) -> list[Task]:
    """Today's rows for an earlier evaluation's choice. Its split may be gone by now, which is no fault."""
    task_ids = tasks.splits.get(choice.split or "all", tasks.kept)
    return _some_of([tasks.tasks[task_id] for task_id in task_ids], choice)


def _some_of(rows: list[Task], choice: TaskChoice) -> list[Task]:
    if choice.sample:
        return draw_sample(rows, choice.sample, choice.seed or 0)
    return rows[: choice.limit]
