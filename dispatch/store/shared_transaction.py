"""A node's transaction on PostgreSQL, which shares its runs with other nodes' transactions.

It changes only the cards that it *owns*: those whose lease it holds, and those whose rows it has locked. Any other
change raises NeedsWholeRun, and the move is made again with the run to itself.

What every card of a run touches is its parent's count of open children, and the counters of its card group and run.
These are written as differences, in the round trip that commits, so no lock on them is held while a node thinks.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, union

from dispatch.model.states import NEEDS_PERSON, UNFINISHED
from dispatch.store.row_queries import (
    CARD_COLUMNS,
    CARD_LOCK_ORDER,
    SELECT_CARDS,
    SELECT_DEPENDENTS,
    SELECT_GROUPS_AND_RUNS,
    SELECT_RUNS,
    GroupQuery,
)
from dispatch.store.rows import GROUP_COUNTERS, CardGroup, CardRow, Lease, RunRow
from dispatch.store.sql import locks, round_trips
from dispatch.store.sql.database import Moment
from dispatch.store.sql.round_trips import Rows
from dispatch.store.sql.statements import CompiledStatement, among_parameter, any_of, postgres_array
from dispatch.store.tables import cards, lines, runs, to_json
from dispatch.store.transaction import Transaction

_IS_CHOSEN = among_parameter(cards.c.id, "ids")
_CARDS_AND_PARENTS = CompiledStatement(
    SELECT_CARDS.where(
        any_of(
            cards.c.id,
            union(*(select(each).where(_IS_CHOSEN).correlate(None) for each in cards.c["id", "parent_id"])),
        )
    )
)
_LOCK_DEPENDENTS = CompiledStatement(SELECT_DEPENDENTS.order_by(cards.c.id).with_for_update(of=cards))
_GROUPS_OF_RUNS = CompiledStatement(SELECT_GROUPS_AND_RUNS.where(among_parameter(lines.c.run_id, "ids")))
_LOCK_CARDS = CompiledStatement(
    select(cards.c.id).where(_IS_CHOSEN).order_by(*CARD_LOCK_ORDER).with_for_update()
)
_CARDS = CompiledStatement(SELECT_CARDS.where(_IS_CHOSEN))
_CHOSEN_RUNS = SELECT_RUNS.where(among_parameter(runs.c.id, "ids"))
_RUNS = CompiledStatement(_CHOSEN_RUNS)
_LOCK_RUNS = CompiledStatement(_CHOSEN_RUNS.order_by(runs.c.id).with_for_update(of=runs))

_SUMS = {name: f"lines.{name} + more.{name}" for name in GROUP_COUNTERS}
_ADD_TO_GROUPS = f"""
    UPDATE lines SET {", ".join(f"{name} = {total}" for name, total in _SUMS.items())},
        active = {" + ".join(_SUMS.values())} > 0
    FROM json_populate_recordset(NULL::lines, %s) AS more WHERE lines.id = more.id AND lines.id = ANY(%s)
"""
_ADD_TO_RUNS = """
    UPDATE runs SET
        cost_usd = runs.cost_usd + more.cost_usd,
        unknown_cost_attempts = runs.unknown_cost_attempts + more.unknown_cost_attempts,
        counts = (
            SELECT json_object_agg(key, total)::text FROM (
                SELECT key, sum(value::bigint) AS total FROM (
                    SELECT * FROM json_each_text(runs.counts::json)
                    UNION ALL SELECT * FROM json_each_text(more.counts::json)
                ) AS counted GROUP BY key
            ) AS totals WHERE total <> 0
        )
    FROM json_populate_recordset(NULL::runs, %s) AS more WHERE runs.id = more.id AND runs.id = ANY(%s)
"""


class NeedsWholeRun(Exception):
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id


class SharedTransaction(Transaction):
    _added_columns = ("open_children",)

    def __init__(
        self,
        connection: Connection,
        ask_time: Callable[[Connection], Callable[[], Moment]],
        node: str | None,
        run_ids: Collection[str],
    ) -> None:
        """The locks of these runs must be shared already."""
        super().__init__(connection, ask_time, node)
        self._shared_runs = set(run_ids)
        self._owned: set[int] = set()
        self._when_current: dict[CardRow, Callable[[Transaction, CardRow], None]] = {}

    # Reading

    def leased_cards(self, leases: Collection[Lease], *, to_end: bool = False) -> dict[int, CardRow]:
        unread = [lease for lease in leases if lease.card_id not in self._cards]
        if unread:
            self._read_ahead(unread, to_end)
        found = {
            lease.card_id: self._cards[lease.card_id] for lease in leases if lease.card_id in self._cards
        }
        for lease in leases:
            if lease.card_id in found and found[lease.card_id].lease == lease.token:
                self._owned.add(lease.card_id)
        return found

    def ask_groups(self, query: GroupQuery, **parameters: Any) -> Callable[[], None]:
        """A run that a command has to itself is passed over. The groups are read after their runs are locked."""
        locked = query.share_runs.ask(self.connection, **parameters)
        found = query.read.ask(self.connection, **parameters)

        def adopt() -> None:
            self._shared_runs.update(run_id for run_id, is_shared in locked() if is_shared)
            self.adopt_groups([row for row in found() if row[1] in self._shared_runs])

        return adopt

    def can_share(self, run_id: ColumnElement[str]) -> ColumnElement[bool]:
        return locks.try_to_share_run(run_id)

    def adopt_locked(self, row: Sequence[Any]) -> CardRow:
        card = self.adopt(row)
        if card.id not in self._owned:
            self._catch_up_card(card, row)
            self._owned.add(card.id)
        return card

    def ask_costs(self, run_ids: Collection[str]) -> Callable[[], None]:
        answer = _RUNS.ask(self.connection, ids=run_ids) if run_ids else list
        return lambda: self._catch_up_runs(answer())

    # Sharing a run with other transactions

    @property
    def may_claim_polls(self) -> bool:
        # A poll may be a parent's. Locking it before the parents that are still to be written could deadlock.
        return not any(self._cards[card_id].children for card_id in self._changes)

    def require_run(self, run_id: str) -> None:
        raise NeedsWholeRun(run_id)

    def when_current(self, card: CardRow, move: Callable[[Transaction, CardRow], None]) -> None:
        self._when_current[card] = move

    # Writing

    def change(self, card: CardRow, **changes: Any) -> None:
        if card.id not in self._owned or "open_children" in changes:
            raise NeedsWholeRun(card.run_id)
        super().change(card, **changes)

    def count_children(self, parent: CardRow, opened: int, *, has_news: bool) -> None:
        pending = self._changes[parent.id]
        pending["open_children"] = pending.get("open_children", 0) + opened
        parent.open_children += opened
        if has_news:
            pending["has_news"] = parent.has_news = True

    def change_all(self, where: ColumnElement[bool], **changes: Any) -> None:
        raise AssertionError("a move of many cards must call require_run first")

    def flush(self) -> None:
        """Parents wait for `close`, because other nodes write to their rows too."""
        leaves = [card_id for card_id in self._changes if not self._cards[card_id].children]
        self._lock_cards(leaves)
        self._write_cards(leaves)

    def close(self) -> None:
        self._lock_cards(list(self._changes))
        changed_runs = self._changed_runs()
        # Ids are drawn under the lock of the run's row. So they are in commit order, and a follower misses none.
        run_ids = {
            *(run.id for run in changed_runs),
            *(row["run_id"] for row in (*self._events, *self._logs)),
        }
        run_ids |= {self._cards[card_id].run_id for card_id in self._changes}
        if not run_ids:
            return
        current_runs = _LOCK_RUNS.ask(self.connection, ids=run_ids)
        if self._nothing_else_can_follow(changed_runs):
            self._write_cards(list(self._changes))
            self._add_to_runs(changed_runs)
        else:
            self._make_moves_that_waited()
            self._catch_up_runs(current_runs())
            self._write_cards(list(self._changes))
            self._write_runs()
        self._add_to_groups()
        self._write_events_and_logs()

    def _read_ahead(self, leases: Collection[Lease], to_end: bool) -> None:
        """All that the usual moves on these cards need, in one round trip."""
        ids = [lease.card_id for lease in leases]
        card_rows = (_CARDS_AND_PARENTS if to_end else _CARDS).ask(self.connection, ids=ids)
        group_rows = _GROUPS_OF_RUNS.ask(self.connection, ids={lease.run_id for lease in leases})
        if to_end:
            dependents = defaultdict(list)
            for row in _LOCK_DEPENDENTS.rows(self.connection, ids=ids):
                dependents[row[-1]].append(self.adopt_locked(row))
            self._dependents |= {card_id: dependents[card_id] for card_id in ids}
        for row in card_rows():
            self.adopt(row)
        self.adopt_groups(group_rows())

    def _lock_cards(self, ids: list[int]) -> None:
        if ids:
            _LOCK_CARDS.run(self.connection, [{"ids": ids}])

    def _nothing_else_can_follow(self, changed_runs: list[RunRow]) -> bool:
        """Whether no parent can be due and no run's status can change, whatever other nodes have done meanwhile."""
        owned = [self._cards[card_id] for card_id in self._owned if self._cards[card_id].lease]
        with_open_child = {card.parent_id for card in owned if card.state in UNFINISHED}
        with_running_card = {card.run_id for card in owned if card.state == "running"}
        for parent in self._when_current:
            waits_for_all = parent.waiting_for == "children" and not parent.wake_on_any
            if not waits_for_all or parent.id in self._owned or parent.id not in with_open_child:
                return False
        for run in changed_runs:
            before = self._runs_as_read[run.id]
            needs_person = any(run.counts.get(each, 0) > before.counts.get(each, 0) for each in NEEDS_PERSON)
            if needs_person or run.id not in with_running_card or run.highest_costs != before.highest_costs:
                return False
        return True

    def _make_moves_that_waited(self) -> None:
        if not self._when_current:
            return
        for row in _CARDS.rows(self.connection, ids=[card.id for card in self._when_current]):
            card = self._cards[row[0]]
            self._catch_up_card(card, row)
            self._owned.add(card.id)
            self._when_current[card](self, card)

    def _catch_up_card(self, card: CardRow, row: Sequence[Any]) -> None:
        """Take what other nodes have written, and keep this transaction's changes on top of it."""
        pending = self._changes.get(card.id, {})
        for column, value in zip(CARD_COLUMNS, row, strict=False):
            if column.name == "open_children":
                card.open_children = value + pending.get("open_children", 0)
            elif column.name not in pending:
                setattr(card, column.name, value)

    def _catch_up_runs(self, rows: Rows) -> None:
        for row in rows:
            current = RunRow(*row)
            run = self.run(current.id)
            before = self._runs_as_read[run.id]
            counts = _difference(current.counts, _difference(before.counts, run.counts))
            run.counts = {name: number for name, number in counts.items() if number}
            run.cost_usd = current.cost_usd + (run.cost_usd - before.cost_usd)
            run.unknown_cost_attempts += current.unknown_cost_attempts - before.unknown_cost_attempts
            run.highest_costs = _merged_costs(before.highest_costs, run.highest_costs, current.highest_costs)
            run.status, run.finished_at = current.status, current.finished_at
            self._runs_as_read[run.id] = current

    def _add_to_runs(self, changed: list[RunRow]) -> None:
        rows = []
        for run in changed:
            before = self._runs_as_read[run.id]
            rows.append(
                {
                    "id": run.id,
                    "cost_usd": run.cost_usd - before.cost_usd,
                    "unknown_cost_attempts": run.unknown_cost_attempts - before.unknown_cost_attempts,
                    "counts": _difference(run.counts, before.counts),
                }
            )
        if rows:
            self._add(_ADD_TO_RUNS, rows)

    def _add_to_groups(self) -> None:
        def added(group: CardGroup) -> dict[str, int]:
            return {"id": group.id, **_difference(group.counters(), self._counters_as_read[group.id])}

        if rows := [added(group) for group in self._changed_groups()]:
            self._add(_ADD_TO_GROUPS, rows)

    def _add(self, sql: str, rows: Sequence[Mapping[str, Any]]) -> None:
        # Naming the ids keeps a plan that was made for a small table from reading all of a big one.
        round_trips.run(self.connection, sql, [to_json(rows), postgres_array(row["id"] for row in rows)])


def _difference(counts: dict[str, int], others: dict[str, int]) -> dict[str, int]:
    return {name: counts.get(name, 0) - others.get(name, 0) for name in counts | others}


def _merged_costs(
    before: dict[str, float | None], ours: dict[str, float | None], theirs: dict[str, float | None]
) -> dict[str, float | None]:
    """Where both have changed a role's highest cost, a known one beats an unknown one, and a higher a lower."""
    merged = dict(theirs)
    for role, cost in ours.items() - before.items():
        if (role, theirs.get(role)) in before.items() or theirs.get(role) is None:
            merged[role] = cost
        elif cost is not None:
            merged[role] = max(cost, theirs[role] or 0)
    return merged
