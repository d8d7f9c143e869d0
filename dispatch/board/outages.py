"""Waiting for a store that cannot be reached. A restart of the database should not end a wait of hours."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from dispatch.model.errors import StoreGone, StoreUnavailable

T = TypeVar("T")

_log = logging.getLogger(__name__)

# A managed database may take minutes to restart or fail over.
_PATIENCE_SECONDS = 600
_PAUSE_SECONDS = 0.25


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def retry_in_outage(read: Callable[[], T], deadline: float = math.inf) -> T:
    """Call `read` until the store answers. Raises StoreUnavailable after ten minutes, or at the deadline."""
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
        time.sleep(_PAUSE_SECONDS)
