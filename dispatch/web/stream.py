"""Server-sent events. They only say that something changed, so a slow page skips states instead of queueing them."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from dispatch.board.board import Board
from dispatch.board.run import Run
from dispatch.model.errors import BadInput, DispatchError, StoreUnavailable
from dispatch.web.formats import log_text
from dispatch.web.parameters import LARGEST_ID, TheBoard

router = APIRouter()

_PAUSE_SECONDS = 0.25
_LOG_PAGE = 100


@dataclass
class _Watch:
    board: Board
    run: Run | None
    stage: str | None
    revision: int | None
    log_after: int | None

    def news(self) -> list[ServerSentEvent]:
        # Both reads come first, so that an error in either loses no news.
        revision = (self.run or self.board).statistics.revision()
        chunks = []
        if self.run and self.log_after is not None:
            chunks = self.run.logs(self.stage, after=self.log_after, limit=_LOG_PAGE)
        found = []
        if revision != self.revision:
            self.revision = revision
            found.append(_event("changed", revision=revision))
        for chunk in chunks:
            self.log_after = chunk.id
            found.append(_event("log", **dict(chunk) | {"text": log_text(chunk.text)}))
        return found


def _watch(
    board: TheBoard,
    run: Annotated[str | None, Query(description="Default: every run.")] = None,
    revision: Annotated[int | None, Query(description="The last one seen.")] = None,
    log_after: Annotated[
        int | None, Query(ge=0, le=LARGEST_ID, description="Send the log after this id.")
    ] = None,
    stage: Annotated[str | None, Query(description="Send only this card's log.")] = None,
) -> _Watch:
    found = board.run(run) if run else None
    if found is None and (stage or log_after is not None):
        raise BadInput("a log needs a run")
    if found and stage:
        # This raises NotFound for an unknown card. Once the stream has begun, no error can be sent.
        found.logs(stage, limit=1)
    return _Watch(board, found, stage or None, revision, log_after)


@router.get("/stream", response_class=EventSourceResponse)
async def stream(
    request: Request, watch: Annotated[_Watch, Depends(_watch)]
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events: `changed` when a card moves, and `log` for each new chunk of a log."""
    yield ServerSentEvent(comment="connected")
    while not request.app.state.is_stopping():
        try:
            news = await run_in_threadpool(watch.news)
        except StoreUnavailable:
            # The stream stays open. A client that connected again now would get 503, and EventSource then gives up.
            news = []
        except DispatchError:
            # The client connects again, and is then told what is wrong.
            return
        for event in news:
            yield event
        if len(news) < _LOG_PAGE:
            await asyncio.sleep(_PAUSE_SECONDS)


def _event(kind: str, **data: object) -> ServerSentEvent:
    return ServerSentEvent(event=kind, raw_data=json.dumps(data))
