"""A workflow's card as a task, so that an agent or a judge written for evaluations can be any stage."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from dispatch import BadInput, Card
from workers.base.answers import REVISION_INPUTS
from workers.pipelines.outputs import as_run_record
from workers.pipelines.templates import fields_used

PROMPT_FIELDS = ("prompt", "question", "instruction", "input")
# The field that holds, as text, what a card was handed and its role's template does not mention.
LEFT_OUT = "_left_out"
# The param or the input that is laid over the agent's own params.
AGENT_PARAMS = "agent_params"
# A card's params that are meant for its worker, and are no fields of the task.
_NOT_FIELDS = ("instruction", "evidence_contract", AGENT_PARAMS, "on_fail", "pass_score")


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
    defaults = {"id": card.path}
    if card.instruction:
        defaults["instruction"] = card.instruction
    defaults |= _task_params(card) | given
    return row | {name: value for name, value in defaults.items() if name not in row}


def agent_task(card: Card, folders: Mapping[str, str], template: str = "") -> dict[str, Any]:
    """`task_of`, with a `prompt` that tells a model all that the card was handed.

    `template` is that of a built-in agent's first message. What it does not mention is put in the field LEFT_OUT.
    """
    task = task_of(card)
    row, inputs = _row_and_inputs(card, ())
    params = _task_params(card)
    question = question_of(row) or question_of(params)
    # What the card was handed besides its question.
    material = {name: value for name, value in params.items() if value is not question} | inputs

    previous = material.get("previous")
    if "revises" in card.stage and isinstance(previous, dict):
        # A model needs its earlier answer, and not the record of the run around it.
        material["previous"] = previous | {"output": as_run_record(previous["output"])["output"]}
        if template and "previous" not in row:
            task["previous"] = material["previous"]
    if folders:
        task["folders"] = dict(folders)

    has_more_than_question = bool(material or folders) or card.instruction not in ("", question)
    if has_more_than_question:
        # A row that has no question is itself material for the instruction.
        shows_row = not question_of(row) and bool(row.keys() - {"id"})
        shown = {"task": row} | material if shows_row else material
        task["prompt"] = _briefing(card, [card.instruction, question], folders, shown)
    if not template:
        return task

    # A template may name the inputs of a revision, which are empty on the first try.
    used = fields_used(template, dict.fromkeys(REVISION_INPUTS) | task)
    task = dict.fromkeys(used) | task
    if has_more_than_question and "prompt" not in used:
        used_values = [task[name] for name in used]
        texts = [text for text in (card.instruction, question_of(params)) if text not in used_values]
        # Where the row has a field of an input's name, the template shows the row's, and the input is left out.
        in_template = used - row.keys()
        left_out = {name: value for name, value in material.items() if name not in in_template}
        task[LEFT_OUT] = _briefing(card, texts, {} if "folders" in in_template else folders, left_out)
    return task


def param_changes(card: Card) -> dict[str, Any]:
    """What the card lays over the agent's params: its input, as a refinement hands it on, and then its param."""
    changes: dict[str, Any] = {}
    for given in (card.inputs.get(AGENT_PARAMS), card.params.get(AGENT_PARAMS)):
        if not isinstance(given, dict | None):
            raise BadInput(f"{AGENT_PARAMS} should be an object, such as a refinement's STAGE.output.params")
        changes |= given or {}
    return changes


def _task_params(card: Card) -> dict[str, Any]:
    return {name: value for name, value in card.params.items() if name not in _NOT_FIELDS}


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
    """The row is the card's `for_each` item or its input `task`, if that is an object."""
    inputs = {name: value for name, value in card.inputs.items() if name not in (*without, AGENT_PARAMS)}
    if isinstance(card.item, dict):
        return card.item, inputs
    if card.item is not None:
        inputs["item"] = card.item
    row = inputs.pop("task") if isinstance(inputs.get("task"), dict) else {}
    return row, inputs


def _plain_name(name: str) -> str:
    return name.casefold().replace(" ", "").replace("_", "")
