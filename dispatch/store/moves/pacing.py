"""Rates under a limit name. Starts and requests are spaced evenly, so no minute holds more than its share."""

from sqlalchemy import Connection, select

from dispatch.store.database import upsert
from dispatch.store.tables import paces
from dispatch.store.transaction import Transaction

# Nodes look for work a few times a second, so a start may come this much early.
BURST_SECONDS = 0.25


def interval(per_minute: float) -> float:
    return (60 + BURST_SECONDS) / per_minute


def set_pace(transaction: Transaction, name: str, **times: float) -> None:
    blank = {"next_start_at": 0.0, "next_request_at": 0.0, "held_until": 0.0}
    row = upsert(transaction.connection, paces).values(name=name, **(blank | times))
    transaction.connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=times))


def book_request(transaction: Transaction, name: str, per_minute: float) -> float:
    """Take the next free moment for a request, and return the seconds until it."""
    booked = transaction.connection.execute(
        select(paces.c.next_request_at, paces.c.held_until).where(paces.c.name == name)
    )
    moment = max([transaction.now, *(booked.first() or ())])
    set_pace(transaction, name, next_request_at=moment + interval(per_minute))
    return float(moment - transaction.now)


def hold(transaction: Transaction, name: str, seconds: float) -> None:
    set_pace(
        transaction, name, held_until=max(held_until(transaction.connection, name), transaction.now + seconds)
    )


def held_until(connection: Connection, name: str) -> float:
    return connection.scalar(select(paces.c.held_until).where(paces.c.name == name)) or 0.0
