"""The webhook's outbox. The ledger raises notices; nodes that have a webhook take them from here."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, select, update

from dispatch.store.ledger import Ledger
from dispatch.store.tables import notices

# Older news is not sent: it would be a flood on the day that a webhook is first set.
KEEP_SECONDS = 3600


@dataclass(frozen=True)
class Notice:
    run_id: str
    kind: str
    raised_at: float


def any_due(connection: Connection, now: float) -> bool:
    return bool(connection.scalar(select(exists().where(notices.c.due_at <= now))))


def any_recent(connection: Connection, since: float) -> bool:
    return bool(connection.scalar(select(exists().where(notices.c.raised_at > since))))


def take(ledger: Ledger, seconds: float) -> Notice | None:
    """The next notice, which no other node gets for this long."""
    ledger.connection.execute(delete(notices).where(notices.c.raised_at < ledger.now - KEEP_SECONDS))
    due = select(*notices.c["run_id", "kind", "raised_at"]).where(notices.c.due_at <= ledger.now)
    if (row := ledger.connection.execute(due.order_by(notices.c.due_at).limit(1)).first()) is None:
        return None
    postpone(ledger, notice := Notice(*row), seconds)
    return notice


def postpone(ledger: Ledger, notice: Notice, seconds: float) -> None:
    ledger.connection.execute(update(notices).where(_is(notice)).values(due_at=ledger.now + seconds))


def remove(ledger: Ledger, notice: Notice) -> None:
    ledger.connection.execute(delete(notices).where(_is(notice)))


def _is(notice: Notice) -> ColumnElement[bool]:
    # If it was raised again meanwhile, that is new news and stays.
    return and_(
        notices.c.run_id == notice.run_id,
        notices.c.kind == notice.kind,
        notices.c.raised_at == notice.raised_at,
    )
