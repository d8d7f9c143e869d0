"""Counts, samples and sums over many cards, for the web board and its metrics."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Integer,
    Text,
    and_,
    case,
    cast,
    func,
    select,
    text,
    type_coerce,
)

from dispatch.model.states import KEPT_FAILURES, NEEDS_PERSON, RETRIED
from dispatch.model.workflow.spec import approvers_of
from dispatch.store.queries.run_queries import RUN_NEEDS_PERSON, waits_for
from dispatch.store.rows import AnyRow
from dispatch.store.sql.statements import among
from dispatch.store.store import Store
from dispatch.store.tables import cards, events, from_json, lines, logs, runs

_CARD_ENDINGS = ("completed", "planned", "failed")
_ATTEMPT_ENDINGS = (*_CARD_ENDINGS, "attempt_failed")
_EVENTS_WITH_GROUPS = events.join(cards, cards.c.id == events.c.card_id).join(
    lines, lines.c.id == cards.c.line_id
)
_MOST_LOG_CHUNKS = 2000
_WRITERS_OF_EVENTS = text(
    "SELECT virtualtransaction FROM pg_locks WHERE relation = 'events'::regclass AND mode = 'RowExclusiveLock'"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class GroupSample(NamedTuple):
    """The cards of one card group that are in one state."""

    role_key: str
    state: str
    total: int
    first_ids: Sequence[int]


# One run


def latest_event_id(connection: Connection, run_id: str | None = None) -> int:
    latest = select(events.c.id).order_by(events.c.id.desc()).limit(1)
    if run_id is not None:
        latest = latest.where(events.c.run_id == run_id)
    return connection.scalar(latest) or 0


def sample_of_state(connection: Connection, run_id: str, state: str, size: int, *, newest: bool) -> list[int]:
    """The ids of the first cards in a state or, if `newest`, of its stages and then its last cards."""
    in_state = select(cards.c.id, cards.c.parent_id).where(cards.c.run_id == run_id, cards.c.state == state)
    # Stages are created first, so they have the lowest ids.
    first = connection.execute(in_state.order_by(cards.c.id).limit(size)).all()
    if not newest:
        return [row.id for row in first]
    stages = [row.id for row in first if not row.parent_id]
    last = connection.scalars(in_state.order_by(cards.c.id.desc()).limit(size))
    return list(dict.fromkeys([*stages, *last]))[:size]


def group_samples(connection: Connection, run_id: str, size: int) -> list[GroupSample]:
    """No index has both the card group and the state, so this reads every card of the run."""
    role_of = dict(connection.execute(select(lines.c.id, lines.c.role).where(lines.c.run_id == run_id)).all())
    first_id = func.min(cards.c.id)
    totals = (
        select(cards.c.line_id, cards.c.state, func.count(), first_id)
        .where(cards.c.run_id == run_id)
        .group_by(cards.c.line_id, cards.c.state)
    )
    samples = []
    for group_id, state, total, first in connection.execute(totals.order_by(first_id)).all():
        members = select(cards.c.id).where(
            cards.c.run_id == run_id, cards.c.state == state, cards.c.id >= first, cards.c.line_id == group_id
        )
        ids = connection.scalars(members.order_by(cards.c.id).limit(min(size, total))).all()
        samples.append(GroupSample(role_of[group_id], state, total, ids))
    return samples


def can_reopen(connection: Connection, run_id: str, card_id: int, *, errors: bool) -> bool:
    """Whether a retry would find a card to reopen below this one, or below 0 in the run. It stops at the first."""

    def is_looked_at(table: FromClause) -> ColumnElement[bool]:
        is_plain = table.c.kept_as.is_(None)
        return is_plain | table.c.kept_as.in_(KEPT_FAILURES) if errors else is_plain

    has_ended = cards.c.state.in_(RETRIED)
    ended = select(cards.c.parent_id).where(cards.c.run_id == run_id, has_ended, is_looked_at(cards))
    # A retry goes down from the top, and passes by all that is below a card which it keeps.
    above = ended.cte(recursive=True)
    parent = cards.alias()
    above = above.union(
        select(parent.c.parent_id).where(parent.c.id == above.c.parent_id, is_looked_at(parent))
    )
    return connection.scalar(select(above).where(above.c.parent_id == card_id).limit(1)) is not None


def log_tail_cursor(connection: Connection, run_id: str, card_id: int | None, characters: int) -> int:
    """The id after which about this much log follows, or 0 if that is all of it."""
    sizes = (
        select(logs.c.id, func.length(logs.c.text))
        .where(logs.c.run_id == run_id if card_id is None else logs.c.card_id == card_id)
        .order_by(logs.c.id.desc())
        .limit(_MOST_LOG_CHUNKS + 1)
    )
    total = 0
    for position, (chunk_id, size) in enumerate(connection.execute(sizes).all()):
        if total >= characters or position == _MOST_LOG_CHUNKS:
            return int(chunk_id)
        total += size
    return 0


def people_awaited(
    connection: Connection, run_id: str | None = None, reasons: Collection[str] = NEEDS_PERSON
) -> int:
    """One answer frees all the cards that a run's budget holds back, so they count as one."""
    which = RUN_NEEDS_PERSON if run_id is None else RUN_NEEDS_PERSON & (runs.c.id == run_id)
    # Runs that wait at the same place have the same counts, so grouping leaves little to decode.
    alike = select(runs.c.counts, func.count()).where(which).group_by(runs.c.counts)
    answers = 0
    for counts, number in connection.execute(alike):
        for reason in counts.keys() & reasons:
            answers += number if reason == "budget" else number * counts[reason]
    return answers


def approvers_awaited(connection: Connection) -> list[list[str]]:
    """The `approvers` of each waiting gate that has some."""
    gates = select(cards.c.spec).where(
        cards.c.run_id.in_(select(runs.c.id).where(waits_for("approval"))),
        cards.c.state == "waiting",
        cards.c.waiting_for == "approval",
        type_coerce(cards.c.spec, Text).contains('"approvers"'),
    )
    return [approvers for spec in connection.scalars(gates) if (approvers := approvers_of(spec))]


def cards_awaiting_people(connection: Connection, run_id: str, size: int) -> list[int]:
    """The ids of the first cards that `people_awaited` counts."""
    counts = connection.scalar(select(runs.c.counts).where(runs.c.id == run_id, RUN_NEEDS_PERSON)) or {}
    waiting = (
        select(cards.c.id).where(cards.c.run_id == run_id, cards.c.state == "waiting").order_by(cards.c.id)
    )
    ids: list[int] = []
    for reason in counts.keys() & NEEDS_PERSON:
        # Asking for no more than there are lets the scan stop at the last one.
        number = 1 if reason == "budget" else counts[reason]
        ids += connection.scalars(waiting.where(cards.c.waiting_for == reason).limit(min(number, size)))
    return sorted(ids)[:size]


# The whole store


def settled_event_id(store: Store) -> int:
    """An id up to which no event of any run is still to be committed. Only within a run are ids in commit order."""
    with store.read() as connection:
        latest = latest_event_id(connection)
        if store.database.has_single_writer:
            return latest
        # Whoever has drawn a lower id and not committed it is among these.
        writers = set(connection.scalars(_WRITERS_OF_EVENTS))
        while writers:
            time.sleep(0.005)
            writers &= set(connection.scalars(_WRITERS_OF_EVENTS))
    return latest


def latest_ids(connection: Connection, run_ids: Collection[str]) -> Sequence[AnyRow]:
    """For those of the runs that exist: its id, and those of its latest event and of its latest chunk of log."""
    latest = (
        select(table.c.id)
        # With an equality, PostgreSQL may walk back through the ids of all runs, and not use the run's index.
        .where(table.c.run_id.between(runs.c.id, runs.c.id))
        .order_by(table.c.run_id.desc(), table.c.id.desc())
        .limit(1)
        .scalar_subquery()
        for table in (events, logs)
    )
    return connection.execute(select(runs.c.id, *latest).where(among(runs.c.id, run_ids))).all()


def census(connection: Connection) -> tuple[Counter[str], Counter[str], int]:
    """Runs by status, cards by state or reason for waiting, and attempts of unknown cost."""
    written = type_coerce(runs.c.counts, Text)
    # Runs of one workflow end with the same counts, so grouping leaves little to decode.
    alike = select(runs.c.status, written, func.count(), func.sum(runs.c.unknown_cost_attempts))
    by_status: Counter[str] = Counter()
    by_column: Counter[str] = Counter()
    unknown_costs = 0
    for status, counts, number, unknown in connection.execute(alike.group_by(runs.c.status, written)):
        by_status[status] += number
        if status != "moved":
            by_column.update({column: each * number for column, each in from_json(counts).items()})
        unknown_costs += unknown
    return by_status, by_column, unknown_costs


def attempt_durations(connection: Connection, ids: range, bounds: Sequence[float]) -> Sequence[AnyRow]:
    """Attempts that ended in these events: queue, how, index of the first bound that holds, number, seconds."""
    start = events.alias("start")
    its_start = and_(
        start.c.card_id == events.c.card_id, start.c.attempt == events.c.attempt, start.c.kind == "started"
    )
    seconds = events.c.at - start.c.at
    bucket = case(*((seconds <= bound, index) for index, bound in enumerate(bounds)), else_=len(bounds))
    ended = (
        select(lines.c.queue, events.c.kind, bucket.label("bucket"), seconds.label("seconds"))
        # An outer join makes the planner begin with the new events, and not with every attempt's start.
        .select_from(_EVENTS_WITH_GROUPS.outerjoin(start, its_start))
        .where(_among(ids, _ATTEMPT_ENDINGS))
        .subquery()
    )
    groups = ended.c["queue", "kind", "bucket"]
    sums = select(*groups, func.count(ended.c.seconds), func.coalesce(func.sum(ended.c.seconds), 0))
    return connection.execute(sums.group_by(*groups)).all()


def repeated_events(connection: Connection, ids: range, kinds: Collection[str]) -> Sequence[AnyRow]:
    """Of these events, those of these kinds: queue, kind, detail, and how many are alike in those."""
    groups = (lines.c.queue, events.c.kind, events.c.detail)
    alike = select(*groups, func.count()).select_from(_EVENTS_WITH_GROUPS).where(_among(ids, kinds))
    return connection.execute(alike.group_by(*groups)).all()


def last_event_before(connection: Connection, moment: float) -> int:
    # Events have no index by time, but their ids are all but in time order, so this reads only the later ones.
    earlier = select(events.c.id).where(events.c.at < moment).order_by(events.c.id.desc()).limit(1)
    return connection.scalar(earlier) or 0


def finished_since(connection: Connection, moment: float) -> Counter[str]:
    """How many cards, by queue."""
    recent = select(lines.c.queue, func.count()).select_from(_EVENTS_WITH_GROUPS)
    recent = recent.where(
        events.c.id > last_event_before(connection, moment), events.c.kind.in_(_CARD_ENDINGS)
    )
    return Counter(dict(connection.execute(recent.group_by(lines.c.queue)).all()))


def finishes_by_minute(connection: Connection, ids: range) -> Sequence[AnyRow]:
    """Cards that finished in these events: the minute since the epoch, how, and how many."""
    # A cast truncates in SQLite and rounds in PostgreSQL, and not every SQLite has floor().
    minutes = events.c.at / 60
    minute = cast(minutes if connection.dialect.name == "sqlite" else func.floor(minutes), Integer)
    finished = select(minute.label("minute"), events.c.kind).where(_among(ids, _CARD_ENDINGS)).subquery()
    return connection.execute(select(finished, func.count()).group_by(*finished.c)).all()


def _among(ids: range, kinds: Collection[str]) -> ColumnElement[bool]:
    return and_(events.c.id >= ids.start, events.c.id < ids.stop, events.c.kind.in_(kinds))
