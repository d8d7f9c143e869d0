"""Waiting for a store that cannot be reached. A restart of the database should not end a wait of hours."""

import logging
import math
import time
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

from dispatch.model.errors import StoreGone, StoreUnavailable

T = TypeVar("T")

_log = logging.getLogger(__name__)

# A managed database may take minutes to restart or fail over.
_PATIENCE_SECONDS = 600
_PAUSE_SECONDS = 0.25


class Pause(NamedTuple):
    seconds: float
    is_outage: bool = False


# Work that yields where it would sleep, so that a thread and an event loop can each sleep in their own way.
Steps = Generator[Pause, None, T]


def run_steps(steps: Steps[T]) -> T:
    while True:
        try:
            pause = next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        time.sleep(pause.seconds)


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def retry_in_outage(read: Callable[[], T], deadline: float = math.inf) -> T:
    """Call `read` until the store answers. Raises StoreUnavailable after ten minutes, or at the deadline."""
    return run_steps(retries_in_outage(read, deadline))


def retries_in_outage(read: Callable[[], T], deadline: float) -> Steps[T]:
    give_up_at = min(deadline, time.monotonic() + _PATIENCE_SECONDS)
    has_warned = False
    while True:
        try:
            return read()
        except StoreUnavailable as error:
            seconds_left = give_up_at - time.monotonic()
            if seconds_left <= 0 or isinstance(error, StoreGone):
                raise
            if not has_warned:
                _log.warning("Waiting up to %d s, because %s", math.ceil(seconds_left), error)
                has_warned = True
        yield Pause(_PAUSE_SECONDS, is_outage=True)
