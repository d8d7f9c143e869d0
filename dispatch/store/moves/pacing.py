"""Rates under a limit name. Starts and requests are spaced evenly, so no minute holds more than its share."""

from functools import cache

from sqlalchemy import Connection, select, text

from dispatch.store.statements import PreparedStatement
from dispatch.store.tables import paces
from dispatch.store.transaction import Transaction

# Nodes look for work a few times a second, so a start may come this much early.
BURST_SECONDS = 0.25


def interval(per_minute: float) -> float:
    return (60 + BURST_SECONDS) / per_minute


def set_pace(transaction: Transaction, name: str, **times: float) -> None:
    """The transaction must hold the limit's lock."""
    blank = {"next_start_at": 0.0, "next_request_at": 0.0, "held_until": 0.0}
    _set_times(tuple(times)).run(transaction.connection, [{"name": name, **blank, **times}])


def book_request(transaction: Transaction, name: str, per_minute: float) -> float:
    """Take the next free moment for a request, and return the seconds until it."""
    transaction.lock_limits([name])
    booked = transaction.connection.execute(
        select(paces.c.next_request_at, paces.c.held_until).where(paces.c.name == name)
    )
    moment = max([transaction.now, *(booked.first() or ())])
    set_pace(transaction, name, next_request_at=moment + interval(per_minute))
    return float(moment - transaction.now)


def hold(transaction: Transaction, name: str, seconds: float) -> None:
    transaction.lock_limits([name])
    set_pace(
        transaction, name, held_until=max(held_until(transaction.connection, name), transaction.now + seconds)
    )


def held_until(connection: Connection, name: str) -> float:
    return connection.scalar(select(paces.c.held_until).where(paces.c.name == name)) or 0.0


@cache
def _set_times(columns: tuple[str, ...]) -> PreparedStatement:
    assignments = ", ".join(f"{name} = excluded.{name}" for name in columns)
    return PreparedStatement(
        text(
            "INSERT INTO paces (name, next_start_at, next_request_at, held_until)"
            " VALUES (:name, :next_start_at, :next_request_at, :held_until)"
            f" ON CONFLICT (name) DO UPDATE SET {assignments}"
        )
    )
