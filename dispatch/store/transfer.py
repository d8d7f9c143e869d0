"""A run's rows, out of one store and into another."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Table, insert, select

from dispatch.model.errors import Refused
from dispatch.store import queries
from dispatch.store.moves import creation
from dispatch.store.tables import cards, edges, lines, metadata, runs
from dispatch.store.transaction import Transaction

TABLES = ("runs", "lines", "cards", "edges", "events", "logs", "records")
_PAGE = 200


def dump(connection: Connection, name: str, run_id: str) -> Iterator[dict[str, Any]]:
    table = metadata.tables[name]
    if table is runs:
        yield dict(connection.execute(select(runs).where(runs.c.id == run_id)).mappings().one())
        return
    # Edges have no id or run of their own, so they are read by pages of their cards.
    paged = cards if table is edges else table
    ours = paged.c["scope" if name == "records" else "run_id"] == run_id
    after = 0
    while ids := connection.scalars(
        select(paged.c.id).where(ours, paged.c.id > after).order_by(paged.c.id).limit(_PAGE)
    ).all():
        key = edges.c.card_id if table is edges else table.c.id
        yield from map(dict, connection.execute(select(table).where(key.in_(ids)).order_by(key)).mappings())
        after = ids[-1]


def load(
    transaction: Transaction, run: dict[str, Any], rows_of: Callable[[str], Iterable[dict[str, Any]]]
) -> None:
    """Insert a dumped run, with ids that are free here."""
    if transaction.connection.scalar(select(runs.c.id).where(runs.c.id == run["id"])):
        raise Refused(f"{run['id']} is already in this store")
    if run["key"] and (other := queries.run_with_key(transaction.connection, run["key"])):
        raise Refused(f"{other} in this store has the same key as {run['id']}")
    group = _new_ids(transaction, lines, rows_of("lines"))
    card = _new_ids(transaction, cards, rows_of("cards"))
    shifts = {
        "lines": {"id": group},
        "cards": {"id": card, "parent_id": card, "line_id": group},
        "edges": {"card_id": card, "dependency_id": card},
        "events": {"card_id": card},
        "logs": {"card_id": card},
    }
    for name in TABLES:
        rows = (_moved(row, name, shifts.get(name, {})) for row in rows_of(name))
        while page := list(islice(rows, _PAGE)):
            transaction.connection.execute(insert(metadata.tables[name]), page)
    transaction.run_event(run["id"], "run_imported")


def _new_ids(transaction: Transaction, table: Table, rows: Iterable[dict[str, Any]]) -> dict[int, int]:
    old = [row["id"] for row in rows]
    return dict(zip(old, creation.new_ids(transaction, table, len(old)), strict=True))


def _moved(row: dict[str, Any], table: str, shifts: dict[str, dict[int, int]]) -> dict[str, Any]:
    if table in ("events", "logs", "records"):
        del row["id"]
    return row | {column: shift[row[column]] for column, shift in shifts.items() if row[column]}
