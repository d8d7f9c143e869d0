"""For plug-ins' views on the web board, in the entry-point group `dispatch.views`.

A view is registered under a worker's name, and is called for that worker's cards; under NAME.for-each,
for the parent of a fan-out of them. It returns blocks, which are data: the board does all the escaping,
so a view cannot put markup on a page. `dispatch.rendering` makes a saved report of the same blocks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from dispatch import Board, CardDetail, Run

__all__ = [
    "Block",
    "Choice",
    "Diff",
    "Facts",
    "Figure",
    "Graph",
    "Link",
    "Note",
    "SideBySide",
    "Table",
    "Text",
    "Transcript",
    "Vertex",
    "View",
    "ViewRequest",
]

Tone = Literal["plain", "good", "warning", "bad"]


@dataclass(frozen=True)
class ViewRequest:
    board: "Board"
    run: "Run"
    card: "CardDetail"
    # The page's query string, which a `Choice` sets. Coming from a child's page, `card` is the child's path.
    query: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Link:
    """To a card of this run or, with `run_id`, of another."""

    text: str
    stage: str | None = None
    run_id: str | None = None
    # Becomes `ViewRequest.query` there.
    query: Mapping[str, str] = field(default_factory=dict)
    # To the card's view alone, as on the run's Results tab, and not to the card's page.
    view_only: bool = False


@dataclass(frozen=True)
class Note:
    """A sentence. As a cell, a coloured label."""

    text: str
    tone: Tone = "plain"


Cell = str | int | float | Link | Note | None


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
    """Lets the reader set `name` in the query to one of the options, which map values to labels.

    Until then the first option is shown, so it should be the view's default.
    """

    title: str
    name: str
    options: Mapping[str, str]


@dataclass(frozen=True)
class Text:
    """Source code, or any text whose lines and spaces matter."""

    title: str
    text: str


@dataclass(frozen=True)
class Transcript:
    """An agent's messages, in the shape of the chat-completions or the Messages API."""

    title: str
    messages: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Vertex:
    """A box in a `Graph`. `after` names the vertices from which an arrow leads to it."""

    name: str
    after: Sequence[str] = ()
    detail: str = ""
    tone: Tone = "plain"
    link: Link | None = None


@dataclass(frozen=True)
class Graph:
    """Boxes and arrows without cycles, such as a lineage. The board lays them out from left to right."""

    title: str
    vertices: Sequence[Vertex]


@dataclass(frozen=True)
class SideBySide:
    """Columns of blocks, by heading. A narrow screen shows them one below the other."""

    title: str
    columns: Mapping[str, Sequence["Block"]]


Block = Note | Facts | Table | Diff | Figure | Choice | Text | Transcript | Graph | SideBySide
View = Callable[[ViewRequest], Sequence[Block]]
