"""Saving round trips: on PostgreSQL, statements wait until an answer is needed, and then travel together."""

import itertools
import re
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection

Rows = list[Any]
# Calling it gives a query's rows, and first sends the query if need be.
Answer = Callable[[], Rows]

_MOST_WAITING_CHARACTERS = 1_000_000
_REPLAN_SECONDS = 1
_PLACEHOLDER = re.compile(r"%s|%\(\w+\)s")


class Outbox:
    """The statements of one connection that have not been sent yet."""

    def __init__(self, *, may_prepare: bool) -> None:
        self._may_prepare = may_prepare
        # By a statement's SQL, the EXECUTE that stands for it in this session.
        self._prepared: dict[str, str] = {}
        self._planned_at = time.monotonic()
        self._waiting: list[tuple[str, Rows | None]] = []
        self.characters = 0

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(self, cursor: Any, sql: str, parameters: Any, rows: Rows | None = None) -> None:
        """`sql` is a single statement, and one of a fixed few if it has parameters. Once sent, it fills `rows`."""
        if parameters:
            sql = cursor.mogrify(self._prepare(cursor, sql) if self._may_prepare else sql, parameters)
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

    def _prepare(self, cursor: Any, sql: str) -> str:
        """Planning costs more than running. psycopg cannot prepare statements that travel together, so SQL does."""
        # A plan that was made for a small table may read all of it, and a table can grow a thousandfold in a minute.
        if time.monotonic() > self._planned_at + _REPLAN_SECONDS:
            self._planned_at = time.monotonic()
            self._waiting.append(("DISCARD PLANS", None))
        if sql not in self._prepared:
            name = f"dispatch_{len(self._prepared)}"
            numbers = itertools.count(1)
            numbered = _PLACEHOLDER.sub(lambda _: f"${next(numbers)}", sql)
            self.send(cursor, f"PREPARE {name} AS {numbered}")
            self._prepared[sql] = f"EXECUTE {name}({', '.join(_PLACEHOLDER.findall(sql))})"
        return self._prepared[sql]


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def run(connection: Connection, sql: str, parameters: Any = None) -> None:
    """Run a statement whose result is not needed, now or before the next one that is."""
    cursor = cursor_of(connection)
    outbox = outbox_of(connection)
    if outbox is None:
        cursor.execute(sql, parameters or ())
        return
    outbox.add(cursor, sql, parameters)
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
    outbox.add(cursor, sql, parameters, rows)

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
