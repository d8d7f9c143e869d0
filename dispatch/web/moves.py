"""The JSON API's moves. The pages' buttons call these too."""

import tempfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from dispatch.board.run import Run
from dispatch.model.errors import BadInput
from dispatch.rendering.formats import count
from dispatch.web.access import TheCaller, needs
from dispatch.web.api import Queue, get_queue
from dispatch.web.parameters import RunName, TheBoard, TheRun

router = APIRouter()

Stage = Annotated[str, Field(description="A card's path.")]
Remark = Annotated[str, Field(max_length=100_000)]
_BY_IS_UNUSED = "`by` is not recorded: a move is recorded under the name of its token."
Person = Annotated[str | None, Field(max_length=200, description=_BY_IS_UNUSED)]


class _Move(BaseModel):
    # A misspelt `stage` must not cancel the whole run.
    model_config = ConfigDict(extra="forbid")


class _Answer(_Move):
    stage: Stage
    note: Remark = ""
    subject: str | None = Field(
        None, description="The card's `subject`. Refused if it now asks about another."
    )
    by: Person = None


class Approval(_Answer):
    choice: int | None = Field(None, strict=True, description="For a gate with `choose`: the entry, from 0.")


class Rejection(_Answer):
    needs_changes: bool = False


class Completion(_Move):
    stage: Stage
    evidence: dict[str, Any]
    by: Person = None


class RetryRequest(_Move):
    stage: Stage | None = None
    refresh: bool = False
    errors: bool = False
    budget_usd: float | None = None


class RerunRequest(_Move):
    stage: Annotated[str, Field(description="The stage to start from.")]
    parameters: dict[str, Any] = {}
    budget_usd: float | None = None


class Cancellation(_Move):
    stage: Stage | None = None
    reason: Remark = ""
    by: Person = None


class Done(BaseModel):
    run_id: str
    message: str
    warnings: list[str]


def _run_to_answer(board: TheBoard, run_id: RunName) -> Run:
    return board.run_to_answer(run_id)


async def _raw_body(request: Request) -> bytes:
    return await request.body()


WaitingRun = Annotated[Run, Depends(_run_to_answer)]


@router.post("/runs/{run_id}/approve")
@needs("decide")
def approve(run: WaitingRun, move: Approval, caller: TheCaller) -> Done:
    """Let a gate pass, or pick one of its choices."""
    run.approve(**dict(move) | {"by": caller.name})
    return _done(
        run,
        f"Approved {move.stage}." if move.choice is None else f"Chose {move.choice} at {move.stage}.",
        move.by,
    )


@router.post("/runs/{run_id}/reject")
@needs("decide")
def reject(run: WaitingRun, move: Rejection, caller: TheCaller) -> Done:
    """Fail a gate or, with `needs_changes`, send the work back with the note."""
    run.reject(**dict(move) | {"by": caller.name})
    return _done(
        run,
        f"Asked for changes at {move.stage}." if move.needs_changes else f"Rejected {move.stage}.",
        move.by,
    )


@router.post("/runs/{run_id}/complete")
@needs("decide")
def complete(run: WaitingRun, move: Completion, caller: TheCaller) -> Done:
    """Hand a waiting card its evidence."""
    run.complete(**dict(move) | {"by": caller.name})
    return _done(run, f"Evidence for {move.stage} accepted.", move.by)


@router.post(
    "/runs/{run_id}/evidence",
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": {}}}},
)
@needs("decide")
def upload_evidence(
    run: WaitingRun,
    caller: TheCaller,
    stage: str,
    content: Annotated[bytes, Depends(_raw_body)],
    name: Annotated[
        str, Query(max_length=255, description="Its ending tells YAML from JSON.")
    ] = "evidence.json",
    by: Annotated[str | None, Query(max_length=200)] = None,
) -> Done:
    """Like `complete`, with an evidence file as the request's body."""
    is_yaml = PurePosixPath(name).suffix.lower() in (".yaml", ".yml")
    # Through a file, so that it is read exactly as `dispatch complete` would read it.
    with tempfile.TemporaryDirectory(prefix="dispatch-evidence-") as folder:
        file = Path(folder, "evidence.yaml" if is_yaml else "evidence.json")
        file.write_bytes(content)
        try:
            run.complete(stage, file, by=caller.name)
        except BadInput as error:
            # The client knows the file by its own name, and not by the temporary one.
            problems = [replace(each, file=name) if each.file else each for each in error.problems]
            raise type(error)(*problems) from None
    return _done(run, f"Evidence for {stage} accepted.", by)


@router.post("/runs/{run_id}/retry")
@needs("operate")
def retry(run: TheRun, move: RetryRequest | None = None) -> Done:
    """Redo what did not complete in a run, or at and below one card. `budget_usd` sets a new budget."""
    reopened = run.retry(**dict(move or RetryRequest()))
    applied = "".join(f" Applied {edit}." for edit in run.applied_edits)
    return _done(run, f"Reopened {count(reopened, 'card')}.{applied}")


@router.post("/runs/{run_id}/rerun")
@needs("operate")
def rerun(run: TheRun, move: RerunRequest) -> Done:
    """Start a run with today's files that takes over what does not depend on the stage. The reply names the new run."""
    new = run.rerun(move.stage, parameters=move.parameters, budget_usd=move.budget_usd)
    return _done(new, f"Started {new.id}.")


@router.post("/runs/{run_id}/cancel")
@needs("operate")
def cancel(run: TheRun, caller: TheCaller, move: Cancellation | None = None) -> Done:
    """Cancel a run, or one card and all below it."""
    move = move or Cancellation()
    status = run.cancel(**dict(move) | {"by": caller.name}).status
    return _done(run, f"Cancelled {move.stage}." if move.stage else f"The run is {status}.", move.by)


@router.post("/queues/{name}/pause")
@needs("operate")
def pause(board: TheBoard, name: str) -> Queue:
    """Start no more cards on a queue. Running cards, polls and stops go on."""
    board.pause(name)
    return get_queue(board, name)


@router.post("/queues/{name}/resume")
@needs("operate")
def resume(board: TheBoard, name: str) -> Queue:
    """Let a paused queue start cards again."""
    board.resume(name)
    return get_queue(board, name)


def _done(run: Run, message: str, by: str | None = None) -> Done:
    warnings = [*run.warnings, _BY_IS_UNUSED] if by else run.warnings
    return Done(run_id=run.id, message=message, warnings=warnings)
