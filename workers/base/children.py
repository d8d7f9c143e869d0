"""Lets a parent card be written as straight code: spawn children, wait for them, and fail if one has failed.

A parent holds no slot while it waits. So waiting raises `Pause`, which ends the call, and the next call runs the same
code from its start. By then the children have finished, and the code goes on past the wait.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import wraps
from typing import ParamSpec

from dispatch import (
    REHEARSAL_FAULTS,
    SUCCEEDED,
    UNFINISHED,
    Child,
    Context,
    Failed,
    Outcome,
    Result,
    Spawned,
)

Arguments = ParamSpec("Arguments")


class Pause(Exception):
    """The parent cannot go on in this call, which ends with `outcome`."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def may_pause(method: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """For a worker's `submit` and `poll`: returns the outcome of a `Pause`."""

    @wraps(method)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Outcome:
        try:
            return method(*arguments, **named)
        except Pause as pause:
            return pause.outcome

    return call


def has_unfinished_children(card: Context) -> bool:
    counts = card.child_counts()
    return any(counts.get(state) for state in UNFINISHED)


def await_children(card: Context, children: Sequence[Child] = ()) -> None:
    """Spawns those of `children` that do not exist yet, and pauses until all of the card's children have finished."""
    last_key = children[-1].key if children else None
    # Children are stored in order, so a spawn that was cut short lacks its last.
    if has_unfinished_children(card) or (last_key and not card.child(last_key)):
        raise Pause(Spawned(children, handle=last_key))


def result_of(card: Context, child: Child) -> Result:
    result = card.child(child.key)
    assert result is not None, f"{child.key} was never spawned"
    return result


def require_success(results: Iterable[Result], *, preface: str = "", own_codes: Collection[str] = ()) -> None:
    """Fails the parent with the first result that did not succeed.

    Its error's code is CHILD_FAILED, or the child's if that is one of `own_codes` or a rehearsal's fault.
    """
    for result in results:
        if result.state in SUCCEEDED or result.continued:
            continue
        error = result.error or {"code": "", "message": result.state}
        code = error["code"] if error["code"] in (*own_codes, *REHEARSAL_FAULTS) else "CHILD_FAILED"
        raise Pause(Failed(code, f"{preface}{result.path}: {error['message']}"))
