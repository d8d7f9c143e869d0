"""Sentences that point to an option of a move, which a command, the JSON API and a page each call differently."""

from collections.abc import Callable
from typing import NamedTuple, Self


class Option(NamedTuple):
    # As in the Python and the JSON API.
    name: str
    # As it is typed in a shell.
    flag: str


class Advice(str):
    """As a string it has the flags, so it can go wherever a message goes."""

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        advice = super().__new__(
            cls, "".join(part.flag if isinstance(part, Option) else part for part in parts)
        )
        advice.parts = parts
        return advice


def reworded(message: str | Option, name_of: Callable[[Option], str]) -> str:
    """The message with other names for the options that it points to."""
    if isinstance(message, Option):
        return name_of(message)
    if isinstance(message, Advice):
        return "".join(reworded(part, name_of) for part in message.parts)
    return message
