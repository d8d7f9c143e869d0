"""What passes between a node and a runner: one JSON object per line."""

import json
import traceback
from typing import Any

from dispatch.model.errors import BadInput, BudgetExhausted, CodeFailed, DispatchError, Interrupted, Retryable
from dispatch.model.json_forms import json_form


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=json_form).encode() + b"\n"


def error_to_json(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Retryable):
        return {"kind": "retryable", "message": str(error), "retry_after": error.retry_after}
    if isinstance(error, CodeFailed):
        return {
            "kind": "code",
            "code": error.code,
            "message": str(error),
            "traceback": error.traceback,
            "signal": error.signal,
        }
    for kind, exception in _BY_KIND.items():
        if isinstance(error, exception):
            return {"kind": kind, "message": str(error)}
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    return {
        "kind": "code",
        "code": "CODE_RAISED",
        "message": message,
        "traceback": "".join(traceback.format_exception(error)),
    }


def error_from_json(error: dict[str, Any]) -> BaseException:
    if error["kind"] == "retryable":
        return Retryable(error["message"], error["retry_after"])
    if error["kind"] == "code":
        return CodeFailed(error["code"], error["message"], error["traceback"], error["signal"])
    return _BY_KIND[error["kind"]](error["message"])


_BY_KIND: dict[str, type[BaseException]] = {
    "interrupted": Interrupted,
    "budget": BudgetExhausted,
    "bad_input": BadInput,
    "dispatch": DispatchError,
}
