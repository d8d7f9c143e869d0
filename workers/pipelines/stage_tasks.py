"""A workflow's card as a task, so that an agent or a judge written for evaluations can be any stage."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from dispatch import Card

PROMPT_FIELDS = ("prompt", "question", "instruction", "input")
_NOT_FIELDS = ("instruction", "evidence_contract", "agent_params", "on_fail", "pass_score")


def field_of(row: Mapping[str, Any], name: str) -> Any:
    """The field of that name, also as a spreadsheet would head it: `Task ID` for `task_id`. None if absent."""
    if name in row:
        return row[name]
    wanted = _plain_name(name)
    return next((value for key, value in row.items() if _plain_name(key) == wanted), None)


def question_of(row: Mapping[str, Any]) -> str:
    """The first of PROMPT_FIELDS that holds text, or ""."""
    values = (field_of(row, name) for name in PROMPT_FIELDS)
    return next((value for value in values if isinstance(value, str) and value), "")


def task_of(card: Card, *, without: Collection[str] = ()) -> dict[str, Any]:
    """The card's row, over its inputs, params and instruction. A trial's card has only the row."""
    row, given = _row_and_inputs(card, without)
    params = {name: value for name, value in card.params.items() if name not in _NOT_FIELDS}
    instruction = {"instruction": card.instruction} if card.instruction else {}
    more = {"id": card.path} | instruction | params | given
    return row | {name: value for name, value in more.items() if name not in row}


def agent_task(card: Card, folders: Mapping[str, str]) -> dict[str, Any]:
    """`task_of`, with a `prompt` that tells a model all that the card was handed."""
    task, (row, given) = task_of(card), _row_and_inputs(card, ())
    question = question_of(row)
    if folders:
        task["folders"] = dict(folders)
    if not (given or folders) and (question or not card.instruction):
        return task
    data = given if question or row.keys() <= {"id"} else {"task": row} | given
    parts = [
        *dict.fromkeys([card.instruction, question]),
        *(
            f"The folder {json.dumps(name)} is at {path}. Make any edits in place."
            for name, path in folders.items()
        ),
        "This is a revision: `feedback` below says what to change in `previous`."
        if "feedback" in given
        else "",
        f"Material for the task:\n{json.dumps(data, ensure_ascii=False, indent=1)}" if data else "",
    ]
    return task | {"prompt": "\n\n".join(filter(None, parts))}


def _row_and_inputs(card: Card, without: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    given = {name: value for name, value in card.inputs.items() if name not in without}
    if isinstance(card.item, dict):
        return card.item, given
    if card.item is not None:
        given["item"] = card.item
    return (given.pop("task") if isinstance(given.get("task"), dict) else {}), given


def _plain_name(name: str) -> str:
    return name.casefold().replace(" ", "").replace("_", "")
