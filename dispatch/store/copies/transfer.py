"""A run's rows, out of one store and into another.

An import writes in chunks, and the run's own row last. Until then nobody sees the run, and nothing acts on its cards.
"""

import json
import secrets
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, delete, insert, or_, select, update

from dispatch.model.errors import BadInput, Refused, StoreUnavailable
from dispatch.store import pruning, shared_results
from dispatch.store.dataflow import inputs
from dispatch.store.moves import chunks, creation
from dispatch.store.queries import run_queries
from dispatch.store.records import put_record
from dispatch.store.rows import IDLE_GROUP
from dispatch.store.sql import locks
from dispatch.store.sql.batches import insert_rows, update_rows
from dispatch.store.sql.statements import among
from dispatch.store.store import Store
from dispatch.store.tables import cards, edges, imports, lines, metadata, records, runs
from dispatch.store.transaction import Transaction

TABLES = ("runs", "lines", "cards", "edges", "events", "logs", "records")
_PAGE = 200
# About 700 cards, or 4,000 events.
_CHUNK_CHARS = 700_000
# `prune` takes an import that has been silent for this long to be abandoned.
_ABANDONED_SECONDS = 600


Row = dict[str, Any]


def dump(connection: Connection, name: str, run_id: str) -> Iterator[Row]:
    """In the order of their ids."""
    table = metadata.tables[name]
    if table is runs:
        yield dict(connection.execute(select(runs).where(runs.c.id == run_id)).mappings().one())
        return
    # Edges have no id or run of their own, so they are read by pages of their cards.
    paged = cards if table is edges else table
    ours = _records_of(run_id) if table is records else paged.c.run_id == run_id
    # Not every table has an index of the run and the id, so asking for each page in turn would sort for each.
    ids = array("q", connection.scalars(select(paged.c.id).where(ours).order_by(paged.c.id)))
    key = edges.c.card_id if table is edges else table.c.id
    for start in range(0, len(ids), _PAGE):
        page = select(table).where(among(key, ids[start : start + _PAGE])).order_by(key)
        for row in map(dict, connection.execute(page).mappings()):
            if table is cards:
                row["spec"] = inputs.self_contained(connection, run_id, row["spec"])
            yield row


def _records_of(run_id: str) -> ColumnElement[bool]:
    is_shared = and_(records.c.scope == "", records.c.written_by == run_id)
    return or_(records.c.scope == run_id, is_shared)


def load(
    store: Store, run: Row, lines_of: Callable[[str], Iterable[str]], claim: Callable[[], None] | None = None
) -> None:
    """Insert a dumped run, with ids that are free here. `lines_of` gives a table's rows as JSON.

    `claim` is called last before the run appears, and may refuse it.
    """
    ChunkedLoad(store, run).load(lines_of, claim)


def refuse_if_present(connection: Connection, run: Row) -> None:
    """A run that has moved away may come back, and then replaces its record."""
    if connection.scalar(select(runs.c.status).where(runs.c.id == run["id"])) not in (None, "moved"):
        raise Refused(f"{run['id']} is already in this store")
    if run["key"] and (other := run_queries.run_with_key(connection, run["key"])) not in (None, run["id"]):
        raise Refused(f"{other} in this store has the same key as {run['id']}")


class _NewIds:
    """The ids that rows get here. Arrays take a tenth of a dict's memory."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._old = array("q")
        self._new = array("q")

    def draw(self, transaction: Transaction, rows: Sequence[Row]) -> None:
        """Rows must come in the order of their ids."""
        self._old.extend(row["id"] for row in rows)
        self._new.extend(creation.new_ids(transaction, self._table, len(rows)))

    def __getitem__(self, old: int) -> int:
        index = bisect_left(self._old, old)
        if index == len(self._old) or self._old[index] != old:
            raise BadInput(f"the export has been changed: it has no row {old} in {self._table.name}.jsonl")
        return self._new[index]


class ChunkedLoad:
    def __init__(self, store: Store, run: Row) -> None:
        self._store = store
        self._run = run
        self._run_id: str = run["id"]
        self._token = secrets.token_hex(8)
        self._new_ids = {lines: _NewIds(lines), cards: _NewIds(cards)}
        # Nodes and limits would count these whether or not there is a run, so they are written last. By new id.
        self._counters: dict[int, Row] = {}
        self._permits: dict[int, Row] = {}

    def load(self, lines_of: Callable[[str], Iterable[str]], claim: Callable[[], None] | None) -> None:
        # Cards that a prune or a move left here are about to be replaced, perhaps by fewer.
        shared_results.unshare(self._store, self._run_id)
        self._begin()
        try:
            # An earlier import of this run may have been cut short, or its prune.
            pruning.delete_rows(self._run_id, self._write)
            for name in TABLES[1:]:
                for rows in _chunks(lines_of(name)):
                    with self._write() as transaction:
                        self._insert(transaction, metadata.tables[name], rows)
            if claim:
                # An import that has lost to a later one must not take the run from its old store.
                with self._write() as transaction:
                    self._refuse_if_present(transaction.connection)
                claim()
            self._end()
        except StoreUnavailable:
            raise
        except Exception:
            self._give_up()
            raise

    def _begin(self) -> None:
        """The latest import of a run wins, so one that was killed can be repeated at once."""
        with self._store.write(self._run_id) as transaction:
            connection = transaction.connection
            self._refuse_if_present(connection)
            shared_results.refuse_if_shared(connection, self._run_id)
            shared_results.forget(connection, self._run_id)
            connection.execute(delete(runs).where(runs.c.id == self._run_id))
            connection.execute(delete(imports).where(imports.c.run_id == self._run_id))
            alive_until = transaction.now + _ABANDONED_SECONDS
            connection.execute(
                insert(imports).values(run_id=self._run_id, token=self._token, alive_until=alive_until)
            )

    @contextmanager
    def _write(self) -> Iterator[Transaction]:
        with chunks.write_chunk(self._store, self._run_id) as transaction:
            if not self._set_alive_until(transaction, transaction.now + _ABANDONED_SECONDS):
                raise Refused(
                    f"this import of {self._run_id} has stopped: another has taken over,"
                    " or it was silent for so long that prune removed it"
                )
            yield transaction

    def _insert(self, transaction: Transaction, table: Table, rows: list[Row]) -> None:
        if table is records:
            for row in rows:
                if not row["scope"]:
                    put_record(
                        transaction.connection, "", row["namespace"], row["key"], row["value"], self._run_id
                    )
            rows = [row for row in rows if row["scope"]]
        if table in self._new_ids:
            self._new_ids[table].draw(transaction, rows)
        if table is lines:
            # The released version's exports do not have this column.
            rows = [row | {"submitted_at": self._run["created_at"]} for row in rows]
        rows = self._with_new_ids(table, rows)
        if table is lines:
            self._counters |= {row["id"]: {name: row[name] for name in IDLE_GROUP} for row in rows}
            rows = [row | IDLE_GROUP for row in rows]
        elif table is cards:
            self._permits |= {row["id"]: {"permit": row["permit"]} for row in rows if row["permit"]}
            rows = [row | {"permit": None} for row in rows]
        insert_rows(transaction.connection, table, rows)

    def _with_new_ids(self, table: Table, rows: list[Row]) -> list[Row]:
        card_ids = self._new_ids[cards]
        references = dict.fromkeys(("parent_id", "card_id", "dependency_id"), card_ids)
        references["line_id"] = self._new_ids[lines]
        # Only the table's own names may reach a statement.
        names = table.c.keys()
        if table in self._new_ids:
            references["id"] = self._new_ids[table]
        elif "id" in names:
            names.remove("id")
        # An older export lacks the columns that have been added since.
        rows = [{name: row.get(name) for name in names} for row in rows]
        for name in references.keys() & names:
            for row in rows:
                if row[name]:
                    row[name] = references[name][row[name]]
        return rows

    def _end(self) -> None:
        with self._write() as transaction:
            connection = transaction.connection
            self._refuse_if_present(connection)
            connection.execute(delete(imports).where(imports.c.run_id == self._run_id))
            self._add_run(transaction)

    def _add_run(self, transaction: Transaction) -> None:
        """In the last transaction, with which the run appears."""
        connection = transaction.connection
        connection.execute(insert(runs), self._run)
        update_rows(connection, lines, self._counters)
        update_rows(connection, cards, self._permits)
        transaction.run_event(self._run_id, "run_imported")
        if self._run["status"] == "moved":
            # The transaction then works out the status from the cards.
            transaction.run(self._run_id).finished_at = None

    def _give_up(self) -> None:
        with self._store.write(self._run_id) as transaction:
            was_ours = self._set_alive_until(transaction, 0)
        if was_ours:
            pruning.delete_leftovers_of(self._store, self._run_id)

    def _set_alive_until(self, transaction: Transaction, moment: float) -> bool:
        """False if the import is no longer this one's."""
        ours = update(imports).where(imports.c.run_id == self._run_id, imports.c.token == self._token)
        return bool(transaction.connection.execute(ours.values(alive_until=moment)).rowcount)

    def _refuse_if_present(self, connection: Connection) -> None:
        if key := self._run["key"]:
            locks.take(connection, [locks.of_key(key)])
        refuse_if_present(connection, self._run)


def _chunks(lines: Iterable[str]) -> Iterator[list[Row]]:
    rows: list[Row] = []
    size = 0
    for line in lines:
        rows.append(json.loads(line))
        size += len(line)
        if size >= _CHUNK_CHARS:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
