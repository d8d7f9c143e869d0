"""Tells a provider's passing faults from everything else."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

from dispatch import DispatchError, Retryable

# Classes are recognised by name, so that none of these libraries has to be imported, or even installed.
_LIBRARIES = {"openai", "anthropic", "httpx", "httpx2"}
_NETWORK_ERRORS = {
    "APIConnectionError",
    "TimeoutException",
    "NetworkError",
    "RemoteProtocolError",
    "ProxyError",
}
# An error in the middle of a stream comes after the status 200, with only one of these to tell it by.
_STREAM_ERRORS = ("overloaded_error", "rate_limit_error", "api_error", "server_error")
# hermit's own client, which task folders written for it may use, raises a RuntimeError with no cause.
_HERMIT_FAULT = re.compile(r"chat/completions (?:failed|HTTP (\d{3})):")


class ModelError(DispatchError):
    """The model cannot be used as configured, or refused the request. Asking again would not help."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def as_retryable(error: BaseException) -> Retryable | None:
    """The error as a Retryable, if it or one of its causes is a 429, a 5xx, a network error or a Retryable."""
    for cause in causes_of(error):
        if isinstance(cause, Retryable):
            return cause
        if _may_pass(cause):
            found = Retryable(f"{type(cause).__name__}: {cause}", _retry_after(cause))
            found.__cause__ = cause
            return found
    return None


def is_passing(status: object) -> bool:
    """Whether an HTTP status says that the same request may succeed later."""
    return isinstance(status, int) and (status in (408, 409, 429) or 500 <= status < 600)


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind a ModelError or an error of one of the client libraries."""
    if isinstance(error, ModelError):
        return error.status
    if found := _HERMIT_FAULT.match(str(error)):
        return int(found[1]) if found[1] else None
    return getattr(getattr(error, "response", None), "status_code", None) if _library_classes(error) else None


def _may_pass(error: BaseException) -> bool:
    if (status := status_of(error)) not in (None, 200):
        return is_passing(status)
    if not (classes := _library_classes(error)):
        return bool(_HERMIT_FAULT.match(str(error)))
    body = getattr(error, "body", None)
    reported = body.get("error", body) if isinstance(body, dict) else None
    return bool(_NETWORK_ERRORS & classes) or (
        isinstance(reported, dict) and reported.get("type") in _STREAM_ERRORS
    )


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """The error, what it was raised from, and the members of any exception group among those."""
    pending, seen = [error], set()
    while pending:
        cause = pending.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            # Not __context__: a bug in the code that handles a 429 is still a bug.
            pending += [cause.__cause__] if cause.__cause__ else []
            pending += cause.exceptions if isinstance(cause, BaseExceptionGroup) else []


def _library_classes(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__ if kind.__module__.partition(".")[0] in _LIBRARIES}


def _retry_after(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", {})
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readings:
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := read()):
                return max(seconds, 0.0)
    return None
