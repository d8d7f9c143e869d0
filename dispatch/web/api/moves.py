"""The JSON API's moves. The pages' buttons call these too."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from dispatch.board.run import Run
from dispatch.model.errors import BadInput
from dispatch.model.views.runs import CancelReport
from dispatch.model.wording.money import format_budget
from dispatch.model.wording.plurals import counted
from dispatch.web.access import TheCaller, needs
from dispatch.web.api.reads import Queue, get_queue
from dispatch.web.parameters import LARGEST_ID, RunName, TheBoard, TheRun
from dispatch.web.wording import worded_for

router = APIRouter()

Stage = Annotated[str, Field(description="A card's path.")]
Remark = Annotated[str, Field(max_length=100_000)]
_BY_IS_UNUSED = "`by` is not recorded: a move is recorded under the name of its token."
Person = Annotated[str | None, Field(max_length=200, description=_BY_IS_UNUSED)]
QuestionId = Annotated[
    int | None,
    Field(ge=0, le=LARGEST_ID, description="The card's `question_id`. Refused if anyone has answered since."),
]


class _Move(BaseModel):
    # A misspelt `stage` must not cancel the whole run.
    model_config = ConfigDict(extra="forbid")


class _Answer(_Move):
    stage: Stage
    note: Remark = ""
    subject: str | None = Field(
        None, description="The card's `subject`. Refused if it now asks about another."
    )
    question_id: QuestionId = None
    by: Person = None


class Approval(_Answer):
    choice: int | None = Field(None, strict=True, description="For a gate with `choose`: the entry, from 0.")


class Rejection(_Answer):
    needs_changes: bool = False


class EvidenceFile(_Move):
    name: str = Field(max_length=255, description="Its ending tells YAML from JSON.")
    content: Base64Bytes


class Completion(_Move):
    stage: Stage
    evidence: dict[str, Any] | None = None
    file: EvidenceFile | None = None
    note: Remark = ""
    question_id: QuestionId = None
    by: Person = None


class RetryRequest(_Move):
    stage: Stage | None = None
    refresh: bool = False
    errors: bool = False
    budget_usd: float | None = None
    question_id: QuestionId = None


class RerunRequest(_Move):
    stage: Annotated[str, Field(description="The stage to start from.")]
    parameters: dict[str, Any] = {}
    budget_usd: float | None = None


class Cancellation(_Move):
    stage: Stage | None = None
    reason: Remark = ""
    by: Person = None


class MoreSlots(_Move):
    slots: int = Field(ge=1)


class Done(BaseModel):
    run_id: str
    message: str
    warnings: list[str]


class Cancelled(Done):
    cancel: CancelReport


class Scaled(BaseModel):
    queue: str
    slots: int
    message: str


def _run_to_answer(board: TheBoard, run_id: RunName) -> Run:
    return board.run_to_answer(run_id)


async def _raw_body(request: Request) -> bytes:
    return await request.body()


WaitingRun = Annotated[Run, Depends(_run_to_answer)]


@router.post("/runs/{run_id}/approve")
@needs("decide")
def approve(request: Request, run: WaitingRun, move: Approval, caller: TheCaller) -> Done:
    """Let a gate pass, or pick one of its choices."""
    run.approve(**move.model_dump(exclude={"by"}), by=caller)
    what = "Approved" if move.choice is None else f"Chose {move.choice} at"
    return _done(request, run, f"{what} {_named(run, move.stage)}.", move.by)


@router.post("/runs/{run_id}/reject")
@needs("decide")
def reject(request: Request, run: WaitingRun, move: Rejection, caller: TheCaller) -> Done:
    """Fail a gate or, with `needs_changes`, send the work back with the note."""
    run.reject(**move.model_dump(exclude={"by"}), by=caller)
    what = "Asked for changes at" if move.needs_changes else "Rejected"
    return _done(request, run, f"{what} {_named(run, move.stage)}.", move.by)


@router.post("/runs/{run_id}/complete")
@needs("decide")
def complete(request: Request, run: WaitingRun, move: Completion, caller: TheCaller) -> Done:
    """Hand a waiting card its evidence, as a document or as a file."""
    hand_in = partial(run.complete, move.stage, note=move.note, by=caller, question_id=move.question_id)
    if move.evidence is not None and move.file is None:
        hand_in(move.evidence)
    elif move.file is not None and move.evidence is None:
        with _as_file(move.file.name, move.file.content) as file:
            hand_in(file)
    else:
        raise BadInput("give either `evidence` or `file`")
    return _done(request, run, f"Evidence for {_named(run, move.stage)} accepted.", move.by)


@router.post(
    "/runs/{run_id}/evidence",
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": {}}}},
)
@needs("decide")
def upload_evidence(
    request: Request,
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
    with _as_file(name, content) as file:
        run.complete(stage, file, by=caller)
    return _done(request, run, f"Evidence for {_named(run, stage)} accepted.", by)


@router.post("/runs/{run_id}/retry")
@needs("operate")
def retry(request: Request, run: TheRun, caller: TheCaller, move: RetryRequest | None = None) -> Done:
    """Redo what did not complete in a run, or at and below one card. `budget_usd` sets a new budget."""
    move = move or RetryRequest()
    reopened = run.retry(**dict(move), by=caller)
    sentences = [f"Reopened {counted(reopened, 'card')} of {_named(run)}."]
    if move.budget_usd is not None:
        sentences.append(f"Its budget is now {format_budget(move.budget_usd)}.")
    sentences += [f"Applied {edit}." for edit in run.applied_edits]
    return _done(request, run, " ".join(sentences))


@router.post("/runs/{run_id}/rerun")
@needs("operate")
def rerun(request: Request, run: TheRun, caller: TheCaller, move: RerunRequest) -> Done:
    """Start a run with today's files that takes over what does not depend on the stage. The reply names the new run."""
    new = run.rerun(move.stage, parameters=move.parameters, budget_usd=move.budget_usd, by=caller)
    return _done(request, new, f"Started {new.id}.")


@router.post("/runs/{run_id}/cancel")
@needs("operate")
def cancel(request: Request, run: TheRun, caller: TheCaller, move: Cancellation | None = None) -> Cancelled:
    """Cancel a run, or one card and all below it. The reply says what was stopped and what was kept."""
    move = move or Cancellation()
    view = run.cancel(move.stage, reason=move.reason, by=caller)
    name = _named(run, move.stage)
    what = f"{name} had already ended." if view.cancel.changed_nothing else f"Cancelled {name}."
    return Cancelled(**dict(_done(request, run, f"{what} {view.cancel}", move.by)), cancel=view.cancel)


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


@router.post("/queues/{name}/slots")
@needs("operate")
def add_slots(board: TheBoard, name: str, move: MoreSlots) -> Scaled:
    """Give a queue more slots of its own, if the board's machine runs the fleet."""
    slots = board.add_slots(name, move.slots)
    message = f'Queue "{name}" now gets {counted(slots, "slot")} on this machine, until `dispatch down`.'
    return Scaled(queue=name, slots=slots, message=message)


@contextmanager
def _as_file(name: str, content: bytes) -> Iterator[Path]:
    """So that evidence is read exactly as `dispatch complete` would read it."""
    is_yaml = PurePosixPath(name).suffix.lower() in (".yaml", ".yml")
    with tempfile.TemporaryDirectory(prefix="dispatch-evidence-") as folder:
        file = Path(folder, "evidence.yaml" if is_yaml else "evidence.json")
        file.write_bytes(content)
        try:
            yield file
        except BadInput as error:
            # The client knows the file by its own name, and not by the temporary one.
            problems = [replace(each, file=name) if each.file else each for each in error.problems]
            raise type(error)(*problems) from None


def _named(run: Run, stage: str | None = None) -> str:
    name = f"{run.summary().workflow_id} ({run.id})"
    return f"{stage} of {name}" if stage else name


def _done(request: Request, run: Run, message: str, by: str | None = None) -> Done:
    warnings = [worded_for(request, warning) for warning in run.warnings]
    if by:
        warnings.append(_BY_IS_UNUSED)
    return Done(run_id=run.id, message=message, warnings=warnings)
