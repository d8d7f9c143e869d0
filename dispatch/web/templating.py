"""Renders the board's templates."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import PackageLoader

from dispatch.board.board import Board
from dispatch.model import urls
from dispatch.model.states import NEEDS_PERSON, UNFINISHED
from dispatch.model.views.cards import Answer
from dispatch.model.wording.money import format_budget, format_usd, rounded_up_usd
from dispatch.rendering.html import template_environment
from dispatch.web import formats
from dispatch.web.wording import CONTROLS

_templates = template_environment(PackageLoader("dispatch.web"))
_templates.filters |= {
    "answer": Answer.of_signal,
    "budget": format_budget,
    "duration": formats.duration,
    "elapsed": formats.elapsed,
    "log_text": formats.log_text,
    "money": format_usd,
    "note": formats.note,
    "rounded_up": rounded_up_usd,
    "settled": formats.settled,
    "summary_repeats_output": formats.summary_repeats_output,
    "utc": formats.utc,
}
_templates.globals |= {
    "CONTROLS": CONTROLS,
    "NEEDS_PERSON": NEEDS_PERSON,
    "UNFINISHED": UNFINISHED,
    "with_query": urls.with_query,
    "run_url": urls.run_url,
    "card_url": urls.card_url,
}


def render(template: str, **context: Any) -> bytes:
    # Models' text can hold half a surrogate pair.
    return _templates.get_template(template).render(context).encode(errors="replace")


def page(request: Request, template: str, **context: Any) -> HTMLResponse:
    """A whole page, with what the bar at its top shows."""
    board: Board = request.app.state.board
    shared = {
        "now": board.statistics.now(),
        "people_awaited": board.statistics.answers_awaited_from(request.state.caller),
        "caller": request.state.caller,
    }
    return HTMLResponse(render(template, **shared | context))
