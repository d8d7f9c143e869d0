"""The tries of a revised stage. The first is the stage itself; later ones are children of whoever revises it."""

from typing import Any

from dispatch import Child, Completed, Context, Failed, Result

_PREFIX = "try-"


def latest_try(card: Context) -> tuple[int, Result]:
    """Its number, from 1, and its result. Read from the children, so that a new attempt goes on where the last was."""
    first = card.result(card.stage["revise"]["stage"])
    assert first is not None
    tries = [first, *card.children(prefix=_PREFIX)]
    return len(tries), tries[-1]


def next_try(card: Context, number: int, last: Result, feedback: str) -> Child | Failed:
    revise = card.stage["revise"]
    if number > revise["max"]:
        return Failed(
            "REVISIONS_EXHAUSTED",
            f"{revise['stage']} still needs changes after {revise['max']} revisions: {feedback}",
        )
    inputs = {"previous": {"summary": last.summary, "output": last.output}, "feedback": feedback}
    return Child(f"{_PREFIX}{number + 1}", like=revise["stage"], inputs=inputs)


def shown(result: Result) -> dict[str, Any]:
    return {"summary": result.summary, "output": result.output, "artifacts": result.artifacts}


def accept(result: Result) -> Completed:
    return Completed(result.summary, result.output, result.artifacts)


def failure_of(child: Result) -> Failed:
    return Failed(
        "CHILD_FAILED", f"{child.path} is {child.state}: {child.error['message'] if child.error else ''}"
    )


def is_settled(child: Result) -> bool:
    return child.state not in ("todo", "ready", "running", "waiting")
