"""Statements that carry megabytes of bytes."""

from typing import Any

from sqlalchemy import Connection, Insert, Select

from dispatch.store.sql.round_trips import Rows, cursor_of, outbox_of


def execute_binary(connection: Connection, statement: Insert | Select[Any]) -> Rows:
    """To PostgreSQL, other statements travel as text, in which bytes are twice as long and are copied many times."""
    outbox = outbox_of(connection)
    if outbox is None:
        result = connection.execute(statement)
        return list(result) if result.returns_rows else []
    # Only those who use PostgreSQL have installed it.
    from psycopg import Cursor

    outbox.send(cursor_of(connection))
    compiled = statement.compile(connection)
    driver: Any = connection.connection.driver_connection
    with Cursor(driver) as cursor:
        cursor.execute(str(compiled).encode(), compiled.params, binary=True, prepare=False)
        return cursor.fetchall() if cursor.description else []
