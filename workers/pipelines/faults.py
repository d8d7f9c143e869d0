"""Whose fault an exception in users' code is. Runners import this: standard library only."""

import traceback
from signal import SIGKILL, SIGTERM
from typing import Any

from dispatch import CodeFailed, Context, Failed, digest, scrub_credentials
from workers.llm.errors import ACCESS_REFUSED, BadReply, ModelError, as_retryable, causes_of, refuses_access

_TRACEBACK_CHARS = 20_000


def fault_of(error: BaseException) -> dict[str, Any]:
    """In the runner: the error as JSON. Without a `code`, the fault is that of the code that raised it."""
    fault = {
        "message": f"{type(error).__name__}: {error}".removesuffix(": "),
        "traceback": "".join(traceback.format_exception(error))[-_TRACEBACK_CHARS:],
    }
    if passing := as_retryable(error):
        wait = passing.retry_after
        is_usable = isinstance(wait, int | float) and 0 < wait < 1e6
        return fault | {"code": "RETRYABLE", "retry_after": wait if is_usable else None}
    if refuses_access(error):
        return fault | {"code": ACCESS_REFUSED}
    if any(map(_is_the_providers, causes_of(error))):
        return fault | {"code": "MODEL_ERROR"}
    return fault


def _is_the_providers(error: BaseException) -> bool:
    """A conversation that outgrows the window, or a reply in the wrong form, is the agent's own doing."""
    return isinstance(error, ModelError) and not isinstance(error, BadReply) and not error.is_too_long


def fault_of_runner(card: Context, error: CodeFailed) -> dict[str, Any]:
    """In the node: a crash or a timeout, which the runner could not report itself."""
    kind = "TimeoutError: " if error.code == "TIMED_OUT" else ""
    fault = {"message": f"{kind}{error}", "traceback": error.traceback}
    # A machine that shuts down may kill a runner before its node. Only a second kill, as for
    # lack of memory, is put down to the code.
    if error.signal in (SIGKILL, SIGTERM):
        first_killed = card.records("killed").put(digest(card.path), card.attempt)
        return fault | {"code": "RETRYABLE"} if first_killed == card.attempt else fault
    return fault


def failure(card: Context, fault: dict[str, Any], own_code: str, output: dict[str, Any]) -> Failed:
    trace = scrub_credentials(fault["traceback"])
    if trace:
        card.log(trace)
    if wait := fault.get("retry_after"):
        # The role's other cards would be refused too.
        card.back_off(wait)
    code = fault.get("code", own_code)
    return Failed(
        code,
        fault["message"],
        retryable=code == "RETRYABLE",
        retry_after=wait,
        output=output | {"traceback": trace or None},
    )
