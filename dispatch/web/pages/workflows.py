"""The pages of registered workflows: their list, and for each a form made from its parameters, and its schedules."""

import secrets
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from dispatch.model.contract.card import digest
from dispatch.model.errors import BadInput
from dispatch.model.values import CommandLineText, parameter_place
from dispatch.web.access import TheCaller, needs
from dispatch.web.parameters import TheBoard
from dispatch.web.responses import AsciiJson
from dispatch.web.templating import page

router = APIRouter(prefix="/workflows")

_TICKS_SHOWN = 10


class FilledForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # Each copy of the page has its own.
    form_id: str = Field(max_length=100)
    # Text as it was typed, or a file. A control that was left empty is not here.
    controls: dict[str, str | dict[str, str]]


@router.get("")
def workflows(request: Request, board: TheBoard) -> Response:
    return page(
        request,
        "workflows.html",
        revision=board.statistics.revision(),
        workflows=board.workflows.all(),
        schedules=board.schedules.all(),
    )


@router.get("/{name}")
def workflow(request: Request, board: TheBoard, name: str) -> Response:
    revision = board.statistics.revision()
    found = board.workflows.get(name)
    schedules = [each for each in board.schedules.all() if each.workflow == name]
    return page(
        request,
        "workflow.html",
        revision=revision,
        workflow=found,
        form_id=secrets.token_hex(16),
        schedules=schedules,
        # One more, so that the page can say that there are more.
        ticks={each.name: board.schedules.ticks(each.name, limit=_TICKS_SHOWN + 1) for each in schedules},
        ticks_shown=_TICKS_SHOWN,
    )


@router.post("/{name}")
@needs("submit")
def start_from_form(board: TheBoard, caller: TheCaller, name: str, form: FilledForm) -> Response:
    parameters: dict[str, Any] = {
        control: CommandLineText(value) if isinstance(value, str) else value
        for control, value in form.controls.items()
    }
    # The same form sent twice is one run. Sent again with other values, it is another.
    key = f"form {digest([form.form_id, name, form.controls])}"
    try:
        run = board.workflows.start(name, parameters=parameters, key=key, by=caller)
    except BadInput as error:
        labels = {
            parameter_place(each.name): f"“{each.name}”" for each in board.workflows.get(name).parameters
        }
        raise BadInput(
            *(replace(each, place=labels.get(each.place, each.place)) for each in error.problems)
        ) from None
    return AsciiJson({"run_id": run.id, "warnings": run.warnings})
