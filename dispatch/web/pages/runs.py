"""A run's tabs. Each shows a bounded number of cards, however many the run has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal, TypedDict, get_args

from fastapi import APIRouter, Depends, Request, Response

from dispatch.board.reads.run_statistics import Sample, SampledCard
from dispatch.board.run import Run
from dispatch.model.states import COLUMNS, NEEDS_PERSON, State
from dispatch.model.views.cards import CardView
from dispatch.model.views.runs import RerunReport, RunSummary
from dispatch.web.pages.cards import log_tail
from dispatch.web.pages.timeline import timeline
from dispatch.web.pages.worker_views import rendered_view, view_name
from dispatch.web.parameters import Cursor, TheBoard, TheRun, Words
from dispatch.web.templating import page

router = APIRouter(prefix="/runs/{run_id}")

_PER_COLUMN = 12
_PER_LANE_CELL = 3
_PER_PAGE = 100
_PEOPLE_NAMED = 5
_FAILURES_SHOWN = 10
_VIEW_TABS = 5


class _Heading(TypedDict):
    """What every tab shows at its top."""

    revision: int
    run: RunSummary
    awaiting: Sample
    warnings: list[str]
    rerun: RerunReport | None
    parameters: dict[str, Any]
    stages_with_errors: list[CardView]
    # The stages that get a Results tab.
    stages_with_views: list[CardView]
    may_have_more_views: bool
    # The plainest retry that would reopen anything.
    retry: str | None
    # Who cancelled the run, and why.
    cancel_message: str | None


class _CardPage(TypedDict):
    cards: Sequence[CardView]
    # The query of this page, and that of the next one if there is one.
    filters: dict[str, Any]
    next_page: dict[str, Any] | None


@dataclass(frozen=True)
class _BoardColumn:
    total: int
    cards: list[SampledCard]
    # The total of each state whose cards are not all shown.
    cut: dict[State, int]


def _heading(run: TheRun) -> _Heading:
    # The revision is read first, so that a move made while the page is put together makes it refresh.
    revision = run.statistics.revision()
    stages = run.cards(parent="", limit=_PER_PAGE + 1, whole=False)
    with_views = [card for card in stages if view_name(run, card)]
    cancels = (card.error.message for card in stages if card.state == "cancelled" and card.error)
    return {
        "revision": revision,
        "run": run.summary(),
        "awaiting": run.statistics.awaiting_people(_PEOPLE_NAMED),
        "warnings": run.statistics.warnings(),
        "rerun": run.rerun_report(),
        "parameters": run.statistics.parameters(),
        "stages_with_errors": run.statistics.stages_with_errors(),
        "stages_with_views": with_views[:_VIEW_TABS],
        "may_have_more_views": len(with_views) > _VIEW_TABS or len(stages) > _PER_PAGE,
        "retry": run.statistics.retry_that_works(),
        "cancel_message": next(cancels, None),
    }


Heading = Annotated[_Heading, Depends(_heading)]


@router.get("")
def kanban(request: Request, run: TheRun, heading: Heading) -> Response:
    columns = _in_columns(run.statistics.by_state(_PER_COLUMN), _PER_COLUMN)
    return page(request, "run/board.html", **heading, columns=columns)


@router.get("/lanes")
def lanes(request: Request, run: TheRun, heading: Heading) -> Response:
    # The lane of gates and reports, which have no role, comes last.
    by_role = sorted(run.statistics.by_role(_PER_LANE_CELL).items(), key=lambda lane: lane[0] is None)
    rows = {role: _in_columns(samples, _PER_LANE_CELL) for role, samples in by_role}
    return page(request, "run/lanes.html", **heading, lanes=rows, titles=list(COLUMNS))


@router.get("/graph")
def graph(request: Request, run: TheRun, heading: Heading, parent: str = "", after: Cursor = 0) -> Response:
    shown = _page_of_cards(run, parent=parent, after=after)
    links = {card.stage: card.depends_on for card in shown["cards"]}
    return page(request, "run/graph.html", **heading, **shown, links=links)


@router.get("/timeline")
def run_timeline(
    request: Request, board: TheBoard, run: TheRun, heading: Heading, parent: str = "", after: Cursor = 0
) -> Response:
    shown = _page_of_cards(run, parent=parent, after=after)
    now = board.statistics.now()
    return page(
        request, "run/timeline.html", **heading, **shown, now=now, timeline=timeline(run, shown["cards"], now)
    )


@router.get("/cards")
def cards(
    request: Request,
    run: TheRun,
    heading: Heading,
    parent: str = "",
    state: State | Literal[""] = "",
    role: Words = "",
    search: Words = "",
    after: Cursor = 0,
) -> Response:
    shown = _page_of_cards(
        run, parent=parent or None, state=state or None, role=role or None, search=search, after=after
    )
    is_plain_list = parent and not (state or role or search or after)
    failures = _failures_below(run, parent) if is_plain_list else None
    return page(request, "run/cards.html", **heading, **shown, failures=failures, states=get_args(State))


@router.get("/log")
def log(request: Request, run: TheRun, heading: Heading) -> Response:
    return page(request, "run/log.html", **heading, log=log_tail(request, run, None))


@router.get("/views/{stage:path}")
def view(request: Request, board: TheBoard, run: TheRun, heading: Heading, stage: str) -> Response:
    card = run.card(stage, whole=False)
    return page(request, "run/view.html", **heading, card=card, view=rendered_view(request, board, run, card))


def _in_columns(samples: Mapping[str, Sample], size: int) -> dict[str, _BoardColumn]:
    """The Kanban columns, by title. In each, the cards that need a person come first."""
    columns = {}
    for title, states in COLUMNS.items():
        present = {state: samples[state] for state in states if state in samples}
        sampled = chain.from_iterable(each.cards for each in present.values())
        shown = sorted(sampled, key=lambda card: card.waiting_for not in NEEDS_PERSON)[:size]
        cut = {
            state: each.total
            for state, each in present.items()
            if each.total > sum(card.state == state for card in shown)
        }
        columns[title] = _BoardColumn(sum(each.total for each in present.values()), shown, cut)
    return columns


def _failures_below(run: Run, parent: str) -> Sample | None:
    total = run.card(parent, whole=False).failed_children
    first = run.cards(parent=parent, state="failed", limit=_FAILURES_SHOWN, whole=False) if total else []
    return Sample(total, run.statistics.with_items(first)) if first else None


def _page_of_cards(run: Run, **filters: Any) -> _CardPage:
    found = run.cards(**filters, in_content=True, limit=_PER_PAGE + 1, whole=False)
    next_page = filters | {"after": found[_PER_PAGE - 1].cursor} if len(found) > _PER_PAGE else None
    return {"cards": run.statistics.with_items(found[:_PER_PAGE]), "filters": filters, "next_page": next_page}
