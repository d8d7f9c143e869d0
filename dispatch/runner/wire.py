"""The messages between a node, its fork server and its runners. Standard library only.

A runner's channel carries one JSON object per line, and each kind of message is told by a key that only it has:

    node -> runner   Launch, once
    runner -> node   Ready, once
    node -> runner   CallRequest
    runner -> node   any number of ServiceRequests, each of which gets a ServiceReply
    runner -> node   Answer; then the next CallRequest may follow
    fork server -> node   Exit, once the runner and all that it started are gone

A sandbox's channel carries Launch, Ready and SandboxStarted. Then the node sends a new socket for each call, on which
the CallRequest and all up to its Answer travel. CallEnded follows on the channel.
"""

import json
import traceback
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, final

from dispatch.model.errors import BadInput, BudgetExhausted, CodeFailed, DispatchError, Interrupted, Retryable
from dispatch.model.json_forms import json_form
from dispatch.model.wording.exceptions import describe_exception

# Requests to the fork server are padded to this size, so that each arrives together with its own descriptors.
FRAME_BYTES = 1024

_PLAIN_ERRORS: dict[str, type[BaseException]] = {
    "interrupted": Interrupted,
    "budget": BudgetExhausted,
    "bad_input": BadInput,
    "dispatch": DispatchError,
}


class ErrorJson(TypedDict):
    kind: str
    message: str
    # Of a Retryable.
    retry_after: NotRequired[float | None]
    # Of a CodeFailed.
    code: NotRequired[str]
    traceback: NotRequired[str]
    signal: NotRequired[int | None]
    out_of_memory: NotRequired[bool]


# From a node to a runner


class Setup(TypedDict):
    # The working folder of every call.
    folder: str
    import_path: list[str]


class SandboxSetup(Setup):
    preload: Sequence[str]
    memory_mb: int | None
    # The addresses on which to listen for the node's gateway.
    ports: list[tuple[str, int]]


class Launch(TypedDict):
    setup: Setup
    # What the forked process replaces itself with, or None if it serves as it is.
    command: list[str] | None
    # Only if the command starts a sandbox: all of its variables.
    sandbox_variables: NotRequired[dict[str, str]]


class CallRequest(TypedDict):
    # The function to call, as `module:function`.
    target: str
    payload: Any
    # The fields of a Card, or None for a check.
    card: dict[str, Any] | None
    # Whether the answer should say which code was used.
    track_code: NotRequired[bool]


class ServiceReply(TypedDict):
    id: str
    value: NotRequired[Any]
    error: NotRequired[ErrorJson]


# To a node, on a runner's channel


@final
class Ready(TypedDict):
    pid: int


@final
class ServiceRequest(TypedDict):
    id: str
    # The name of a method of `Services` or, while a run is compiled, of `Preflight`.
    service: str
    arguments: Sequence[Any]


@final
class Answer(TypedDict):
    # False if the call left the runner unfit for another.
    reusable: bool
    value: NotRequired[Any]
    error: NotRequired[ErrorJson]
    # The paths of the code that was imported or started since the last answer.
    used_code: NotRequired[list[str]]


@final
class Exit(TypedDict):
    # Negative for a signal, and None if it is not known.
    exit_code: int | None
    # Whether the runner was ended, or never started, because the node did not renew its leases in time.
    lapsed: bool


@final
class SandboxStarted(TypedDict):
    # The paths of the code that every call finds imported.
    started_with: list[str]


@final
class CallEnded(TypedDict):
    """All of the call's processes are gone."""

    # The exit code of the first of them.
    ended: int
    out_of_memory: bool
    # Whether the sandbox is again as it was before the call.
    clean: bool


RunnerMessage = Ready | ServiceRequest | Answer | Exit | SandboxStarted | CallEnded


# From a node to its fork server


@final
class ExtendRequest(TypedDict):
    # Runners may live until this reading of the monotonic clock.
    deadline: float


@final
class StopRequest(TypedDict):
    pid: int
    # The seconds between TERM and KILL.
    grace: float


@final
class ForkRequest(TypedDict):
    """Comes with two descriptors: the runner's ends of its channel and of its log."""

    preload: Sequence[str]


ServerRequest = ExtendRequest | StopRequest | ForkRequest


def encode(message: Launch | CallRequest | ServiceReply | RunnerMessage) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=json_form).encode() + b"\n"


def encode_exit(exit_code: int | None, *, lapsed: bool) -> bytes:
    # The runner may have died in the middle of a line, so that line is ended first.
    return b"\n" + encode(Exit(exit_code=exit_code, lapsed=lapsed))


def error_to_json(error: BaseException) -> ErrorJson:
    if isinstance(error, Retryable):
        return {"kind": "retryable", "message": str(error), "retry_after": error.retry_after}
    if isinstance(error, CodeFailed):
        return {
            "kind": "code",
            "code": error.code,
            "message": str(error),
            "traceback": error.traceback,
            "signal": error.signal,
            "out_of_memory": error.out_of_memory,
        }
    for kind, exception in _PLAIN_ERRORS.items():
        if isinstance(error, exception):
            return {"kind": kind, "message": str(error)}
    message = describe_exception(error)
    return error_to_json(CodeFailed("CODE_RAISED", message, "".join(traceback.format_exception(error))))


def error_from_json(error: ErrorJson) -> BaseException:
    if error["kind"] == "retryable":
        return Retryable(error["message"], error["retry_after"])
    if error["kind"] == "code":
        return CodeFailed(
            error["code"], error["message"], error["traceback"], error["signal"], error["out_of_memory"]
        )
    return _PLAIN_ERRORS[error["kind"]](error["message"])
