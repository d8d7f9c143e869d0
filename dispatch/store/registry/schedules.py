"""Schedules and their ticks. A tick is dealt with once, because its record and the move to the next are one commit."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, and_, bindparam, delete, insert, not_, or_, select, update

from dispatch.model.errors import NotFound, unknown_name
from dispatch.model.names import REGISTERED_NAME
from dispatch.model.views.registry import Overlap, Tick
from dispatch.store.notices import Notice
from dispatch.store.sql.database import upsert
from dispatch.store.sql.statements import CompiledStatement
from dispatch.store.tables import runs, schedules, ticks
from dispatch.store.transaction import Transaction

KEPT_TICKS = 1000
# A clock that goes back by less is waited for, so that no tick comes twice. Debian's cron draws the line here too.
SET_BACK_SECONDS = 3 * 3600
# The webhook's type for a tick that should have started a run, and has not.
NOTICE = "schedule.failed"
_ANNOUNCED = ("retrying", "failed", "missed")

_NOW = bindparam("now", type_=schedules.c.next_at.type)
_IS_DUE = and_(
    not_(schedules.c.paused),
    or_(
        and_(schedules.c.next_at <= _NOW, schedules.c.claimed_until <= _NOW),
        schedules.c.moved_at > _NOW + SET_BACK_SECONDS,
    ),
)
_DUE_IDS = CompiledStatement(select(schedules.c.id).where(_IS_DUE))


@dataclass(frozen=True)
class Schedule:
    """A row of the table."""

    id: int
    name: str
    workflow: str
    cron: str
    timezone: str
    # "values" by name and, for those that are files, "sent_files": their blobs.
    parameters: dict[str, Any]
    overlap: Overlap
    created_by: str
    paused: bool
    next_at: float
    moved_at: float
    claimed_until: float

    @property
    def submitter(self) -> str:
        """What its runs have as `submitted_by`."""
        return f"schedule {self.name}"


def add(transaction: Transaction, **settings: Any) -> bool:
    """False if the name is taken."""
    row = upsert(transaction.connection, schedules).values(
        **settings, paused=False, moved_at=transaction.now, claimed_until=0
    )
    return transaction.connection.scalar(row.on_conflict_do_nothing().returning(schedules.c.id)) is not None


def all_schedules(connection: Connection) -> list[Schedule]:
    return [
        Schedule(**row) for row in connection.execute(select(schedules).order_by(schedules.c.name)).mappings()
    ]


def named(connection: Connection, name: str, *, lock: bool = False) -> Schedule:
    chosen = select(schedules).where(schedules.c.name == name)
    if lock:
        chosen = chosen.with_for_update()
    # A database refuses some text, so other names are not even asked for.
    if re.fullmatch(REGISTERED_NAME, name) and (row := connection.execute(chosen).mappings().first()):
        return Schedule(**row)
    raise NotFound(unknown_name("schedule", name[:100], connection.scalars(select(schedules.c.name))))


def remove(transaction: Transaction, schedule: Schedule) -> None:
    transaction.connection.execute(delete(schedules).where(schedules.c.id == schedule.id))
    transaction.connection.execute(delete(ticks).where(ticks.c.schedule_id == schedule.id))


def set_paused(transaction: Transaction, schedule: Schedule, paused: bool) -> None:
    transaction.connection.execute(
        update(schedules).where(schedules.c.id == schedule.id).values(paused=paused)
    )


def ask_due(transaction: Transaction) -> Callable[[], list[int]]:
    """The question travels with the transaction's next, so it costs no round trip."""
    answer = _DUE_IDS.ask(transaction.connection, now=transaction.now)
    return lambda: [schedule_id for (schedule_id,) in answer()]


def claim(transaction: Transaction, schedule_id: int, seconds: float) -> Schedule | None:
    """None unless it is due. A claim only spares the other nodes the work of preparing the same run."""
    due = update(schedules).where(schedules.c.id == schedule_id, _IS_DUE)
    claimed = due.values(claimed_until=transaction.now + seconds).returning(schedules)
    row = transaction.connection.execute(claimed, {"now": transaction.now}).mappings().first()
    return Schedule(**row) if row else None


def record_tick(transaction: Transaction, schedule: Schedule, tick: Tick, next_at: float) -> bool:
    """False, with nothing changed, if the schedule has been moved on, paused or removed since it was read."""
    return _record(transaction, schedule, tick, next_at=next_at, moved_at=transaction.now, claimed_until=0)


def record_failed_try(transaction: Transaction, schedule: Schedule, tick: Tick, again_at: float) -> bool:
    """Like `record_tick`, but the tick stays due."""
    return _record(transaction, schedule, tick, claimed_until=again_at)


def _record(transaction: Transaction, schedule: Schedule, tick: Tick, **changes: float) -> bool:
    connection = transaction.connection
    is_as_read = (
        schedules.c.id == schedule.id,
        schedules.c.next_at == schedule.next_at,
        schedules.c.moved_at == schedule.moved_at,
        not_(schedules.c.paused),
    )
    if not connection.execute(update(schedules).where(*is_as_read).values(**changes)).rowcount:
        return False
    ours = ticks.c.schedule_id == schedule.id
    connection.execute(delete(ticks).where(ours, ticks.c.outcome == "retrying"))
    connection.execute(insert(ticks), {"schedule_id": schedule.id, **dict(tick)})
    newest_too_old = select(ticks.c.id).where(ours).order_by(ticks.c.id.desc()).offset(KEPT_TICKS).limit(1)
    connection.execute(
        delete(ticks).where(ours, ticks.c.id <= newest_too_old.correlate(None).scalar_subquery())
    )
    # A tick that is tried again keeps its `at`, so only its first failure is announced.
    if tick.outcome in _ANNOUNCED and tick.at == transaction.now:
        transaction.raise_notice(schedule.name, NOTICE)
    return True


def announced_tick(connection: Connection, notice: Notice) -> tuple[Schedule, Tick] | None:
    """None if the tick has started since, or the schedule is gone."""
    with suppress(NotFound):
        schedule = named(connection, notice.run_id)
        for tick in latest_ticks(connection, schedule, KEPT_TICKS):
            if tick.outcome in _ANNOUNCED and tick.at == notice.raised_at:
                return schedule, tick
    return None


def retrying_tick(connection: Connection, schedule: Schedule) -> Tick | None:
    return next((tick for tick in latest_ticks(connection, schedule, 1) if tick.outcome == "retrying"), None)


def latest_ticks(connection: Connection, schedule: Schedule, limit: int) -> list[Tick]:
    """Newest first."""
    latest = select(ticks).where(ticks.c.schedule_id == schedule.id).order_by(ticks.c.id.desc()).limit(limit)
    return [Tick.from_stored(dict(row)) for row in connection.execute(latest).mappings()]


def unfinished_run(connection: Connection, schedule: Schedule) -> str | None:
    is_ours = runs.c.submitted_by == schedule.submitter
    found: str | None = connection.scalar(
        select(runs.c.id).where(is_ours, runs.c.status.in_(("running", "waiting"))).limit(1)
    )
    return found
