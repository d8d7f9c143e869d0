"""Answering a model's tool call, whoever provides the tool."""

from collections.abc import Callable
from typing import Any

from dispatch import Retryable
from workers.llm import AccessRefused, RequestedTool


def answer_call(call: RequestedTool, run: Callable[[], str], max_chars: int | None) -> dict[str, Any]:
    """The tool message with what `run` returns, or with its error, which the model may be able to mend."""
    try:
        if call.malformed_arguments is not None:
            raise ValueError(f"the arguments are not a JSON object: {call.malformed_arguments:.200}")
        text = run()
    except (Retryable, AccessRefused):
        # The tool says that the fault is not the agent's, so it must not end up in a score.
        raise
    except Exception as error:
        text = f"Error: {type(error).__name__}: {error}"
    return call.answer(text[:max_chars])
