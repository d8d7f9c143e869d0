"""The pages about the whole store: runs, the inbox, the fleet and the API's reference."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from dispatch.model.states import NEEDS_PERSON, RunStatus
from dispatch.model.views.runs import RunSummary
from dispatch.web.access import TheCaller
from dispatch.web.pages.questions import Question
from dispatch.web.parameters import Moment, RunCursor, TheBoard, Words
from dispatch.web.templating import page

router = APIRouter()

_RUNS_PER_PAGE = 50
_INBOX_PER_RUN = 10
_INBOX_RUNS_PER_PAGE = 30
_INBOX_CHARACTERS_PER_QUESTION = 200_000


@dataclass(frozen=True)
class _InboxGroup:
    run: RunSummary
    questions: list[Question]
    # How many more of the run's questions there are.
    more: int


@router.get("/")
def runs(
    request: Request,
    board: TheBoard,
    status: RunStatus | Literal[""] = "",
    search: Words = "",
    before: Moment = None,
) -> Response:
    revision = board.statistics.revision()
    found = board.runs(status=status or None, search=search.strip(), before=before, limit=_RUNS_PER_PAGE + 1)
    return page(
        request,
        "runs.html",
        revision=revision,
        runs=found[:_RUNS_PER_PAGE],
        has_more=len(found) > _RUNS_PER_PAGE,
        statuses=get_args(RunStatus),
        status=status,
        search=search,
        before=before,
    )


@router.get("/runs")
def redirect_to_runs() -> Response:
    return RedirectResponse("/")


@router.get("/inbox")
def inbox(request: Request, board: TheBoard, caller: TheCaller, after: RunCursor = None) -> Response:
    revision = board.statistics.revision()
    run_ids = list(board.inbox(after=after, limit=_INBOX_RUNS_PER_PAGE + 1, limit_per_run=0))
    groups = []
    for run_id in run_ids[:_INBOX_RUNS_PER_PAGE]:
        run = board.run(run_id)
        waiting = run.statistics.awaiting_people(_INBOX_PER_RUN)
        cards = [run.card(card.stage, whole=False) for card in waiting.cards]
        # A card may have been answered since it was listed.
        questions = [Question(run, card, caller) for card in cards if card.waiting_for in NEEDS_PERSON]
        groups.append(_InboxGroup(run.summary(), questions, waiting.total - len(cards)))
    has_more = len(run_ids) > _INBOX_RUNS_PER_PAGE
    return page(
        request,
        "inbox.html",
        revision=revision,
        groups=groups,
        all_awaited=board.statistics.people_awaited(),
        has_more=has_more,
        after=after,
        most_characters=_INBOX_CHARACTERS_PER_QUESTION,
    )


@router.get("/fleet")
def fleet(request: Request, board: TheBoard) -> Response:
    return page(
        request,
        "fleet.html",
        revision=board.statistics.revision(),
        queues=board.queues(),
        holdups=board.holdups(),
        runs_fleet=board.runs_fleet(),
        nodes=board.nodes(),
        version_mismatches=board.version_mismatches(),
        limits=board.limits(),
        minutes=board.statistics.throughput(),
    )


@router.get("/api")
def api_reference(request: Request) -> Response:
    spec = request.app.openapi()

    def body_fields(operation: dict[str, Any]) -> list[str]:
        content = operation.get("requestBody", {}).get("content", {})
        schema = content.get("application/json", {}).get("schema", {})
        # An optional body is a choice between its model and null.
        reference = schema.get("anyOf", [schema])[0].get("$ref", "")
        model = spec["components"]["schemas"].get(reference.rpartition("/")[2], {})
        return list(model.get("properties", []))

    return page(request, "api.html", paths=spec["paths"], body_fields=body_fields)
