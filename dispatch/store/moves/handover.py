"""Giving a run up to another store, so that it is live in only one.

The old store keeps a record of it, with the status `moved`. Its cards stay as they were, and nothing acts on them.
"""

from sqlalchemy import Connection, exists, or_, select, update

from dispatch.model.errors import Refused
from dispatch.store.queries import event_queries, run_queries
from dispatch.store.store import Store
from dispatch.store.tables import cards, events, lines, runs
from dispatch.store.transaction import Transaction


def refuse_if_moved(transaction: Transaction, run_id: str) -> None:
    if transaction.run(run_id).status == "moved":
        raise Refused(f"{run_id} has moved to another store. Go on with it there.")


def last_change(connection: Connection, run_id: str) -> int:
    """The id of the run's last event. Polls that found nothing new do not count."""
    changes = select(events.c.id).where(
        events.c.run_id == run_id, events.c.kind.not_in(event_queries.POLL_EVENTS)
    )
    return connection.scalar(changes.order_by(events.c.id.desc()).limit(1)) or 0


def check_at_rest(connection: Connection, run_id: str, exported_change: int | None = None) -> None:
    """Raise Refused unless the run can be given up now. `exported_change` is its `last_change` in the export."""
    status = run_queries.run_summary(connection, run_id).status
    if status == "moved":
        raise Refused(f"{run_id} has already moved to another store")
    is_active = exists().where(lines.c.run_id == run_id, lines.c.active)
    is_leased = exists().where(cards.c.lease_until.is_not(None), cards.c.run_id.concat("") == run_id)
    if status == "running" or connection.scalar(select(or_(is_active, is_leased))):
        raise Refused(f"{run_id} has work that is running or being stopped")
    if exported_change not in (None, last_change(connection, run_id)):
        raise Refused(f"{run_id} has changed since it was exported")


def give_up(store: Store, run_id: str, exported_change: int) -> None:
    with store.write(run_id) as transaction:
        connection = transaction.connection
        check_at_rest(connection, run_id, exported_change)
        moved = update(runs).where(runs.c.id == run_id)
        connection.execute(moved.values(status="moved", finished_at=transaction.now))
        # Its waiting cards would otherwise count against shared limits for ever.
        holders = update(cards).where(cards.c.permit.is_not(None), cards.c.run_id.concat("") == run_id)
        connection.execute(holders.values(permit=None))
        transaction.run_event(run_id, "run_moved")
