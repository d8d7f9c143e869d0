"""The JSON API's reads. Each is one call of the Python API, with the fields that commands print."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from dispatch.board.reads.run_statistics import Attempt
from dispatch.model.states import RunStatus, State
from dispatch.model.views.cards import Answer, CardDetail, CardView, Event, LogChunk
from dispatch.model.views.costs import CostReport
from dispatch.model.views.fleet import Holdup, LimitView, NodeView, QueueView
from dispatch.model.views.runs import RunSummary, RunView
from dispatch.web.parameters import (
    LARGEST_ID,
    Cursor,
    Limit,
    Moment,
    OptionalLimit,
    RunCursor,
    TheBoard,
    TheRun,
    When,
    Words,
)
from dispatch.web.responses import AsciiJson, download_headers

router = APIRouter()


class ErrorBody(BaseModel):
    code: str
    message: str
    problems: list[str]


class ErrorAnswer(BaseModel):
    error: ErrorBody


# These two only describe the API. `Guard` checks the token.
BEARER = Depends(HTTPBearer(auto_error=False))
ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorAnswer}, 503: {"model": ErrorAnswer}}
_DOWNLOAD: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


@dataclass(kw_only=True)
class Queue(QueueView):
    backlog: int = Field(description="`depth` plus `running`: what an autoscaler should size the queue for.")


@router.get("/runs", response_model=list[RunSummary])
def list_runs(
    board: TheBoard,
    status: RunStatus | None = None,
    workflow: str | None = None,
    search: Words = "",
    since: When = None,
    until: When = None,
    before: Moment = None,
    limit: Limit = 50,
) -> Response:
    """Runs, newest first."""
    return AsciiJson(
        board.runs(
            status=status,
            workflow=workflow,
            search=search,
            since=since,
            until=until,
            before=before,
            limit=limit,
        )
    )


@router.get("/costs", response_model=CostReport)
def get_costs(
    board: TheBoard,
    run: str | None = None,
    workflow: str | None = None,
    since: When = None,
    until: When = None,
) -> Response:
    """Spend by run, role and model, as `dispatch costs --json` prints it."""
    return AsciiJson(board.costs(run, workflow=workflow, since=since, until=until))


@router.get("/runs/{run_id}", response_model=RunView)
def get_run(run: TheRun) -> Response:
    """A run and its stages, as `dispatch poll --json` prints them."""
    return AsciiJson(run.poll())


@router.get("/runs/{run_id}/cards", response_model=list[CardView])
def list_cards(
    run: TheRun,
    parent: str | None = None,
    state: State | None = None,
    role: Words = "",
    search: Words = "",
    after: Cursor = 0,
    limit: Limit = 100,
) -> Response:
    """Cards at any depth, or one card's children, oldest first. Large outputs are left out.

    `search` looks in the path, the item, the summary and the error.
    """
    return AsciiJson(
        run.cards(
            parent=parent,
            state=state,
            role=role or None,
            search=search,
            in_content=True,
            after=after,
            limit=limit,
            whole=False,
        )
    )


@router.get("/runs/{run_id}/cards/{stage:path}", response_model=CardDetail)
def get_card(run: TheRun, stage: str) -> Response:
    """One card in full, by its path."""
    return AsciiJson(run.card(stage))


@router.get("/runs/{run_id}/answer", response_model=Answer | None)
def get_answer(run: TheRun, stage: str, question_id: Annotated[int, Query(ge=0, le=LARGEST_ID)]) -> Response:
    """Who decided what, for a card's `question_id`. Null while that question is open."""
    return AsciiJson(run.answer(stage, question_id))


@router.get("/runs/{run_id}/attempts", response_model=list[Attempt])
def list_attempts(run: TheRun, stage: str) -> Response:
    """A card's attempts, each with its error and people's moves."""
    return AsciiJson(run.statistics.attempts([run.card(stage, whole=False)])[stage])


@router.get("/runs/{run_id}/events", response_model=list[Event])
def list_events(run: TheRun, stage: str | None = None, after: Cursor = 0, limit: Limit = 100) -> Response:
    """Every move of a run or a card, in order."""
    return AsciiJson(run.events(stage, after=after, limit=limit))


@router.get("/runs/{run_id}/logs", response_model=list[LogChunk])
def list_logs(run: TheRun, stage: str | None = None, after: Cursor = 0, limit: Limit = 100) -> Response:
    """The log of a run or a card, in chunks."""
    return AsciiJson(run.logs(stage, after=after, limit=limit))


@router.get("/runs/{run_id}/log", response_class=Response, responses=_DOWNLOAD)
def download_log(run: TheRun, stage: str | None = None) -> Response:
    """The whole log of a run or a card, as a file."""

    def texts(page: list[LogChunk]) -> Iterator[bytes]:
        while page:
            for chunk in page:
                lines = chunk.text.removesuffix("\n").split("\n")
                text = chunk.text if stage else "".join(f"[{chunk.stage}] {line}\n" for line in lines)
                yield text.encode(errors="replace")
            page = run.logs(stage, after=page[-1].id)

    # The first page is read here, while an unknown card can still be answered with an error.
    return StreamingResponse(texts(run.logs(stage)), headers=download_headers(f"{stage or run.id}.log"))


@router.get("/runs/{run_id}/artifacts", response_model=list[str])
def list_artifacts(run: TheRun, stage: str) -> Response:
    """The names of a card's artifacts, with each file of a folder as FOLDER/FILE."""
    return AsciiJson(run.artifact_names(stage, own=True))


@router.get("/runs/{run_id}/artifact", response_class=Response, responses=_DOWNLOAD)
def download_artifact(run: TheRun, stage: str, name: str) -> Response:
    """An artifact, as a file."""
    # With the length, a client notices a download that was cut short.
    length = {"Content-Length": str(run.artifact_size(stage, name, own=True))}
    return StreamingResponse(
        run.stream_artifact(stage, name, own=True), headers=download_headers(name) | length
    )


@router.get("/inbox", response_model=dict[str, list[CardView]])
def get_inbox(
    board: TheBoard, after: RunCursor = None, limit: OptionalLimit = None, limit_per_run: Limit = 100
) -> Response:
    """The first cards of each run that wait for a person, by run id, oldest run first. `limit` counts runs."""
    return AsciiJson(board.inbox(after=after, limit=limit, limit_per_run=limit_per_run))


@router.get("/queues")
def list_queues(board: TheBoard) -> list[Queue]:
    """The queues that have work, a node of their own or a pause."""
    return list(map(_with_backlog, board.queues()))


@router.get("/queues/{name}")
def get_queue(board: TheBoard, name: str) -> Queue:
    """One queue. A queue that has never been used has zeros."""
    return _with_backlog(board.queue(name))


@router.get("/holdups", response_model=list[Holdup])
def list_holdups(board: TheBoard) -> Response:
    """Why each queue is backed up."""
    return AsciiJson(board.holdups())


@router.get("/nodes", response_model=list[NodeView])
def list_nodes(board: TheBoard) -> Response:
    """The nodes that are alive."""
    return AsciiJson(board.nodes())


@router.get("/limits", response_model=list[LimitView])
def list_limits(board: TheBoard) -> Response:
    """The limits that hold for cards which are ready or running."""
    return AsciiJson(board.limits())


def _with_backlog(queue: QueueView) -> Queue:
    return Queue(**dict(queue), backlog=queue.depth + queue.running)
