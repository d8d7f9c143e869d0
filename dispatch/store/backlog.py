"""Which card groups a node looks at, so that a claim costs the same however many runs are waiting.

A claim reads only the front of each queue: the groups of the highest priority and the oldest runs. So runs that have
begun are finished before thousands more are opened. If the front is held back, as by a full limit, the node searches
further in a read of its own, and names what it found to its next claims.
"""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from sqlalchemy import bindparam, exists, literal_column, select, text

from dispatch.store.moves.admission import Admission
from dispatch.store.row_queries import SELECT_GROUPS_AND_RUNS, GroupQuery
from dispatch.store.rows import AnySelect, CardGroup
from dispatch.store.sql import locks
from dispatch.store.sql.round_trips import Answer
from dispatch.store.sql.statements import CompiledStatement, among_parameter, any_of
from dispatch.store.tables import NEEDS_POLLS, NEEDS_SLOTS, cards, lines
from dispatch.store.transaction import Transaction

# How many groups the front of a queue has.
FRONT = 32


def _queue_names() -> AnySelect:
    """Steps from one name in the index to the next, and so does not read every group."""
    first = select(lines.c.queue).where(text("active")).order_by(lines.c.queue).limit(literal_column("1"))
    names = select(first.scalar_subquery().label("name")).cte("names", recursive=True)
    following = first.where(lines.c.queue > names.c.name).scalar_subquery()
    names = names.union_all(select(following).select_from(names).where(names.c.name.is_not(None)))
    return select(names.c.name).where(names.c.name.is_not(None))


def _in_order(queue: str, need: str) -> str:
    return f"SELECT id FROM lines WHERE queue = {queue} AND {need} ORDER BY priority DESC, submitted_at, id"


def _page(need: str) -> CompiledStatement:
    ids = text(f"{_in_order(':queue', need)} LIMIT :size OFFSET :start").columns(lines.c.id)
    return CompiledStatement(SELECT_GROUPS_AND_RUNS.where(any_of(lines.c.id, ids)))


def _front(each_queue: str, further: str) -> GroupQuery:
    """One statement for any number of queues. The databases differ in how they run a query for each of a list."""
    fronts = [
        each_queue.format(f"{_in_order('queues.value', need)} LIMIT {FRONT}")
        for need in (NEEDS_SLOTS, NEEDS_POLLS)
    ]
    ids = text(" UNION ALL ".join([*fronts, further])).columns(lines.c.id)
    return GroupQuery(any_of(lines.c.id, ids))


_FRONTS = {
    "postgresql": _front(
        "SELECT id FROM json_array_elements_text(:queues) AS queues, LATERAL ({}) AS front",
        "SELECT CAST(value AS bigint) FROM json_array_elements_text(:ids)",
    ),
    "sqlite": _front(
        "SELECT front.id FROM json_each(:queues) AS queues CROSS JOIN lines AS front ON front.id IN ({})",
        "SELECT value FROM json_each(:ids)",
    ),
}
_ACTIVE_QUEUES = CompiledStatement(_queue_names())
_PAGES = {need: _page(need) for need in (NEEDS_SLOTS, NEEDS_POLLS)}
_WITH_STOP_DUE = CompiledStatement(
    select(lines.c.id).where(
        among_parameter(lines.c.id, "ids"),
        exists().where(
            cards.c.line_id == lines.c.id, cards.c.stop_at <= bindparam("now"), cards.c.lease.is_(None)
        ),
    )
)


@dataclass
class Found:
    # Groups with a card, a poll or a stop that could start now.
    startable: list[CardGroup] = field(default_factory=list)
    # The ids of those of them that are behind the front.
    behind_front: list[int] = field(default_factory=list)
    # Runs with ready cards that only a new budget could start.
    out_of_budget: set[str] = field(default_factory=set)


def ask_active_queues(transaction: Transaction) -> Answer:
    return _ACTIVE_QUEUES.ask(transaction.connection)


def ask_front(
    transaction: Transaction, queues: Collection[str], further_ids: Collection[int] = ()
) -> Callable[[], None]:
    """Calling the result adds the front of these queues, and the further groups, to the transaction's groups."""
    locks.take(transaction.connection, shared=[locks.PAUSES])
    front = _FRONTS[transaction.connection.dialect.name]
    return transaction.ask_groups(front, queues=json.dumps(list(queues)), ids=json.dumps(list(further_ids)))


def search(transaction: Transaction, queues: Collection[str], is_unfit: Callable[[CardGroup], bool]) -> Found:
    """Read each queue until it has given a front's worth of runs that could start something. It changes nothing."""
    found = Found()
    for queue in queues:
        for need in (NEEDS_SLOTS, NEEDS_POLLS):
            run_ids: set[str] = set()
            for start, page in _pages(transaction, queue, need):
                fit = [group for group in page if not is_unfit(group)]
                startable = (
                    _with_room(transaction, fit, found)
                    if need == NEEDS_SLOTS
                    else _with_call_due(transaction, fit)
                )
                for group in startable:
                    # Behind the front a run gets one group, so that a run with many hides no other.
                    if start and (group.run_id in run_ids or len(run_ids) >= FRONT):
                        continue
                    run_ids.add(group.run_id)
                    found.startable.append(group)
                    if start:
                        found.behind_front.append(group.id)
                if len(run_ids) >= FRONT:
                    break
    return found


def _pages(transaction: Transaction, queue: str, need: str) -> Iterator[tuple[int, list[CardGroup]]]:
    """Each page's position and groups. Every page is as long as all before it, so few are needed."""
    start = 0
    while True:
        size = start or FRONT
        rows = _PAGES[need].rows(transaction.connection, queue=queue, start=start, size=size)
        transaction.adopt_groups(rows)
        page = sorted((transaction.group(row[0]) for row in rows), key=lambda group: group.place)
        if not page or (need == NEEDS_SLOTS and page[0].paused):
            return
        yield start, page
        if len(page) < size:
            return
        start += size


def _with_room(transaction: Transaction, groups: list[CardGroup], found: Found) -> list[CardGroup]:
    groups = [group for group in groups if not transaction.run(group.run_id).is_moving]
    admission = Admission(transaction, groups)
    found.out_of_budget |= {group.run_id for group in groups if admission.is_out_of_budget(group)}
    startable = []
    for group in groups:
        if group.to_resume:
            startable.append(group)
        elif admission.room(group):
            # Groups that share a limit must not all count the same room.
            admission.admit(group)
            startable.append(group)
    return startable


def _with_call_due(transaction: Transaction, groups: list[CardGroup]) -> list[CardGroup]:
    due = {group.id for group in groups if group.to_poll and not transaction.run(group.run_id).is_moving}
    if stopping := [group.id for group in groups if group.to_stop]:
        due |= {
            row[0] for row in _WITH_STOP_DUE.rows(transaction.connection, ids=stopping, now=transaction.now)
        }
    return [group for group in groups if group.id in due]
