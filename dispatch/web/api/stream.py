"""Server-sent events. They only say that something changed, so a slow page skips states instead of queueing them."""

import json
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from dispatch.model.errors import BadInput, StoreUnavailable
from dispatch.web.access import is_still_allowed
from dispatch.web.api.news import NewsReader, Position
from dispatch.web.formats import log_text
from dispatch.web.parameters import LARGEST_ID, TheBoard

router = APIRouter()

# The token is checked before anything is sent, and this often while there is nothing to send.
_TOKEN_CHECK_SECONDS = 2


def _position(
    board: TheBoard,
    run: Annotated[str | None, Query(description="Default: every run.")] = None,
    revision: Annotated[int | None, Query(description="The last one seen.")] = None,
    log_after: Annotated[
        int | None, Query(ge=0, le=LARGEST_ID, description="Send the log after this id.")
    ] = None,
    stage: Annotated[str | None, Query(description="Send only this card's log.")] = None,
) -> Position:
    found = board.run(run) if run else None
    if found is None and (stage or log_after is not None):
        raise BadInput("a log needs a run")
    if found and stage:
        # This raises NotFound for an unknown card. Once the stream has begun, no error can be sent.
        found.logs(stage, limit=1)
    return Position(found.id if found else None, stage or None, revision, log_after)


@router.get("/stream", response_class=EventSourceResponse)
async def stream(
    request: Request, position: Annotated[Position, Depends(_position)]
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events: `changed` when a card moves, and `log` for each new chunk of a log."""
    yield ServerSentEvent(comment="connected")
    reader: NewsReader = request.app.state.news
    read = reader.read_now
    checked_at = time.monotonic()
    while not request.app.state.is_stopping():
        news = await read(position)
        if news.is_gone:
            # The client connects again, and is then told what is wrong.
            return
        if news.position != position or time.monotonic() > checked_at + _TOKEN_CHECK_SECONDS:
            try:
                if not await is_still_allowed(request):
                    return
            except StoreUnavailable:
                # The stream stays open, and sends nothing until the token can be checked.
                read = reader.read_in_next_round
                continue
            checked_at = time.monotonic()
        if news.position.revision != position.revision:
            yield _event("changed", revision=news.position.revision)
        for chunk in news.chunks:
            yield _event("log", **dict(chunk) | {"text": log_text(chunk.text)})
        position = news.position
        read = reader.read_now if news.has_more else reader.read_in_next_round


def _event(kind: str, **data: object) -> ServerSentEvent:
    return ServerSentEvent(event=kind, raw_data=json.dumps(data))
