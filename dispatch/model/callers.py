"""Who makes a move, and what they may do."""

from dataclasses import dataclass
from typing import Literal, get_args

Right = Literal["view", "submit", "decide", "operate"]
RIGHTS: tuple[Right, ...] = get_args(Right)


@dataclass(frozen=True)
class Caller:
    """The holder of a token."""

    name: str
    rights: frozenset[Right]

    def can(self, right: Right) -> bool:
        return right in self.rights


# A named token cannot have a space in its name, so none can pass for this one.
BOARD_TOKEN = Caller("board token", frozenset(RIGHTS))
