"""Calls the user's proposing and checking functions. This runs in a runner."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from dispatch import Context, describe_exception, load_code
from workers.base.async_calls import awaited
from workers.llm import AccessRefused, as_retryable, bound_to
from workers.llm.errors import refuses_access
from workers.meta_harness.refine.proposers.calls import AdapterCheck
from workers.meta_harness.refine.proposers.request import ProposalRequest


def call_proposer(card: Context, reference: str) -> list[Any]:
    request = ProposalRequest.of(card)
    with bound_to(card):
        try:
            return _as_list(awaited(load_code(reference)(request)), request.count)
        except Exception as error:
            if refuses_access(error):
                message = describe_exception(error)
                raise AccessRefused(message) from error
            if retryable := as_retryable(error):
                raise retryable from retryable.__cause__
            raise


def call_check(card: Context, request: AdapterCheck) -> str | None:
    """What the user's own check has against an adapter's folder."""
    answer = awaited(load_code(request["function"])(card.fetch(request["adapter"])))
    if answer is False:
        return "it did not pass refine.check"
    if answer is True or not answer:
        return None
    return answer if isinstance(answer, str) else "; ".join(answer)


def _as_list(answer: Any, count: int) -> list[Any]:
    """At most `count` proposals, so that a generator need not end."""
    if isinstance(answer, str | Mapping):
        return [answer]
    return list(islice(answer or (), count))
