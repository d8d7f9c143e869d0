"""The webhook's outbox. A transaction adds notices; nodes that have a webhook take them from here.

Notices are raised whether or not there is a webhook, since not every process knows of it. Those that were raised
while it was off are deleted when it is turned on.
"""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, select, update

from dispatch.store.sql import locks
from dispatch.store.sql.database import upsert
from dispatch.store.store import Store
from dispatch.store.tables import notices, webhook
from dispatch.store.transaction import Transaction

# The webhook stays on for this long after the last node or command that had it, so a restart loses nothing.
_STAYS_ON_SECONDS = 3600


@dataclass(frozen=True)
class Notice:
    # For a notice about a schedule, its name.
    run_id: str
    kind: str
    raised_at: float


def turn_on(store: Store) -> None:
    """Call this before a move that may raise a notice."""
    with store.write() as transaction:
        locks.take(transaction.connection, ["notices"])
        drop_unwanted(transaction)
        keep_on(transaction)


def drop_unwanted(transaction: Transaction) -> None:
    """Delete the notices that were raised while the webhook was off."""
    off_since = _on_until(transaction.connection)
    if off_since < transaction.now:
        # One that has been tried was raised for a webhook, even in a release that did not note that.
        is_untried = notices.c.due_at == notices.c.raised_at
        transaction.connection.execute(delete(notices).where(notices.c.raised_at >= off_since, is_untried))


def keep_on(transaction: Transaction) -> None:
    until = {"on_until": transaction.now + _STAYS_ON_SECONDS}
    insert = upsert(transaction.connection, webhook).values(id=1, **until)
    transaction.connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=until))


def turn_off(store: Store) -> None:
    with store.read() as connection:
        was_on = is_on(connection, store.now(connection))
    if was_on:
        with store.write() as transaction:
            transaction.connection.execute(update(webhook).values(on_until=transaction.now))


def is_on(connection: Connection, now: float) -> bool:
    return _on_until(connection) > now


def any_due(connection: Connection, now: float) -> bool:
    return bool(connection.scalar(select(exists().where(notices.c.due_at <= now))))


def any_recent(connection: Connection, since: float) -> bool:
    return bool(connection.scalar(select(exists().where(notices.c.raised_at > since))))


def take(transaction: Transaction, seconds: float) -> Notice | None:
    """The next notice, which no other node gets for this long."""
    locks.take(transaction.connection, ["notices"])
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


def _on_until(connection: Connection) -> float:
    return connection.scalar(select(webhook.c.on_until)) or 0


def _row_of(notice: Notice) -> ColumnElement[bool]:
    # A notice that was raised again meanwhile does not match, so it is sent again.
    return and_(
        notices.c.run_id == notice.run_id,
        notices.c.kind == notice.kind,
        notices.c.raised_at == notice.raised_at,
    )
