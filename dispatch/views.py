"""For plug-ins' views on the web board, in the entry-point group `dispatch.views`.

A view is registered under a worker's name, and is called for that worker's cards. It returns blocks,
which are data: the board does all the escaping, so a view cannot put markup on a page.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from dispatch import Board, CardDetail, Run

__all__ = ["Block", "Choice", "Diff", "Facts", "Figure", "Link", "Note", "Table", "View", "ViewRequest"]


@dataclass(frozen=True)
class ViewRequest:
    board: "Board"
    run: "Run"
    card: "CardDetail"
    # The page's query string, which a `Choice` sets.
    query: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Link:
    """To a card of this run or, with `run_id`, of another."""

    text: str
    stage: str | None = None
    run_id: str | None = None


Cell = str | int | float | Link | None


@dataclass(frozen=True)
class Note:
    text: str
    tone: Literal["plain", "good", "warning", "bad"] = "plain"


@dataclass(frozen=True)
class Facts:
    """A few headline figures, by label."""

    title: str
    values: Mapping[str, Cell]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Diff:
    """A unified diff."""

    title: str
    text: str


@dataclass(frozen=True)
class Figure:
    """An SVG document. It is shown as an image, so nothing in it runs."""

    title: str
    svg: str


@dataclass(frozen=True)
class Choice:
    """Lets the reader set `name` in the query to one of the options, which map values to labels."""

    title: str
    name: str
    options: Mapping[str, str]


Block = Note | Facts | Table | Diff | Figure | Choice
View = Callable[[ViewRequest], Sequence[Block]]
