"""Reads what is new for all of a board's event streams at once, so that many cost little more than one."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from fastapi.concurrency import run_in_threadpool

from dispatch.board.board import Board
from dispatch.board.reads.fleet_statistics import LatestIds
from dispatch.model.errors import NotFound, StoreUnavailable
from dispatch.model.views.cards import LogChunk

_PAUSE_SECONDS = 0.25
_LOG_PAGE = 100


@dataclass(frozen=True)
class Position:
    """What a stream follows, and how far it has got. Streams at the same position share their reads."""

    # None for every run.
    run_id: str | None
    stage: str | None
    revision: int | None
    # The id up to which the run's log has been read. None if the log is not wanted.
    log_after: int | None


@dataclass(frozen=True)
class News:
    # Where the stream is once it has sent this.
    position: Position
    chunks: list[LogChunk] = field(default_factory=list)
    # The run has been deleted.
    is_gone: bool = False

    @property
    def has_more(self) -> bool:
        return len(self.chunks) == _LOG_PAGE


class NewsReader:
    """It keeps nothing for a stream. One that is slow skips rounds, and later asks from where it was."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._asked: set[Position] = set()
        self._next_round: asyncio.Task[dict[Position, News]] | None = None

    async def read_now(self, position: Position) -> News:
        found = await run_in_threadpool(self._read, [position])
        return found[position]

    async def read_in_next_round(self, position: Position) -> News:
        self._asked.add(position)
        if self._next_round is None:
            self._next_round = asyncio.create_task(self._round())
        # A client that leaves must not cancel the round for the others.
        found = await asyncio.shield(self._next_round)
        return found[position]

    async def _round(self) -> dict[Position, News]:
        try:
            await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            asked, self._asked, self._next_round = self._asked, set(), None
        return await run_in_threadpool(self._read, asked)

    def _read(self, positions: Collection[Position]) -> dict[Position, News]:
        statistics = self._board.statistics
        run_ids = {position.run_id for position in positions if position.run_id}
        follows_all_runs = any(position.run_id is None for position in positions)
        found = {}
        try:
            latest = statistics.latest_ids(run_ids) if run_ids else {}
            revision = statistics.revision() if follows_all_runs else None
            for position in positions:
                if run_id := position.run_id:
                    found[position] = self._news_of_run(run_id, position, latest.get(run_id))
                else:
                    found[position] = News(replace(position, revision=revision))
        except StoreUnavailable:
            # Streams stay open. A client that connected again now would get 503, and EventSource then gives up.
            return {position: News(position) for position in positions}
        return found

    def _news_of_run(self, run_id: str, position: Position, latest: LatestIds | None) -> News:
        if latest is None:
            return News(position, is_gone=True)
        position = replace(position, revision=latest.event)
        if position.log_after is None or position.log_after >= latest.log:
            return News(position)
        try:
            chunks = self._board.run(run_id).logs(position.stage, after=position.log_after, limit=_LOG_PAGE)
        except NotFound:
            return News(position, is_gone=True)
        read_to = chunks[-1].id if chunks else 0
        if len(chunks) < _LOG_PAGE:
            # The rest is other cards'. Within a run ids are in commit order, so no lower one is still to come.
            read_to = max(read_to, latest.log)
        return News(replace(position, log_after=read_to), chunks)
