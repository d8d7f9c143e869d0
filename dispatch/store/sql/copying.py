"""Whole tables as streams of rows, from either database to either. Values pass as the drivers give them."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import Connection

from dispatch.store.sql import round_trips

Row = Sequence[Any]


def allow_any_duration(connection: Connection) -> None:
    """A table is one statement, however big it is. Servers often limit a statement's time."""
    if round_trips.is_postgres(connection):
        round_trips.run(connection, "SET LOCAL statement_timeout = 0")
        round_trips.run(connection, "SET LOCAL idle_in_transaction_session_timeout = 0")


def read_rows(connection: Connection, table: str, columns: Sequence[str]) -> Generator[Row, None, None]:
    query = f"SELECT {_listed(columns)} FROM {table}"
    with closing(_cursor(connection)) as cursor:
        yield from cursor.stream(query) if round_trips.is_postgres(connection) else cursor.execute(query)


def write_rows(connection: Connection, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with closing(_cursor(connection)) as cursor:
        if not round_trips.is_postgres(connection):
            places = ", ".join("?" * len(columns))
            cursor.executemany(f"INSERT INTO {table} ({_listed(columns)}) VALUES ({places})", rows)
            return
        with cursor.copy(f"COPY {table} ({_listed(columns)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def _cursor(connection: Connection) -> Any:
    cursor = connection.connection.cursor()
    # A stream cannot travel with other statements, so those that wait go first.
    if outbox := round_trips.outbox_of(connection):
        outbox.send(cursor)
    return cursor


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)
