"""Who makes a move, and what they may do."""

import getpass
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

Right = Literal["view", "submit", "decide", "operate"]
RIGHTS: tuple[Right, ...] = get_args(Right)
# It has no space, so no token can pass for the board's token or for a schedule.
TOKEN_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.@+-]{0,99}$"


@dataclass(frozen=True)
class Caller:
    """The holder of a token. Their parameters cannot name this machine's files."""

    name: str
    rights: frozenset[Right]

    def can(self, right: Right) -> bool:
        return right in self.rights

    def can_decide(self, approvers: Collection[str]) -> bool:
        """At a card with these `approvers`."""
        return self.can("decide") and (not approvers or self.name in approvers)

    def can_answer(self, waiting_for: str | None, approvers: Collection[str] = ()) -> bool:
        """At a card that waits for a person."""
        return self.can("operate") if waiting_for == "budget" else self.can_decide(approvers)


BOARD_TOKEN = Caller("board token", frozenset(RIGHTS))

# A move's `by`. A mere name is not checked, so it proves nothing. None is the user who runs this process.
Author = Caller | str | None


def name_of(author: Author) -> str:
    if isinstance(author, Caller):
        return author.name
    if author:
        return author
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"
