"""One write transaction. Moves change rows in memory, and they are written in a few batches.

It is the only writer of a card's state, so it alone checks that a move is legal, writes its event,
and keeps the counts on card groups and runs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    exists,
    func,
    insert,
    literal,
    select,
    text,
    update,
)

from dispatch.model.plan import Spec
from dispatch.model.states import LEGAL_MOVES, NEEDS_PERSON, State, final_status, open_status
from dispatch.store.batches import insert_rows, update_rows
from dispatch.store.database import upsert
from dispatch.store.rows import AnySelect, CardGroup, CardRow, RunRow, columns_of
from dispatch.store.statements import PreparedStatement
from dispatch.store.tables import Json, bulk_moves, cards, events, lines, notices, paces, pauses, runs

CARD_COLUMNS = columns_of(CardRow, cards)
SELECT_CARDS = select(*CARD_COLUMNS)
SELECT_GROUPS: AnySelect = select(
    *columns_of(CardGroup, lines), pauses.c.queue.is_not(None), paces.c.next_start_at, paces.c.held_until
).select_from(
    lines.outerjoin(pauses, pauses.c.queue == lines.c.queue).outerjoin(
        paces, paces.c.name == lines.c.limit_name
    )
)
ACTIVE_GROUPS = SELECT_GROUPS.where(text("active"))

_CARD_FIELDS = frozenset(column.name for column in CARD_COLUMNS)
_ACTIVE_GROUPS = PreparedStatement(ACTIVE_GROUPS)
_GROUP_BY_ID = PreparedStatement(SELECT_GROUPS.where(lines.c.id == bindparam("id")))
_RUN_BY_ID = PreparedStatement(
    select(*columns_of(RunRow, runs), exists().where(bulk_moves.c.run_id == runs.c.id)).where(
        runs.c.id == bindparam("id")
    )
)
_STAGE_STATES = select(cards.c.state).where(cards.c.run_id == bindparam("id"), cards.c.parent_id == 0)
_SPEC = select(cards.c.spec).where(cards.c.id == bindparam("id"))
_MOST_IDS = 64


class Transaction:
    def __init__(self, connection: Connection, now: float, node: str | None) -> None:
        self.connection = connection
        self.now = now
        self.node = node
        # Queues on which a card has become ready for a slot.
        self.woken_queues: set[str] = set()
        self._cards: dict[int, CardRow] = {}
        self._groups: dict[int, CardGroup] = {}
        self._runs: dict[str, RunRow] = {}
        self._counters_as_read: dict[int, dict[str, int]] = {}
        self._runs_as_read: dict[str, dict[str, Any]] = {}
        self._moving_as_read: set[str] = set()
        self._changes: dict[int, dict[str, Any]] = defaultdict(dict)
        self._events: list[dict[str, Any]] = []
        self._active_groups_read = False

    # Reading

    def card(self, card_id: int) -> CardRow:
        return self._cards.get(card_id) or self.cards([card_id])[card_id]

    def cards(self, ids: Iterable[int]) -> dict[int, CardRow]:
        """Those of the cards that exist."""
        ids = list(ids)
        for row in self._card_rows([each for each in ids if each not in self._cards]):
            self.adopt(row)
        return {each: self._cards[each] for each in ids if each in self._cards}

    def find(self, statement: AnySelect, **parameters: Any) -> list[CardRow]:
        """Cards chosen by their present state."""
        self.flush()
        return [self.adopt(row) for row in self.connection.execute(statement, parameters).all()]

    def adopt(self, row: Sequence[Any]) -> CardRow:
        """The card for a row of SELECT_CARDS. One that was read before is returned instead, with its changes."""
        if row[0] not in self._cards:
            self._cards[row[0]] = CardRow(*row[: len(CARD_COLUMNS)])
        return self._cards[row[0]]

    def spec(self, card: CardRow) -> Spec:
        """Read on demand, as it may be large and few moves need it."""
        pending = self._changes.get(card.id, {}).get("spec")
        spec: Spec = pending or self.connection.scalar(_SPEC, {"id": card.id})
        return spec.copy()

    def group(self, group_id: int) -> CardGroup:
        if group_id not in self._groups:
            self._adopt_groups(_GROUP_BY_ID, id=group_id)
        return self._groups[group_id]

    def active_groups(self) -> list[CardGroup]:
        if not self._active_groups_read:
            self._active_groups_read = True
            self._adopt_groups(_ACTIVE_GROUPS)
        return list(self._groups.values())

    def run(self, run_id: str) -> RunRow:
        if run_id not in self._runs:
            (row,) = _RUN_BY_ID.rows(self.connection, id=run_id)
            run = self._runs[run_id] = RunRow(*row)
            self._runs_as_read[run_id] = _run_values(run)
            if run.is_moving:
                self._moving_as_read.add(run_id)
        return self._runs[run_id]

    # Sharing a run with other transactions

    def require_run(self, run_id: str) -> None:
        """Call this before `find`, `move_all` or `change_all` in a move that a node may make."""

    def when_current(self, card: CardRow, move: Callable[["Transaction", CardRow], None]) -> None:
        """Make a move that depends on the card's count of open children, once that count is certain."""
        move(self, card)

    # Writing

    def change(self, card: CardRow, **changes: Any) -> None:
        """Change anything about a card but its state."""
        if "stop_at" in changes:
            was_stopping = card.stop_at is not None
            is_stopping = changes["stop_at"] is not None
            self.group(card.line_id).to_stop += is_stopping - was_stopping
        pending = self._changes[card.id]
        for name, value in changes.items():
            if name in _CARD_FIELDS:
                if getattr(card, name) == value:
                    continue
                setattr(card, name, value)
            pending[name] = value

    def move(
        self, card: CardRow, state: State, kind: str | None = None, detail: Any = None, **changes: Any
    ) -> None:
        """Put a card in a state. The event is named after the state unless `kind` says otherwise."""
        if state not in LEGAL_MOVES[card.state]:
            raise AssertionError(f"{card.path} cannot move from {card.state} to {state}")
        self.count(card.line_id, card.state, card.waiting_for, card.claim_as, -1)
        self.change(card, **{**self._columns_on_entering(state), **changes})
        self.count(card.line_id, state, card.waiting_for, card.claim_as, +1)
        self.event(card, kind or state, detail)

    def move_all(
        self,
        where: ColumnElement[bool],
        state: State,
        kind: str | None = None,
        detail: Any = None,
        **changes: Any,
    ) -> int:
        """Like `move`, for any number of cards, without reading them."""
        self.flush()
        grouping = (cards.c.line_id, cards.c.state, cards.c.waiting_for, cards.c.claim_as)
        tallies = self.connection.execute(
            select(*grouping, func.count()).where(where).group_by(*grouping)
        ).all()
        if not tallies:
            return 0
        changes = {**self._columns_on_entering(state), **changes}
        for group_id, old_state, waiting_for, claim_as, number in tallies:
            if state not in LEGAL_MOVES[old_state]:
                raise AssertionError(f"cards cannot move from {old_state} to {state}")
            self.count(group_id, old_state, waiting_for, claim_as, -number)
            self.count(group_id, state, changes["waiting_for"], changes["claim_as"], number)
        self._flush_events()
        constants = [
            literal(self.now),
            literal(kind or state),
            literal(self.node, events.c.node.type),
            literal(detail, Json()),
        ]
        moved = select(cards.c.run_id, cards.c.id, cards.c.attempt, *constants).where(where)
        self.connection.execute(
            insert(events).from_select(
                ["run_id", "card_id", "attempt", "at", "kind", "node", "detail"], moved
            )
        )
        self.change_all(where, **changes)
        return sum(number for *_, number in tallies)

    def change_all(self, where: ColumnElement[bool], **changes: Any) -> None:
        """Like `change`, for any number of cards. Rows already read are brought up to date."""
        self.flush()
        self.connection.execute(update(cards).where(where).values(changes))
        for row in self._card_rows(list(self._cards)):
            for column, value in zip(CARD_COLUMNS, row, strict=True):
                setattr(self._cards[row[0]], column.name, value)

    def count(
        self, group_id: int, state: State, waiting_for: str | None, claim_as: str | None, number: int
    ) -> None:
        """Add `number`, which may be negative, to the counts of the group and of its run."""
        group = self.group(group_id)
        counts = self.run(group.run_id).counts
        column = waiting_for or state
        counts[column] = counts.get(column, 0) + number
        if not counts[column]:
            del counts[column]
        if state == "running":
            group.running += number
        elif claim_as:
            setattr(group, claim_as, getattr(group, claim_as) + number)
            if number > 0 and claim_as != "to_poll":
                self.woken_queues.add(group.queue)

    def event(self, card: CardRow, kind: str, detail: Any = None) -> None:
        self.run_event(card.run_id, kind, detail, card.id, card.attempt)

    def run_event(
        self, run_id: str, kind: str, detail: Any = None, card_id: int | None = None, attempt: int = 0
    ) -> None:
        self._events.append(
            {
                "run_id": run_id,
                "card_id": card_id,
                "at": self.now,
                "kind": kind,
                "attempt": attempt,
                "node": self.node,
                "detail": detail,
            }
        )

    def flush(self) -> None:
        """Write the changed cards. Call this before a statement that reads what may have changed."""
        batches: dict[frozenset[str], dict[int, dict[str, Any]]] = defaultdict(dict)
        for card_id, changes in self._changes.items():
            if changes:
                batches[frozenset(changes)][card_id] = changes
        self._changes.clear()
        for batch in batches.values():
            update_rows(self.connection, cards, batch)

    def close(self) -> None:
        self.flush()
        for group in self._groups.values():
            counters = group.counters()
            if counters != self._counters_as_read[group.id]:
                update_rows(
                    self.connection, lines, {group.id: {"active": any(counters.values()), **counters}}
                )
        for run in self._runs.values():
            if _run_values(run) != self._runs_as_read[run.id] or run.is_moving != (
                run.id in self._moving_as_read
            ):
                self._update_status(run)
                update_rows(self.connection, runs, {run.id: _run_values(run)})
        self._flush_events()

    def _columns_on_entering(self, state: State) -> dict[str, Any]:
        ready_at = self.now if state == "ready" else None
        return {"state": state, "waiting_for": None, "claim_as": None, "due_at": None, "ready_at": ready_at}

    def _card_rows(self, ids: list[int]) -> Iterator[Sequence[Any]]:
        for start in range(0, len(ids), _MOST_IDS):
            some = ids[start : start + _MOST_IDS]
            # The list is padded to a power of two, so that a few statements serve every size.
            some += [0] * (2 ** (len(some) - 1).bit_length() - len(some))
            yield from _cards_by_id(len(some)).rows(
                self.connection, **{f"id{index}": each for index, each in enumerate(some)}
            )

    def _adopt_groups(self, statement: PreparedStatement, **parameters: Any) -> None:
        for row in statement.rows(self.connection, **parameters):
            if row[0] not in self._groups:
                group = self._groups[row[0]] = CardGroup(*row)
                self._counters_as_read[group.id] = group.counters()

    def _flush_events(self) -> None:
        insert_rows(self.connection, events, self._events)
        self._events = []

    def _update_status(self, run: RunRow) -> None:
        before = self._runs_as_read[run.id]["counts"]
        if any(run.counts.get(reason, 0) > before.get(reason, 0) for reason in NEEDS_PERSON):
            self._add_notice(run.id, "run.needs_person")
        if status := "running" if run.is_moving else open_status(run.counts):
            run.status, run.finished_at = status, None
        elif run.finished_at is None:
            run.status = final_status(set(self.connection.scalars(_STAGE_STATES, {"id": run.id})))
            run.finished_at = self.now
            self.run_event(run.id, "run_finished", {"status": run.status})
            self._add_notice(run.id, "run.finished")

    def _add_notice(self, run_id: str, kind: str) -> None:
        times = {"raised_at": self.now, "due_at": self.now}
        notice = upsert(self.connection, notices).values(run_id=run_id, kind=kind, **times)
        self.connection.execute(notice.on_conflict_do_update(index_elements=["run_id", "kind"], set_=times))


def _run_values(run: RunRow) -> dict[str, Any]:
    return {
        "status": run.status,
        "counts": dict(run.counts),
        "budget_usd": run.budget_usd,
        "cost_usd": run.cost_usd,
        "unknown_cost_attempts": run.unknown_cost_attempts,
        "highest_costs": dict(run.highest_costs),
        "finished_at": run.finished_at,
    }


@cache
def _cards_by_id(count: int) -> PreparedStatement:
    return PreparedStatement(
        SELECT_CARDS.where(cards.c.id.in_([bindparam(f"id{index}") for index in range(count)]))
    )
