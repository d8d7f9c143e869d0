"""A workflow's card as a task, so that an agent or a judge written for evaluations can be any stage."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from dispatch import Card
from workers.pipelines.agents.templates import fields_used
from workers.pipelines.outputs import as_run_record

PROMPT_FIELDS = ("prompt", "question", "instruction", "input")
# The field that holds, as text, what a card was handed and its role's template does not mention.
LEFT_OUT = "_left_out"
# What `revise` hands to every try but the first.
_REVISION_INPUTS = ("feedback", "previous")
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


def agent_task(card: Card, folders: Mapping[str, str], template: str = "") -> dict[str, Any]:
    """`task_of`, with a `prompt` that tells a model all that the card was handed.

    `template` is that of a built-in agent's first message. What it does not mention is to follow it.
    """
    task, (row, inputs) = task_of(card), _row_and_inputs(card, ())
    params = {name: value for name, value in card.params.items() if name not in _NOT_FIELDS}
    question = question_of(row) or question_of(params)
    given = {name: value for name, value in params.items() if value is not question} | inputs
    if "revises" in card.stage and isinstance(previous := given.get("previous"), dict):
        # A model needs its earlier answer, and not the record of the run around it.
        given["previous"] = previous | {"output": as_run_record(previous["output"])["output"]}
        if template and "previous" not in row:
            task["previous"] = given["previous"]
    if folders:
        task["folders"] = dict(folders)
    is_composed = bool(given or folders or (card.instruction and card.instruction != question))
    if is_composed:
        data = given if question_of(row) or row.keys() <= {"id"} else {"task": row} | given
        task["prompt"] = _briefing(card, [card.instruction, question], folders, data)
    if not template:
        return task
    used = fields_used(template, dict.fromkeys(_REVISION_INPUTS) | task)
    task = dict.fromkeys(used) | task
    if is_composed and "prompt" not in used:
        # A row's field hides an input of the same name.
        shown = used - row.keys()
        texts = [text for text in (card.instruction, question_of(params)) if text not in map(task.get, used)]
        data = {name: value for name, value in given.items() if name not in shown}
        task[LEFT_OUT] = _briefing(card, texts, {} if "folders" in shown else folders, data)
    return task


def _briefing(card: Card, texts: list[str], folders: Mapping[str, str], data: Mapping[str, Any]) -> str:
    parts = list(dict.fromkeys(texts))
    for name, path in folders.items():
        parts.append(f"The folder {json.dumps(name)} is at {path}. Make any edits in place.")
    if "feedback" in data and "revises" in card.stage:
        parts.append("This is a revision: `feedback` below says what to change in the previous try.")
    if data:
        parts.append(f"Material for the task:\n{json.dumps(data, ensure_ascii=False, indent=1)}")
    return "\n\n".join(filter(None, parts))


def _row_and_inputs(card: Card, without: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    given = {name: value for name, value in card.inputs.items() if name not in without}
    if isinstance(card.item, dict):
        return card.item, given
    if card.item is not None:
        given["item"] = card.item
    return (given.pop("task") if isinstance(given.get("task"), dict) else {}), given


def _plain_name(name: str) -> str:
    return name.casefold().replace(" ", "").replace("_", "")
