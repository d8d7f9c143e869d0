"""Moves that may reach any number of cards, such as a cancel.

Such a move is a list of *passes*, each of which works through some cards page by page. A transaction does as many
pages as fit in one *chunk*, which is all of a small move. The rest is stored in `bulk_moves`, for chunks.py to finish.
Until then no card of the run starts, but calls under way may end. So every page must leave all counts exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

from sqlalchemy import ColumnElement, Connection, and_, insert, select, tuple_

from dispatch.model.states import State, Step
from dispatch.store.rows import CardRow
from dispatch.store.sql.statements import among
from dispatch.store.tables import bulk_moves, cards
from dispatch.store.transaction import Transaction

CHUNK_CARDS = 2000
# A page costs round trips, however few cards it has.
_CHUNK_PAGES = 100
# Nodes take over a move that has made no progress for this long.
TAKE_OVER_SECONDS = 3

# The share of a chunk that each open transaction has done.
_done: WeakKeyDictionary[Transaction, float] = WeakKeyDictionary()


class Outline(NamedTuple):
    """What a pass needs to know of a card to choose its move."""

    id: int
    parent_id: int
    line_id: int
    state: State
    step: Step
    kept_as: str | None
    children: int
    open_children: int
    unmet_dependencies: int
    lease: str | None
    stop_at: float | None


_OUTLINES = select(*cards.c[Outline._fields])


@dataclass(frozen=True, kw_only=True)
class Pass(ABC):
    """Its fields say how far it has come, and are stored as JSON."""

    # A pass that cancels goes before the run's other stored moves, so that they never see it half done.
    is_urgent: ClassVar[bool] = False

    run_id: str

    @abstractmethod
    def do_page(self, transaction: Transaction) -> Sequence["Pass"]:
        """Returns the passes that take this one's place, in order."""


@dataclass(frozen=True, kw_only=True)
class Children:
    """The children of some cards, to be read page by page. The stages are the children of 0, and are one page."""

    run_id: str
    # Ascending.
    parents: list[int]
    # The id of the last child that is done, of the first parent.
    after: int = 0

    def read_page(self, connection: Connection) -> tuple[list[Outline], list[Self]]:
        """The next children, and those after them if there may be any."""
        size = None if self.parents == [0] else CHUNK_CARDS
        # Only the index of parents has this order, so no planner picks another, whatever its statistics.
        page = _OUTLINES.where(cards.c.run_id == self.run_id, self._next_children(connection))
        page = page.order_by(cards.c.parent_id, cards.c.id).limit(size)
        found = [Outline(*row) for row in connection.execute(page).all()]
        ours = set(self.parents)
        if len(found) == size:
            last = found[-1]
            parents = [each for each in self.parents if each >= last.parent_id]
            after = last.id if last.parent_id in ours else 0
        else:
            parents = self.parents[1:] if self.after else []
            after = 0
        rest = [replace(self, parents=parents, after=after)] if parents else []
        return [card for card in found if card.parent_id in ours], rest

    def below(self, parents: Iterable[int]) -> list[Self]:
        """The same for the children of other cards, if there are any."""
        ids = sorted(parents)
        return [replace(self, parents=ids, after=0)] if ids else []

    def _next_children(self, connection: Connection) -> ColumnElement[bool]:
        first = self.parents[0]
        if not self.after:
            return cards.c.parent_id.between(first, self.parents[-1])
        return comes_after(connection, cards.c.parent_id, first, self.after)


@dataclass(frozen=True, kw_only=True)
class ChildrenPass(Children, Pass):
    """A pass over the children of some cards."""

    def take_page(self, transaction: Transaction) -> tuple[list[Outline], list[Self]]:
        """Like `read_page`, and counts the page as part of the transaction's chunk."""
        transaction.flush()
        children, rest = self.read_page(transaction.connection)
        count_page(transaction, len(children))
        return children, rest


def comes_after(
    connection: Connection, column: ColumnElement[Any], value: Any, card_id: int
) -> ColumnElement[bool]:
    """Cards with this value and a later id, spelt so that the database seeks in the index of (run, column, id)."""
    if connection.dialect.name == "sqlite":
        return and_(column == value, cards.c.id > card_id)
    # With an equality, PostgreSQL may walk the primary key through all the cards of other runs.
    return and_(tuple_(column, cards.c.id) > (value, card_id), column <= value)


def outline_of(connection: Connection, card_id: int) -> Outline:
    return Outline(*connection.execute(_OUTLINES.where(cards.c.id == card_id)).one())


def move_cards(
    transaction: Transaction,
    chosen: Sequence[Outline | CardRow],
    state: State,
    kind: str | None = None,
    **changes: Any,
) -> None:
    """`Transaction.move_all` for some cards of a page."""
    if chosen:
        transaction.move_all(among(cards.c.id, [card.id for card in chosen]), state, kind, **changes)


def count_page(transaction: Transaction, number_of_cards: int) -> None:
    share = max(number_of_cards / CHUNK_CARDS, 1 / _CHUNK_PAGES)
    _done[transaction] = _done.get(transaction, 0) + share


def has_room(transaction: Transaction) -> bool:
    return _done.get(transaction, 0) < 1


def start(transaction: Transaction, first: Pass) -> bool:
    """Do as much of a move as fits in this transaction, and store the rest. Returns whether that was all."""
    transaction.require_run(first.run_id)
    left = do_pages(transaction, [first])
    if left:
        store(transaction, left)
    return not left


def do_pages(transaction: Transaction, passes: Sequence[Pass]) -> Sequence[Pass]:
    """Returns what is left once the transaction's chunk is full."""
    while passes and has_room(transaction):
        passes = [*passes[0].do_page(transaction), *passes[1:]]
    return passes


def store(transaction: Transaction, passes: Sequence[Pass]) -> None:
    """Leave a move for later chunks."""
    run_id = passes[0].run_id
    transaction.run(run_id).is_moving = True
    # A command finishes its own moves. A node goes on with its calls, and leaves them to whichever node is first.
    delay = 0 if transaction.node else TAKE_OVER_SECONDS
    row = {
        "run_id": run_id,
        "is_urgent": passes[0].is_urgent,
        "progress": as_json(passes),
        "due_at": transaction.now + delay,
    }
    transaction.connection.execute(insert(bulk_moves), row)


def as_json(passes: Sequence[Pass]) -> list[tuple[str, dict[str, Any]]]:
    return [(type(each).__name__, vars(each)) for each in passes]
