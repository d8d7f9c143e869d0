"""Jinja, with escaping on for every template."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dispatch.board.board import Board
from dispatch.model.money import format_usd
from dispatch.model.states import NEEDS_PERSON, UNFINISHED
from dispatch.web import formats, graph, transcripts, urls

templates = Environment(
    loader=PackageLoader("dispatch.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_FILTERS = "as_json clip count data_url diff_lines duration elapsed log_text note number plain settled utc"
templates.filters |= {name: getattr(formats, name) for name in _FILTERS.split()}
templates.filters["money"] = format_usd
templates.filters["kind"] = lambda block: type(block).__name__
templates.globals |= {
    "NEEDS_PERSON": NEEDS_PERSON,
    "UNFINISHED": UNFINISHED,
    "with_query": urls.with_query,
    "run_url": urls.run_url,
    "card_url": urls.card_url,
    "link_url": urls.link_url,
    "lay_out": graph.lay_out,
    "turns": transcripts.turns,
}


def render(template: str, **context: Any) -> bytes:
    # Models' text can hold half a surrogate pair.
    return templates.get_template(template).render(context).encode(errors="replace")


def page(request: Request, template: str, **context: Any) -> HTMLResponse:
    """A whole page, with what the bar at its top shows."""
    board: Board = request.app.state.board
    shared = {"now": board.statistics.now(), "people_awaited": board.statistics.people_awaited()}
    return HTMLResponse(render(template, **shared | context))
