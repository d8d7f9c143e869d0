"""Handing one card's result to another."""

from typing import Any

from dispatch.model.contract.card import Result
from dispatch.model.errors import DispatchError, unknown_name

PARTS = ("summary", "output", "artifacts")
# Only a stage with `on_failure: continue`, or a group that holds one, has this part too.
ERRORS = "errors"
# For a worker's `Take`: all of PARTS, as one object.
WHOLE = "result"


class InputMissing(DispatchError):
    """A result does not have the part that a later card takes."""


class UnknownValue(str):
    """Stands for a value that is not known. Only its type tells it from a result's own text."""


def placeholder(path: str, part: str) -> str:
    return UnknownValue(f"<{path}.{part}>" if path else f"<{part}>")


def take(result: Result, part: str) -> Any:
    """A part such as "output.fields.findings.0"; a placeholder where a rehearsal cannot know it.

    Every part of a stage that was skipped, or that failed and let the run go on, is null.
    """
    if result.state == "planned":
        return placeholder(result.path, part)
    if part == WHOLE:
        output = None if result.continued else result.output
        return {"summary": result.summary, "output": output, "artifacts": result.artifacts}
    if result.state == "skipped" or result.continued:
        return None
    try:
        return part_in(getattr(result, part.partition(".")[0]), result.path, part)
    except InputMissing:
        if result.source == "synthesized":
            return placeholder(result.path, part)
        raise


def part_in(value: Any, path: str, part: str) -> Any:
    """`value` is what the part's first word stands for, and the others are keys. Raises InputMissing."""
    first, _, rest = part.partition(".")
    walked = f"{path}.{first}".removeprefix(".")
    # An artifact's name may hold dots.
    steps = [rest] if first == "artifacts" else rest.split(".")
    for step in filter(None, steps):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            known = value if isinstance(value, dict) else ()
            raise InputMissing(f"{walked}: {unknown_name('key', step, known)}")
        walked += f".{step}"
    return value
