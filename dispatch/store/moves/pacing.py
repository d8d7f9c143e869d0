"""Rates under a limit name. Starts and requests are spaced evenly, so no minute holds more than its share."""

from collections.abc import Callable

from sqlalchemy import Connection, select, text

from dispatch.store.sql.statements import CompiledStatement
from dispatch.store.tables import paces
from dispatch.store.transaction import Transaction

# Nodes look for work a few times a second, so a start may come this much early.
BURST_SECONDS = 0.25


def _later(first: str, second: str) -> str:
    return f"CASE WHEN {first} > {second} THEN {first} ELSE {second} END"


def _upsert(column: str, first_value: str, next_value: str) -> CompiledStatement:
    """One statement reads and writes the row, so that no lock is held while a node thinks."""
    values = {"next_start_at": "0", "next_request_at": "0", "held_until": "0", column: first_value}
    return CompiledStatement(
        text(
            f"INSERT INTO paces (name, {', '.join(values)}) VALUES (:name, {', '.join(values.values())})"
            f" ON CONFLICT (name) DO UPDATE SET {column} = {next_value} RETURNING {column}"
        )
    )


_FIRST_FREE_MOMENT = _later(":now", _later("paces.next_request_at", "paces.held_until"))
_BOOK = _upsert(
    "next_request_at", "CAST(:now AS double precision) + :interval", f"{_FIRST_FREE_MOMENT} + :interval"
)
_HOLD = _upsert("held_until", ":until", _later(":until", "paces.held_until"))
_SET_NEXT_START = _upsert("next_start_at", ":at", ":at")


def interval(per_minute: float) -> float:
    return (60 + BURST_SECONDS) / per_minute


def set_next_start(transaction: Transaction, name: str, at: float) -> None:
    """The transaction must hold the limit's lock."""
    _SET_NEXT_START.ask(transaction.connection, name=name, at=at)


def book_request(transaction: Transaction, name: str, per_minute: float) -> Callable[[], float]:
    """Take the next free moment for a request. Once that is committed, the result gives the seconds until it."""
    gap = interval(per_minute)
    booked = _BOOK.ask(transaction.connection, name=name, now=transaction.now, interval=gap)
    return lambda: max(float(booked()[0][0]) - gap - transaction.now, 0)


def hold(transaction: Transaction, name: str, seconds: float) -> None:
    _HOLD.ask(transaction.connection, name=name, until=transaction.now + seconds)


def held_until(connection: Connection, name: str) -> float:
    return connection.scalar(select(paces.c.held_until).where(paces.c.name == name)) or 0.0
