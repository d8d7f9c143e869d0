"""Calls the view that a card's kind of work has registered, and renders its blocks."""

import logging
from functools import partial

from fastapi import Request
from markupsafe import Markup

from dispatch.board.board import Board
from dispatch.board.run import Run
from dispatch.model.errors import StoreUnavailable
from dispatch.model.security.scrub import scrub_credentials
from dispatch.model.urls import card_url, run_url
from dispatch.model.views.cards import CardDetail, CardView
from dispatch.plugins import extension_names, load_extension
from dispatch.rendering.html import html_for_board
from dispatch.views import Link, Note, ViewRequest

_GROUP = "dispatch.views"
_log = logging.getLogger(__name__)


def view_name(run: Run, card: CardView) -> str | None:
    """The name under which the card's view is registered, if it has one.

    That is its worker's name. For a parent such as a fan-out, it may also be CHILDREN'S WORKER.ITS OWN WORKER.
    """
    # A card that was only planned has a plan where the view expects a result.
    if card.mode == "dry-run" or not card.attempt:
        return None
    names = extension_names(_GROUP)
    if card.worker in names:
        return card.worker
    if card.children and any(name.endswith(f".{card.worker}") for name in names):
        (child,) = run.cards(parent=card.stage, limit=1, whole=False)
        if (name := f"{child.worker}.{card.worker}") in names:
            return name
    return None


def rendered_view(request: Request, board: Board, run: Run, card: CardDetail) -> Markup:
    """Empty if the card has no view. A view that fails becomes a note, and the rest of the page stands."""
    if not (name := view_name(run, card)):
        return Markup()
    query = dict(request.query_params)
    url_of = partial(_link_url, run_id=run.id)
    try:
        whole = run.card(card.stage) if card.output_omitted else card
        view = load_extension(_GROUP, name)
        return html_for_board(view(ViewRequest(board, run, whole, query)), url_of, query)
    except StoreUnavailable:
        raise
    except Exception as error:
        _log.exception("the view of %s failed", name)
        cause = scrub_credentials(f"{type(error).__name__}: {error}")
        return html_for_board([Note(f'The view of "{name}" failed. {cause}', "bad")], url_of, query)


def _link_url(link: Link, run_id: str) -> str:
    """Where a view's link leads from a page of this run."""
    run_id = link.run_id or run_id
    if not link.stage:
        return run_url(run_id, **link.query)
    return card_url(run_id, link.stage, "views" if link.view_only else "cards", **link.query)
