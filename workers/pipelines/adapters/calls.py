"""Answering a model's tool call, whoever provides the tool."""

from collections.abc import Callable

from dispatch import Retryable, with_certificate_advice
from workers.llm import AccessRefused, RequestedTool, as_retryable
from workers.llm.errors import described, is_from_model_client, refuses_access


def result_or_error(call: RequestedTool, run: Callable[[], str]) -> str:
    """What `run` returns, or else its error as text, since the model may be able to correct its call."""
    try:
        if call.malformed_arguments is not None:
            raise ValueError(f"the arguments are not a JSON object: {call.malformed_arguments:.200}")
        return run()
    except (Retryable, AccessRefused):
        raise
    except Exception as error:
        if fault := infrastructure_error(error):
            raise fault from error
        return f"Error: {type(error).__name__}: {error}"


def infrastructure_error(error: BaseException) -> Retryable | AccessRefused | None:
    """A tool's error in the form that keeps it out of the score, or None if it is the agent's own.

    It is the infrastructure's if the tool says so, or if the tool calls a model that is down or cannot be used. A
    page that the tool fails to fetch is the agent's problem.
    """
    if isinstance(error, Retryable | AccessRefused):
        return error
    if not is_from_model_client(error):
        return None
    if refuses_access(error):
        return AccessRefused(with_certificate_advice(described(error), error))
    return as_retryable(error)
