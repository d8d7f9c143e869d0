"""Whose fault an exception in users' code is. Runners import this: standard library only."""

import traceback
from collections.abc import Mapping
from signal import SIGKILL, SIGTERM
from typing import Any, NotRequired, TypedDict

from dispatch import (
    CodeFailed,
    Context,
    Failed,
    Retryable,
    describe_exception,
    digest,
    scrub_credentials,
)
from dispatch.containers import ContainerUnavailable
from workers.llm.errors import (
    ACCESS_REFUSED,
    RETRYABLE,
    BadReply,
    ModelError,
    as_retryable,
    causes_of,
    refuses_access,
)

_TRACEBACK_CHARS = 20_000
_LONGEST_RETRY_AFTER_SECONDS = 1e6


class Fault(TypedDict):
    """Why an agent or a judge did not return."""

    message: str
    traceback: str
    # The error code for the card. Without one, the agent or the judge itself is to blame.
    code: NotRequired[str]
    retry_after: NotRequired[float | None]


def fault_of(error: BaseException) -> Fault:
    """In the runner: the exception in a form that can be sent to the node."""
    fault = Fault(
        message=describe_exception(error),
        traceback="".join(traceback.format_exception(error))[-_TRACEBACK_CHARS:],
    )
    if temporary := as_retryable(error):
        fault["code"] = RETRYABLE
        fault["retry_after"] = _usable_retry_after(temporary)
    elif refuses_access(error):
        fault["code"] = ACCESS_REFUSED
    elif any(map(_is_providers_fault, causes_of(error))):
        fault["code"] = "MODEL_ERROR"
    elif isinstance(error, ContainerUnavailable):
        fault["code"] = error.code
    return fault


def _usable_retry_after(error: Retryable) -> float | None:
    """Users' code can put any value there."""
    seconds = error.retry_after
    if isinstance(seconds, int | float) and 0 < seconds < _LONGEST_RETRY_AFTER_SECONDS:
        return seconds
    return None


def _is_providers_fault(error: BaseException) -> bool:
    if not isinstance(error, ModelError):
        return False
    # The agent is to blame for a conversation that outgrows the window, and for a reply in the wrong form.
    return not error.is_too_long and not isinstance(error, BadReply)


def fault_of_runner(card: Context, error: CodeFailed) -> Fault:
    """In the node: a crash or a timeout, which the runner could not report itself."""
    message = f"TimeoutError: {error}" if error.code == "TIMED_OUT" else str(error)
    fault = Fault(message=message, traceback=error.traceback)
    # A machine that shuts down may kill a runner before its node, so the first kill is retried. If another attempt
    # is killed too, as for lack of memory, the code is to blame.
    if error.signal in (SIGKILL, SIGTERM):
        first_killed_attempt = card.records("killed").put(digest(card.path), card.attempt)
        if first_killed_attempt == card.attempt:
            fault["code"] = RETRYABLE
    return fault


def failure(card: Context, fault: Fault, own_code: str, output: Mapping[str, Any]) -> Failed:
    """The card's outcome. `own_code` is its error code if the agent or the judge itself is to blame."""
    trace = scrub_credentials(fault["traceback"])
    if trace:
        card.log(trace)
    retry_after = fault.get("retry_after")
    if retry_after:
        # The role's other cards would be refused too.
        card.back_off(retry_after)
    code = fault.get("code", own_code)
    return Failed(
        code,
        fault["message"],
        retryable=code == RETRYABLE,
        retry_after=retry_after,
        output={**output, "traceback": trace or None},
    )
