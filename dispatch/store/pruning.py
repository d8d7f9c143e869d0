"""Deleting old runs, and then the blobs that nothing refers to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from sqlalchemy import Connection, Table, Text, delete, exists, func, or_, select, type_coerce, update

from dispatch.snapshots.folders import REFERENCE
from dispatch.store import shared_results
from dispatch.store.blobs import GRACE_SECONDS, with_contents
from dispatch.store.moves import bulk, chunks
from dispatch.store.sql import locks
from dispatch.store.sql.statements import among
from dispatch.store.store import Store
from dispatch.store.tables import (
    blobs,
    cards,
    edges,
    events,
    imports,
    lines,
    logs,
    notices,
    paces,
    records,
    runs,
    schedules,
    workflows,
)
from dispatch.store.transaction import Transaction

# Every column in which a reference can be kept.
_MAY_REFER = {
    runs: ("roles", "origin"),
    cards: ("spec", "handle", "checkpoint", "wait", "signal", "result", "output"),
    records: ("value",),
    workflows: ("definition",),
    schedules: ("parameters",),
}
_HISTORY = (events, logs, records)
# Another run may still take from these. Groups go last, because leftovers are found by them.
_RESULTS = (cards, lines)


class _InUse(Exception):
    """The rows are no leftovers: their run is being imported, or has been, or another run takes from them."""


def prunable_runs(connection: Connection, ended_before: float) -> list[str]:
    """Runs that ended by then, and have no call or outside work left to stop."""
    is_stopping = exists().where(lines.c.run_id == runs.c.id, lines.c.active)
    leased = select(cards.c.run_id).where(cards.c.lease_until.is_not(None))
    old = select(runs.c.id).where(runs.c.finished_at <= ended_before, ~is_stopping, runs.c.id.not_in(leased))
    return list(connection.scalars(old.order_by(runs.c.created_at)))


def delete_run(store: Store, run_id: str) -> bool:
    """False if it has been retried meanwhile."""
    with store.write(run_id) as transaction:
        finished = delete(runs).where(runs.c.id == run_id, runs.c.finished_at.is_not(None))
        if not transaction.connection.execute(finished).rowcount:
            return False
        transaction.connection.execute(delete(notices).where(notices.c.run_id == run_id))
    delete_leftovers_of(store, run_id)
    return True


def delete_leftovers(store: Store) -> None:
    """The rows of runs that are gone, and of imports that were abandoned."""
    with store.read() as connection:
        gone = set(connection.scalars(select(lines.c.run_id).where(lines.c.run_id.not_in(select(runs.c.id)))))
        gone |= set(connection.scalars(select(imports.c.run_id)))
    for run_id in gone:
        delete_leftovers_of(store, run_id)


def delete_leftovers_of(store: Store, run_id: str) -> None:
    @contextmanager
    def write() -> Iterator[Transaction]:
        with chunks.write_chunk(store, run_id) as transaction:
            its_import = imports.c.run_id == run_id
            transaction.connection.execute(
                delete(imports).where(its_import, imports.c.alive_until < transaction.now)
            )
            is_in_use = or_(exists().where(its_import), exists().where(runs.c.id == run_id))
            if transaction.connection.scalar(select(is_in_use)):
                raise _InUse
            yield transaction

    @contextmanager
    def write_unless_shared() -> Iterator[Transaction]:
        with write() as transaction:
            if shared_results.is_shared(transaction.connection, run_id):
                raise _InUse
            shared_results.forget(transaction.connection, run_id)
            yield transaction

    with suppress(_InUse):
        _delete_from(_HISTORY, run_id, write)
        _delete_from(_RESULTS, run_id, write_unless_shared)


def delete_rows(run_id: str, write: Callable[[], AbstractContextManager[Transaction]]) -> None:
    """Delete in chunks what a run has in other tables than `runs`. `write` checks that each chunk may be made."""
    _delete_from([*_HISTORY, *_RESULTS], run_id, write)


def _delete_from(
    tables: Sequence[Table], run_id: str, write: Callable[[], AbstractContextManager[Transaction]]
) -> None:
    left = list(tables)
    while left:
        with write() as transaction:
            room = bulk.CHUNK_CARDS
            while left and room:
                room -= _delete_some(transaction.connection, left[0], run_id, room)
                if room:
                    left.pop(0)


def _delete_some(connection: Connection, table: Table, run_id: str, most: int) -> int:
    owner = table.c["scope" if table is records else "run_id"]
    ids = connection.scalars(select(table.c.id).where(owner == run_id).limit(most)).all()
    if ids and table is cards:
        connection.execute(delete(edges).where(among(edges.c.card_id, ids)))
    if ids:
        connection.execute(delete(table).where(among(table.c.id, ids)))
    return len(ids)


def delete_unused_blobs(store: Store) -> int:
    """A blob is in use if its reference appears anywhere in `_MAY_REFER`, or in a folder that is."""
    _clear_retired_workflows(store)
    with store.read() as connection:
        now = store.now(connection)
        found = {
            reference for text in _texts_with_references(connection) for reference in REFERENCE.findall(text)
        }
        # These include the parts of a blob whose writer died before it was whole.
        each_blob = select(blobs.c.reference).group_by(blobs.c.reference)
        old = set(connection.scalars(each_blob.having(func.max(blobs.c.used_at) < now - GRACE_SECONDS)))
    unused = sorted(old - with_contents(store, found))
    for reference in unused:
        with store.write() as transaction:
            locks.take(transaction.connection, [locks.BLOBS])
            # Someone may have put it again since we looked.
            is_fresh = select(blobs.c.part).where(
                blobs.c.reference == reference, blobs.c.used_at >= now - GRACE_SECONDS
            )
            if transaction.connection.scalar(is_fresh.limit(1)) is None:
                transaction.connection.execute(delete(blobs).where(blobs.c.reference == reference))
    _delete_past_paces(store)
    return len(unused)


def _clear_retired_workflows(store: Store) -> None:
    """They are spared for a while, as a run that is being started from one may not be stored yet."""
    with store.write() as transaction:
        is_old = workflows.c.retired_at < transaction.now - GRACE_SECONDS
        to_clear = update(workflows).where(is_old, workflows.c.definition.is_not(None))
        transaction.connection.execute(to_clear.values(definition=None, view=None))


def _delete_past_paces(store: Store) -> None:
    times = (paces.c.next_start_at, paces.c.next_request_at, paces.c.held_until)
    with store.write() as transaction:
        transaction.connection.execute(delete(paces).where(*(time < transaction.now for time in times)))


def _texts_with_references(connection: Connection) -> Iterator[str]:
    for table, names in _MAY_REFER.items():
        columns = [type_coerce(table.c[name], Text) for name in names]
        likely = or_(
            *(column.contains(kind) for column in columns for kind in ("file:", "folder:", "checkout:"))
        )
        page = select(table.c.id, *columns).where(likely).order_by(table.c.id).limit(100)
        rows = connection.execute(page).all()
        while rows:
            yield from (text for row in rows for text in row[1:] if text)
            rows = connection.execute(page.where(table.c.id > rows[-1][0])).all()
