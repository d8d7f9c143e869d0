"""The JSON API of registered workflows and their schedules. Nothing here takes code or a path."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Header, Response
from pydantic import BaseModel, ConfigDict, Field

from dispatch.model.errors import BadInput
from dispatch.model.views.registry import ScheduleView, Tick, WorkflowView
from dispatch.model.views.runs import RunSummary
from dispatch.web.access import TheCaller, needs
from dispatch.web.parameters import Limit, TheBoard
from dispatch.web.responses import AsciiJson

router = APIRouter()


class StartRequest(BaseModel):
    # A misspelt `key` must not start a second run.
    model_config = ConfigDict(extra="forbid")

    workflow: str = Field(description="The name of a registered workflow.")
    parameters: dict[str, Any] | None = Field(
        None, description="A `file` is an object of `name`, `content` and perhaps `encoding`."
    )
    key: str | None = Field(None, description="The same request with this key again returns the same run.")


@dataclass(kw_only=True)
class StartedRun(RunSummary):
    warnings: list[str]


@router.post("/runs", response_model=StartedRun)
@needs("submit")
def start_run(
    board: TheBoard,
    caller: TheCaller,
    asked: StartRequest,
    idempotency_key: Annotated[str | None, Header(description="In place of `key`.")] = None,
) -> Response:
    """Start a run of a registered workflow."""
    key = idempotency_key if asked.key is None else asked.key
    if idempotency_key not in (None, key):
        raise BadInput("`key` and the Idempotency-Key header differ. Send only one.")
    run = board.workflows.start(asked.workflow, parameters=asked.parameters, key=key, by=caller)
    return AsciiJson(StartedRun(**dict(run.summary()), warnings=run.warnings))


@router.get("/workflows", response_model=list[WorkflowView])
def list_workflows(board: TheBoard) -> Response:
    """The latest version of each registered workflow, with its parameters."""
    return AsciiJson(board.workflows.all())


@router.get("/workflows/{name}", response_model=WorkflowView)
def get_workflow(board: TheBoard, name: str) -> Response:
    """One registered workflow."""
    return AsciiJson(board.workflows.get(name))


@router.get("/schedules", response_model=list[ScheduleView])
def list_schedules(board: TheBoard) -> Response:
    """The schedules, with the last and the next tick of each."""
    return AsciiJson(board.schedules.all())


@router.get("/schedules/{name}/ticks", response_model=list[Tick])
def list_ticks(board: TheBoard, name: str, limit: Limit = 20) -> Response:
    """What became of a schedule's latest ticks, newest first."""
    return AsciiJson(board.schedules.ticks(name, limit=limit))


@router.post("/schedules/{name}/pause", response_model=ScheduleView)
@needs("operate")
def pause_schedule(board: TheBoard, name: str) -> Response:
    """Start no more runs until it is resumed."""
    return AsciiJson(board.schedules.pause(name))


@router.post("/schedules/{name}/resume", response_model=ScheduleView)
@needs("operate")
def resume_schedule(board: TheBoard, caller: TheCaller, name: str) -> Response:
    """Go on from the next tick."""
    return AsciiJson(board.schedules.resume(name, by=caller))
