"""One write transaction. Moves change rows in memory, and the ledger writes them in a few batches.

It is the only writer of a card's state, so it alone checks that a move is legal, writes its event,
and keeps the counts on lines and runs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    func,
    insert,
    literal,
    select,
    text,
    update,
)

from dispatch.model.states import LEGAL_MOVES, NEEDS_PERSON, State, final_status, open_status
from dispatch.store.batches import insert_rows, update_rows
from dispatch.store.database import upsert
from dispatch.store.prepared import Prepared
from dispatch.store.rows import AnySelect, CardRow, LineRow, RunRow, columns_of
from dispatch.store.tables import Json, cards, events, lines, notices, paces, pauses, runs

CARD_COLUMNS = columns_of(CardRow, cards)
SELECT_CARDS = select(*CARD_COLUMNS)
SELECT_LINES: AnySelect = select(
    *columns_of(LineRow, lines), pauses.c.queue.is_not(None), paces.c.next_start_at, paces.c.held_until
).select_from(
    lines.outerjoin(pauses, pauses.c.queue == lines.c.queue).outerjoin(
        paces, paces.c.name == lines.c.limit_name
    )
)
ACTIVE_LINES = SELECT_LINES.where(text("active"))

_CARD_FIELDS = frozenset(column.name for column in CARD_COLUMNS)
_ACTIVE_LINES = Prepared(ACTIVE_LINES)
_LINE_BY_ID = Prepared(SELECT_LINES.where(lines.c.id == bindparam("id")))
_RUN_BY_ID = Prepared(select(*columns_of(RunRow, runs)).where(runs.c.id == bindparam("id")))
_STAGE_STATES = select(cards.c.state).where(cards.c.run_id == bindparam("id"), cards.c.parent_id == 0)
_SPEC = select(cards.c.spec).where(cards.c.id == bindparam("id"))
_MOST_IDS = 64


class Ledger:
    def __init__(self, connection: Connection, now: float, node: str | None) -> None:
        self.connection = connection
        self.now = now
        self.node = node
        # Queues on which a card has become ready for a slot.
        self.woken_queues: set[str] = set()
        self._cards: dict[int, CardRow] = {}
        self._lines: dict[int, LineRow] = {}
        self._runs: dict[str, RunRow] = {}
        self._counters_as_read: dict[int, dict[str, int]] = {}
        self._runs_as_read: dict[str, dict[str, Any]] = {}
        self._changes: dict[int, dict[str, Any]] = defaultdict(dict)
        self._events: list[dict[str, Any]] = []
        self._active_lines_read = False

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
        if row[0] not in self._cards:
            self._cards[row[0]] = CardRow(*row[: len(CARD_COLUMNS)])
        return self._cards[row[0]]

    def spec(self, card: CardRow) -> dict[str, Any]:
        """Read on demand, as it may be large and few moves need it."""
        pending = self._changes.get(card.id, {}).get("spec")
        return dict(pending or self.connection.scalar(_SPEC, {"id": card.id}))

    def line(self, line_id: int) -> LineRow:
        if line_id not in self._lines:
            self._adopt_lines(_LINE_BY_ID, id=line_id)
        return self._lines[line_id]

    def active_lines(self) -> list[LineRow]:
        if not self._active_lines_read:
            self._active_lines_read = True
            self._adopt_lines(_ACTIVE_LINES)
        return list(self._lines.values())

    def run(self, run_id: str) -> RunRow:
        if run_id not in self._runs:
            (row,) = _RUN_BY_ID.rows(self.connection, id=run_id)
            run = self._runs[run_id] = RunRow(*row)
            self._runs_as_read[run_id] = _run_values(run)
        return self._runs[run_id]

    # Writing

    def change(self, card: CardRow, **changes: Any) -> None:
        """Change anything about a card but its state."""
        if "stop_at" in changes:
            self.line(card.line_id).to_stop += (changes["stop_at"] is not None) - (card.stop_at is not None)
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
        self.change(card, **{**self._arrival(state), **changes})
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
        groups = self.connection.execute(
            select(*grouping, func.count()).where(where).group_by(*grouping)
        ).all()
        if not groups:
            return 0
        changes = {**self._arrival(state), **changes}
        for line_id, old_state, waiting_for, claim_as, number in groups:
            if state not in LEGAL_MOVES[old_state]:
                raise AssertionError(f"cards cannot move from {old_state} to {state}")
            self.count(line_id, old_state, waiting_for, claim_as, -number)
            self.count(line_id, state, changes["waiting_for"], changes["claim_as"], number)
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
        return sum(group[-1] for group in groups)

    def change_all(self, where: ColumnElement[bool], **changes: Any) -> None:
        """Like `change`, for any number of cards. Rows already read are brought up to date."""
        self.flush()
        self.connection.execute(update(cards).where(where).values(changes))
        for row in self._card_rows(list(self._cards)):
            for column, value in zip(CARD_COLUMNS, row, strict=True):
                setattr(self._cards[row[0]], column.name, value)

    def count(
        self, line_id: int, state: State, waiting_for: str | None, claim_as: str | None, number: int
    ) -> None:
        line = self.line(line_id)
        counts = self.run(line.run_id).counts
        column = waiting_for or state
        counts[column] = counts.get(column, 0) + number
        if not counts[column]:
            del counts[column]
        if state == "running":
            line.running += number
        elif claim_as:
            setattr(line, claim_as, getattr(line, claim_as) + number)
            if number > 0 and claim_as != "to_poll":
                self.woken_queues.add(line.queue)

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
        batches: dict[frozenset[str], dict[int, dict[str, Any]]] = defaultdict(dict)
        for card_id, changes in self._changes.items():
            if changes:
                batches[frozenset(changes)][card_id] = changes
        self._changes.clear()
        for batch in batches.values():
            update_rows(self.connection, cards, batch)

    def close(self) -> None:
        self.flush()
        for line in self._lines.values():
            if (counters := line.counters()) != self._counters_as_read[line.id]:
                update_rows(self.connection, lines, {line.id: {"active": any(counters.values()), **counters}})
        for run in self._runs.values():
            if _run_values(run) != self._runs_as_read[run.id]:
                self._settle_status(run)
                update_rows(self.connection, runs, {run.id: _run_values(run)})
        self._flush_events()

    def _arrival(self, state: State) -> dict[str, Any]:
        ready_at = self.now if state == "ready" else None
        return {"state": state, "waiting_for": None, "claim_as": None, "due_at": None, "ready_at": ready_at}

    def _card_rows(self, ids: list[int]) -> Iterator[Sequence[Any]]:
        for start in range(0, len(ids), _MOST_IDS):
            some = ids[start : start + _MOST_IDS]
            # Padded to a power of two, so that a few statements serve every size.
            some += [0] * (2 ** (len(some) - 1).bit_length() - len(some))
            yield from _cards_by_id(len(some)).rows(
                self.connection, **{f"id{index}": each for index, each in enumerate(some)}
            )

    def _adopt_lines(self, statement: Prepared, **parameters: Any) -> None:
        for row in statement.rows(self.connection, **parameters):
            if row[0] not in self._lines:
                line = self._lines[row[0]] = LineRow(*row)
                self._counters_as_read[line.id] = line.counters()

    def _flush_events(self) -> None:
        insert_rows(self.connection, events, self._events)
        self._events = []

    def _settle_status(self, run: RunRow) -> None:
        before = self._runs_as_read[run.id]["counts"]
        if any(run.counts.get(reason, 0) > before.get(reason, 0) for reason in NEEDS_PERSON):
            self._raise_notice(run.id, "run.needs_person")
        if status := open_status(run.counts):
            run.status, run.finished_at = status, None
        elif run.finished_at is None:
            run.status = final_status(set(self.connection.scalars(_STAGE_STATES, {"id": run.id})))
            run.finished_at = self.now
            self.run_event(run.id, "run_finished", {"status": run.status})
            self._raise_notice(run.id, "run.finished")

    def _raise_notice(self, run_id: str, kind: str) -> None:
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
def _cards_by_id(count: int) -> Prepared:
    return Prepared(SELECT_CARDS.where(cards.c.id.in_([bindparam(f"id{index}") for index in range(count)])))
