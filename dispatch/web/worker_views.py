"""Calls the view that a card's kind of work has registered, and renders its blocks."""

import logging

from fastapi import Request
from markupsafe import Markup

from dispatch.board.board import Board
from dispatch.board.run import Run
from dispatch.model.errors import StoreUnavailable
from dispatch.model.scrub import scrub_credentials
from dispatch.model.views import CardDetail, CardView
from dispatch.plugins import extension_names, load_extension
from dispatch.views import Block, Note, ViewRequest
from dispatch.web.rendering import templates

_GROUP = "dispatch.views"
_log = logging.getLogger(__name__)


def view_name(run: Run, card: CardView) -> str | None:
    """The worker's name or, for a parent such as a fan-out, CHILDREN'S WORKER.ITS WORKER, if a view has that name."""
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

    def rendered(blocks: list[Block]) -> Markup:
        html = templates.get_template("view.html").render(blocks=blocks, run_id=run.id, query=query)
        return Markup(html.strip())

    try:
        whole = run.card(card.stage) if card.output_omitted else card
        return rendered(list(load_extension(_GROUP, name)(ViewRequest(board, run, whole, query))))
    except StoreUnavailable:
        raise
    except Exception as error:
        _log.exception("the view of %s failed", name)
        cause = scrub_credentials(f"{type(error).__name__}: {error}")
        return rendered([Note(f'The view of "{name}" failed. {cause}', "bad")])
