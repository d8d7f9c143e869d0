"""Saving round trips: on PostgreSQL, statements wait until an answer is needed, and then travel together."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection

Rows = list[Any]
# Calling it gives a query's rows, and first sends the query if need be.
Answer = Callable[[], Rows]

_MOST_WAITING_CHARACTERS = 1_000_000


class Outbox:
    """The statements of one connection that have not been sent yet."""

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Rows | None]] = []
        self.characters = 0

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(self, sql: str, rows: Rows | None = None) -> None:
        """`sql` is a single statement. Once it is sent, `rows` holds its result."""
        self._waiting.append((sql, rows))
        self.characters += len(sql)

    def holds(self, rows: Rows) -> bool:
        return any(each is rows for _, each in self._waiting)

    def clear(self) -> None:
        self._waiting = []
        self.characters = 0

    def send(self, cursor: Any, last: str | None = None) -> None:
        """Send all that waits, and then `last`, whose result is left in the cursor."""
        waiting = self._waiting
        self.clear()
        statements = [sql for sql, _ in waiting]
        if last is not None:
            statements.append(last)
        if not statements:
            return
        cursor.execute(";\n".join(statements))
        for _, rows in waiting:
            if rows is not None:
                rows.extend(cursor.fetchall())
            cursor.nextset()


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def run(connection: Connection, sql: str, parameters: Any = None) -> None:
    """Run a statement whose result is not needed, now or before the next one that is."""
    cursor = cursor_of(connection)
    outbox = outbox_of(connection)
    if outbox is None:
        cursor.execute(sql, parameters or ())
        return
    outbox.add(cursor.mogrify(sql, parameters) if parameters else sql)
    if outbox.characters > _MOST_WAITING_CHARACTERS:
        outbox.send(cursor)


def ask(connection: Connection, sql: str, parameters: Any = None) -> Answer:
    """Queries that are all asked before the first answer is read share a round trip."""
    cursor = cursor_of(connection)
    outbox = outbox_of(connection)
    if outbox is None:
        found: Rows = cursor.execute(sql, parameters or ()).fetchall()
        return lambda: found
    rows: Rows = []
    outbox.add(cursor.mogrify(sql, parameters) if parameters else sql, rows)

    def answer() -> Rows:
        if outbox.holds(rows):
            outbox.send(cursor)
        return rows

    return answer


def commit(connection: Connection) -> None:
    outbox = outbox_of(connection)
    if outbox is None:
        connection.connection.commit()
    else:
        outbox.send(cursor_of(connection), "COMMIT")


def roll_back(connection: Connection) -> None:
    if outbox := outbox_of(connection):
        outbox.clear()
    connection.connection.rollback()


def outbox_of(connection: Connection) -> Outbox | None:
    """None for SQLite, which has no round trips to save."""
    outbox: Outbox | None = connection.connection.info.get("outbox")
    return outbox


def cursor_of(connection: Connection) -> Any:
    """The driver's own cursor, for statements that run so often that SQLAlchemy's work on them would show."""
    pooled = connection.connection
    if "cursor" not in pooled.info:
        pooled.info["cursor"] = pooled.cursor()
    return pooled.info["cursor"]
