"""The webhook's outbox. A transaction adds notices; nodes that have a webhook take them from here."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, select, update

from dispatch.store.sql import locks
from dispatch.store.tables import notices
from dispatch.store.transaction import Transaction

# Older notices are not sent: they would be a flood on the day that a webhook is first set.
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


def take(transaction: Transaction, seconds: float) -> Notice | None:
    """The next notice, which no other node gets for this long."""
    locks.take(transaction.connection, ["notices"])
    transaction.connection.execute(
        delete(notices).where(notices.c.raised_at < transaction.now - KEEP_SECONDS)
    )
    due = select(*notices.c["run_id", "kind", "raised_at"]).where(notices.c.due_at <= transaction.now)
    row = transaction.connection.execute(due.order_by(notices.c.due_at).limit(1)).first()
    if row is None:
        return None
    notice = Notice(*row)
    postpone(transaction, notice, seconds)
    return notice


def postpone(transaction: Transaction, notice: Notice, seconds: float) -> None:
    transaction.connection.execute(
        update(notices).where(_row_of(notice)).values(due_at=transaction.now + seconds)
    )


def remove(transaction: Transaction, notice: Notice) -> None:
    transaction.connection.execute(delete(notices).where(_row_of(notice)))


def _row_of(notice: Notice) -> ColumnElement[bool]:
    # A notice that was raised again meanwhile does not match, so it is sent again.
    return and_(
        notices.c.run_id == notice.run_id,
        notices.c.kind == notice.kind,
        notices.c.raised_at == notice.raised_at,
    )
