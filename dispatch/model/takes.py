"""Handing one card's result to another."""

from typing import Any

from dispatch.model.card import Result
from dispatch.model.errors import DispatchError, unknown_name

PARTS = ("summary", "output", "artifacts")


class InputMissing(DispatchError):
    """A result does not have the part that a later card takes."""


class UnknownValue(str):
    """Stands for a value that is not known. Only its type tells it from a result's own text."""


def placeholder(path: str, part: str) -> str:
    return UnknownValue(f"<{path}.{part}>")


def take(result: Result, part: str) -> Any:
    """A part such as "output.fields.findings.0"; a placeholder where a rehearsal cannot know it."""
    if result.state == "planned":
        return placeholder(result.path, part)
    first, _, rest = part.partition(".")
    value = getattr(result, first)
    walked = f"{result.path}.{first}"
    # An artifact's name may hold dots.
    steps = [rest] if first == "artifacts" else rest.split(".")
    for step in filter(None, steps):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif result.source == "synthesized":
            return placeholder(result.path, part)
        else:
            known = value if isinstance(value, dict) else ()
            raise InputMissing(f"{walked}: {unknown_name('key', step, known)}")
        walked += f".{step}"
    return value
