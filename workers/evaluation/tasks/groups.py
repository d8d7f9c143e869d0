"""Tasks by the value of one field, for `eval.group_by`."""

from collections.abc import Sequence

from dispatch import unknown_name
from workers.evaluation.tasks.task_sets import Task
from workers.pipelines.outputs import as_text

_NO_VALUE = "(none)"
_MOST_GROUPS = 1000


def group_of(task: Task, field: str) -> str:
    return as_text(_value_in(task, field)).strip() or _NO_VALUE


def grouping_problem(tasks: Sequence[Task], field: str) -> str | None:
    if all(_value_in(task, field) is None for task in tasks):
        return unknown_name("field", field, {name for task in tasks for name in task})
    groups = len({group_of(task, field) for task in tasks})
    if groups > _MOST_GROUPS:
        return f'"{field}" has {groups:,} different values, more than the limit of {_MOST_GROUPS:,}'
    return None


def _value_in(task: Task, field: str) -> object:
    """A dot leads into an object, as in metadata.topic."""
    if field in task:
        return task[field]
    outer, _, inner = field.partition(".")
    return _value_in(task[outer], inner) if isinstance(task.get(outer), dict) else None
