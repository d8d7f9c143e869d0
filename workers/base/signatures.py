"""Checks that a user's function can be imported and called. Runners import this: standard library only."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dispatch import DispatchError, RunnerFunction, load_code

if TYPE_CHECKING:
    from dispatch import NodeCheck

# The request is the function's reference, and how many arguments it will be given.
_takes = RunnerFunction[tuple[str, int], bool]("workers.base.signatures:takes_in_runner")


def function_problem(check: "NodeCheck", reference: str, *arguments: str) -> str | None:
    """Why this node cannot call the function. `arguments` are named for the message."""
    try:
        if _takes(check, (reference, len(arguments))):
            return None
    except DispatchError as error:
        return str(error)
    wanted = f"one argument, the {arguments[0]}" if len(arguments) == 1 else f"({', '.join(arguments)})"
    return f"it must be a function of {wanted}"


def takes_in_runner(_: None, request: tuple[str, int]) -> bool:
    reference, count = request
    return accepts(load_code(reference), *[None] * count)


def accepts(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True
