"""Runs a board's waits under asyncio. A few threads make their reads, and the event loop does their sleeping."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from dispatch.board.outages import Pause, Steps

T = TypeVar("T")

# Half of the store's connections, so that the board's other calls need not queue behind waits.
_THREADS = 4
# Of all waits together. Past 50 waits, each looks less often, and so they cost no more than 50 do.
_LOOKS_PER_SECOND = 250


class AsyncWaits:
    def __init__(self) -> None:
        # The loop's own threads also resolve names for the user's program, and a store that hangs would take them all.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="dispatch-wait")
        self._under_way: set[Steps[Any]] = set()

    async def run_steps(self, steps: Steps[T], deadline: float) -> T:
        loop = asyncio.get_running_loop()
        self._under_way.add(steps)
        try:
            while isinstance(step := await loop.run_in_executor(self._threads, _advance, steps), Pause):
                seconds = max(step.seconds, len(self._under_way) / _LOOKS_PER_SECOND)
                await asyncio.sleep(min(seconds, deadline - time.monotonic()))
            return step
        finally:
            self._under_way.discard(steps)


def _advance(steps: Steps[T]) -> Pause | T:
    """The next pause, or the result. A future cannot carry a StopIteration."""
    try:
        return next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
