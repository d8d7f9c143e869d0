"""`data.filter`: an expression over a task's fields, in the language of a workflow's `when`."""

from collections.abc import Mapping
from typing import Any

from dispatch import BadInput, Condition, unknown_name

# The whole row, for fields whose names are no identifiers: task["Question Type"].
_WHOLE_ROW = "task"


def matching_ids(expression: str, tasks: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Raises BadInput for an unknown field, for a task that the expression fails on, and if no task matches."""
    condition = Condition(expression)
    fields = dict.fromkeys(name for task in tasks.values() for name in task)
    for name in condition.names:
        if name not in fields and name != _WHOLE_ROW:
            raise BadInput(f"{unknown_name('field', name, fields)} Text goes in quotes.")
    matching = set()
    for task_id, task in tasks.items():
        try:
            if condition.holds(task if _WHOLE_ROW in fields else {**task, _WHOLE_ROW: task}):
                matching.add(task_id)
        except BadInput as error:
            digits = [
                name for name in condition.names if isinstance(task.get(name), str) and task[name].isdigit()
            ]
            advice = (
                f" ({digits[0]} is text there. For its number, write {digits[0]} | int.)" if digits else ""
            )
            raise BadInput(f'fails on the task "{task_id}": {error}{advice}') from None
    if not matching:
        raise BadInput(f"matches none of the {len(tasks):,} tasks")
    return matching
