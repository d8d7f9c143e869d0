"""Answering a model's tool call, whoever provides the tool."""

from collections.abc import Callable

from dispatch import Retryable
from workers.llm import AccessRefused, RequestedTool, as_retryable
from workers.llm.errors import described, is_from_model_client, refuses_access


def result_of(call: RequestedTool, run: Callable[[], str]) -> str:
    """What `run` returns, or with its error, which the model may be able to mend."""
    try:
        if call.malformed_arguments is not None:
            raise ValueError(f"the arguments are not a JSON object: {call.malformed_arguments:.200}")
        return run()
    except (Retryable, AccessRefused):
        raise
    except Exception as error:
        if fault := outside_fault(error):
            raise fault from error
        return f"Error: {type(error).__name__}: {error}"


def outside_fault(error: BaseException) -> Retryable | AccessRefused | None:
    """A tool's error that is not the agent's, and so must not end up in a score.

    The tool says so, or it calls a model that is down or cannot be used. A page that it fails to fetch is neither.
    """
    if isinstance(error, Retryable | AccessRefused):
        return error
    if not is_from_model_client(error):
        return None
    return AccessRefused(described(error)) if refuses_access(error) else as_retryable(error)
