"""One write transaction. Moves change rows in memory, and they are written in a few batches.

It is the only writer of a card's state, so it alone checks that a move is legal, writes its event,
and keeps the counts on card groups and runs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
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
    true,
    update,
)

from dispatch.model.states import LEGAL_MOVES, NEEDS_PERSON, State, final_status, open_status
from dispatch.model.workflow.spec import Spec
from dispatch.store.row_queries import (
    CARD_COLUMNS,
    SELECT_CARDS,
    SELECT_DEPENDENTS,
    SELECT_GROUPS,
    SELECT_GROUPS_AND_RUNS,
    SELECT_RUNS,
    GroupQuery,
)
from dispatch.store.rows import AnySelect, CardGroup, CardRow, Lease, RunRow
from dispatch.store.sql import locks
from dispatch.store.sql.batches import insert_rows, update_rows
from dispatch.store.sql.database import Moment
from dispatch.store.sql.round_trips import Rows
from dispatch.store.sql.statements import CompiledStatement, among_parameter
from dispatch.store.tables import Json, cards, events, lines, logs, runs

_CARD_FIELDS = frozenset(column.name for column in CARD_COLUMNS)
_GROUP_WIDTH = len(SELECT_GROUPS.selected_columns)
_CARDS_BY_ID = CompiledStatement(SELECT_CARDS.where(among_parameter(cards.c.id, "ids")))
_DEPENDENTS = CompiledStatement(SELECT_DEPENDENTS)
_GROUP_BY_ID = CompiledStatement(SELECT_GROUPS_AND_RUNS.where(lines.c.id == bindparam("id")))
_RUN_BY_ID = CompiledStatement(SELECT_RUNS.where(runs.c.id == bindparam("id")))
_STAGE_STATES = CompiledStatement(
    select(cards.c.state).where(
        cards.c.run_id == bindparam("id"),
        cards.c.parent_id == 0,
        cards.c.kept_as.is_distinct_from("continued"),
    )
)
_SPEC = CompiledStatement(select(cards.c.spec).where(cards.c.id == bindparam("id")))
_RAISE_NOTICE = CompiledStatement(
    text(
        "INSERT INTO notices (run_id, kind, raised_at, due_at) VALUES (:run_id, :kind, :now, :now)"
        " ON CONFLICT (run_id, kind) DO UPDATE SET raised_at = :now, due_at = :now"
    )
)
_RUN_VALUES = (
    "status",
    "counts",
    "budget_usd",
    "cost_usd",
    "unknown_cost_attempts",
    "highest_costs",
    "finished_at",
)


class Transaction:
    """Nobody else writes to the runs that it changes. SharedTransaction is for when others do."""

    # The columns of cards whose pending changes are to be added, and not set.
    _added_columns: tuple[str, ...] = ()

    def __init__(
        self, connection: Connection, ask_time: Callable[[Connection], Callable[[], Moment]], node: str | None
    ) -> None:
        self.connection = connection
        self.node = node
        # Queues on which a card has become ready for a slot.
        self.woken_queues: set[str] = set()
        self._ask_time = ask_time
        self._time = ask_time(connection)
        self._now: float | None = None
        self._cards: dict[int, CardRow] = {}
        self._dependents: dict[int, list[CardRow]] = {}
        self._groups: dict[int, CardGroup] = {}
        self._runs: dict[str, RunRow] = {}
        self._counters_as_read: dict[int, dict[str, int]] = {}
        self._runs_as_read: dict[str, RunRow] = {}
        self._changes: dict[int, dict[str, Any]] = defaultdict(dict)
        self._events: list[dict[str, Any]] = []
        self._logs: list[dict[str, Any]] = []
        # The details of the unwritten `cost_unknown` events, by run, role and model.
        self._unknown_costs: dict[tuple[str, str | None, str | None], dict[str, Any]] = {}

    # Time

    # Not a cached_property: in Python 3.11 all instances share its lock, and this may wait for another transaction.
    @property
    def now(self) -> float:
        """The database's time once the transaction had its locks."""
        if self._now is None:
            self._now = self._time().now
        return self._now

    @property
    def monotonic_now(self) -> float:
        """This machine's monotonic clock had reached at least this by `now`."""
        return self._time().monotonic

    def lock_limits(self, names: Collection[str]) -> None:
        """Wait until no other transaction is using these limits or budgets. `now` moves on by that wait."""
        locks.take_limits(self.connection, names)
        self._time = self._ask_time(self.connection)
        self._now = None

    # Reading

    def card(self, card_id: int) -> CardRow:
        return self._cards.get(card_id) or self.cards([card_id])[card_id]

    def cards(self, ids: Iterable[int]) -> dict[int, CardRow]:
        """Those of the cards that exist."""
        ids = list(ids)
        for row in self._card_rows([each for each in ids if each not in self._cards]):
            self.adopt(row)
        return {each: self._cards[each] for each in ids if each in self._cards}

    def leased_cards(self, leases: Collection[Lease], *, to_end: bool = False) -> dict[int, CardRow]:
        """By id, the cards of these leases, which may have been lost. `to_end` says that their calls have ended."""
        found = self.cards(lease.card_id for lease in leases)
        if to_end:
            # Two queries for the batch, where the moves would make two for each card of a group.
            self.cards({card.parent_id for card in found.values() if card.parent_id})
            self._read_dependents([card.id for card in found.values() if card.has_dependents])
        return found

    def dependents(self, card: CardRow) -> list[CardRow]:
        if not card.has_dependents:
            return []
        if card.id not in self._dependents:
            self._read_dependents([card.id])
        return self._dependents[card.id]

    def find(self, statement: AnySelect, **parameters: Any) -> list[CardRow]:
        """Cards chosen by their present state."""
        self.flush()
        return [self.adopt(row) for row in self.connection.execute(statement, parameters).all()]

    def adopt(self, row: Sequence[Any]) -> CardRow:
        """The card for a row of SELECT_CARDS. One that was read before is returned instead, with its changes."""
        if row[0] not in self._cards:
            self._cards[row[0]] = CardRow(*row[: len(CARD_COLUMNS)])
        return self._cards[row[0]]

    def adopt_locked(self, row: Sequence[Any]) -> CardRow:
        """Like `adopt`, for a row that was read FOR UPDATE."""
        return self.adopt(row)

    def spec(self, card: CardRow) -> Spec:
        """Read on demand, as it may be large and few moves need it."""
        pending = self._changes.get(card.id, {}).get("spec")
        spec: Spec = pending or _SPEC.rows(self.connection, id=card.id)[0][0]
        return spec.copy()

    def group(self, group_id: int) -> CardGroup:
        if group_id not in self._groups:
            self.adopt_groups(_GROUP_BY_ID.rows(self.connection, id=group_id))
        return self._groups[group_id]

    def groups(self) -> list[CardGroup]:
        """Those that have been read so far."""
        return list(self._groups.values())

    def ask_groups(self, query: GroupQuery, **parameters: Any) -> Callable[[], None]:
        """Calling the result adds the groups to `groups`."""
        found = query.read.ask(self.connection, **parameters)
        return lambda: self.adopt_groups(found())

    def adopt_groups(self, rows: Sequence[Any]) -> None:
        """For rows of SELECT_GROUPS_AND_RUNS. Groups and runs that were read before keep their changes."""
        for row in rows:
            if row[0] not in self._groups:
                group = self._groups[row[0]] = CardGroup(*row[:_GROUP_WIDTH])
                self._counters_as_read[group.id] = group.counters()
                self._adopt_run(row[_GROUP_WIDTH:])

    def run(self, run_id: str) -> RunRow:
        if run_id not in self._runs:
            (row,) = _RUN_BY_ID.rows(self.connection, id=run_id)
            self._adopt_run(row)
        return self._runs[run_id]

    # Sharing a run with other transactions

    @property
    def may_claim_polls(self) -> bool:
        return True

    def can_share(self, run_id: ColumnElement[str]) -> ColumnElement[bool]:
        """For a query over many runs: true for those that this transaction may change."""
        return true()

    def ask_costs(self, run_ids: Collection[str]) -> Callable[[], None]:
        """Calling the result brings what these runs have spent up to date."""
        return lambda: None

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

    def count_children(self, parent: CardRow, opened: int, *, has_news: bool) -> None:
        """Add `opened`, which may be negative, to a parent's count of open children."""
        self.change(parent, open_children=parent.open_children + opened, has_news=parent.has_news or has_news)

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
        self._write_events_and_logs()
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

    def count_unknown_cost(self, run_id: str, role: str | None, model: str | None) -> None:
        """Attempts that end together share one event, because every quick card may be of unknown cost."""
        self.run(run_id).unknown_cost_attempts += 1
        key = (run_id, role, model)
        if key not in self._unknown_costs:
            self._unknown_costs[key] = {"attempts": 0, "role": role, "model": model}
            self.run_event(run_id, "cost_unknown", self._unknown_costs[key])
        self._unknown_costs[key]["attempts"] += 1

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

    def raise_notice(self, about: str, kind: str) -> None:
        """For the webhook. `about` is a run's id or a schedule's name. It replaces one that has not been sent."""
        _RAISE_NOTICE.run(self.connection, [{"run_id": about, "kind": kind, "now": self.now}])

    def log(self, lease: Lease, text: str) -> None:
        self._logs.append(
            {"run_id": lease.run_id, "card_id": lease.card_id, "attempt": lease.attempt, "text": text}
        )

    def flush(self) -> None:
        """Write the changed cards. Call this before a statement that reads what may have changed."""
        self._write_cards(list(self._changes))

    def close(self) -> None:
        self.flush()
        counters = {group.id: group.counters() for group in self._changed_groups()}
        changes = {key: {"active": any(each.values()), **each} for key, each in counters.items()}
        update_rows(self.connection, lines, changes)
        self._write_runs()
        self._write_events_and_logs()

    def _columns_on_entering(self, state: State) -> dict[str, Any]:
        ready_at = self.now if state == "ready" else None
        return {"state": state, "waiting_for": None, "claim_as": None, "due_at": None, "ready_at": ready_at}

    def _card_rows(self, ids: list[int]) -> Rows:
        return _CARDS_BY_ID.rows(self.connection, ids=ids) if ids else []

    def _read_dependents(self, ids: list[int]) -> None:
        self._dependents |= {card_id: [] for card_id in ids}
        for row in _DEPENDENTS.rows(self.connection, ids=ids) if ids else ():
            self._dependents[row[-1]].append(self.adopt(row))

    def _adopt_run(self, row: Sequence[Any]) -> None:
        if row[0] not in self._runs:
            as_read = self._runs_as_read[row[0]] = RunRow(*row)
            self._runs[as_read.id] = replace(
                as_read, counts=dict(as_read.counts), highest_costs=dict(as_read.highest_costs)
            )

    def _changed_groups(self) -> list[CardGroup]:
        return [each for each in self._groups.values() if each.counters() != self._counters_as_read[each.id]]

    def _changed_runs(self) -> list[RunRow]:
        return [run for run in self._runs.values() if run != self._runs_as_read[run.id]]

    def _write_cards(self, ids: list[int]) -> None:
        batches: dict[frozenset[str], dict[int, dict[str, Any]]] = defaultdict(dict)
        for card_id in ids:
            if changes := self._changes.pop(card_id):
                batches[frozenset(changes)][card_id] = changes
        for batch in batches.values():
            update_rows(self.connection, cards, batch, added=self._added_columns)

    def _write_runs(self) -> None:
        changed = self._changed_runs()
        ended = []
        for run in changed:
            before = self._runs_as_read[run.id].counts
            if any(run.counts.get(reason, 0) > before.get(reason, 0) for reason in NEEDS_PERSON):
                self.raise_notice(run.id, "run.needs_person")
            if status := "running" if run.is_moving else open_status(run.counts):
                run.status, run.finished_at = status, None
            elif run.finished_at is None:
                ended.append((run, _STAGE_STATES.ask(self.connection, id=run.id)))
        for run, stages in ended:
            run.status = final_status({state for (state,) in stages()})
            run.finished_at = self.now
            self.run_event(run.id, "run_finished", {"status": run.status})
            self.raise_notice(run.id, "run.finished")
        changes = {run.id: {name: getattr(run, name) for name in _RUN_VALUES} for run in changed}
        update_rows(self.connection, runs, changes)

    def _write_events_and_logs(self) -> None:
        insert_rows(self.connection, logs, self._logs)
        insert_rows(self.connection, events, self._events)
        self._logs, self._events, self._unknown_costs = [], [], {}
