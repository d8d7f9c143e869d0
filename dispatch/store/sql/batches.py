"""Writing many rows at once, in the way that costs each driver least.

psycopg is slow for each parameter, so PostgreSQL gets a batch as one JSON value. sqlite3 lets other
threads in after each statement, so SQLite gets many rows to a statement.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Table, bindparam, update

from dispatch.store.sql import round_trips
from dispatch.store.sql.statements import CompiledStatement, postgres_array
from dispatch.store.tables import Json, to_json

Rows = Sequence[Mapping[str, Any]]

_MOST_ROWS = 32


def insert_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """All rows have the same columns."""
    if not rows:
        return
    names = tuple(rows[0])
    columns = ", ".join(f'"{name}"' for name in names)
    insert = f"INSERT INTO {table.name} ({columns})"
    rows = _encoded(table, rows)
    if round_trips.is_postgres(connection):
        round_trips.run(connection, f"{insert} SELECT {columns} FROM {_records(table)}", [to_json(rows)])
        return
    places = f"({', '.join('?' * len(names))})"
    start = 0
    while left := len(rows) - start:
        # The count is a power of two, so that a few statements serve every size.
        count = min(2 ** (left.bit_length() - 1), _MOST_ROWS)
        values = [row[name] for row in rows[start : start + count] for name in names]
        round_trips.run(connection, f"{insert} VALUES {', '.join([places] * count)}", values)
        start += count


def update_rows(
    connection: Connection,
    table: Table,
    changes: Mapping[Any, Mapping[str, Any]],
    added: Collection[str] = (),
) -> None:
    """`changes` is by row id, and changes the same columns of every row.

    On PostgreSQL, the values for the columns in `added` are added to those that are there.
    """
    if not changes:
        return
    names = tuple(next(iter(changes.values())))
    if not round_trips.is_postgres(connection):
        _update_by_id(table, names).run(connection, [{"row_id": key, **row} for key, row in changes.items()])
        return
    assignments = ", ".join(
        f'"{name}" = target."{name}" + given."{name}"' if name in added else f'"{name}" = given."{name}"'
        for name in names
    )
    rows = _encoded(table, [{"id": key, **row} for key, row in changes.items()])
    # Naming the ids keeps a plan that was made for a small table from reading all of a big one.
    where = "target.id = given.id AND target.id = ANY(%s)"
    round_trips.run(
        connection,
        f"UPDATE {table.name} AS target SET {assignments} FROM {_records(table)} AS given WHERE {where}",
        [to_json(rows), postgres_array(changes)],
    )


def _records(table: Table) -> str:
    return f"json_populate_recordset(NULL::{table.name}, %s)"


def _encoded(table: Table, rows: Rows) -> Rows:
    names = _json_columns(table) & rows[0].keys()
    if not names:
        return rows
    return [{**row, **{name: to_json(row[name]) for name in names}} for row in rows]


@cache
def _json_columns(table: Table) -> set[str]:
    return {column.name for column in table.c if isinstance(column.type, Json)}


@cache
def _update_by_id(table: Table, columns: tuple[str, ...]) -> CompiledStatement:
    return CompiledStatement(update(table).where(table.c.id == bindparam("row_id")), columns)
