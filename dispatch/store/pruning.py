"""Deleting old runs, and then the blobs that nothing refers to."""

from collections.abc import Iterator

from sqlalchemy import Connection, Table, Text, delete, exists, or_, select, type_coerce

from dispatch.snapshots.folders import REFERENCE
from dispatch.store import locks
from dispatch.store.blobs import GRACE_SECONDS, with_contents
from dispatch.store.store import Store
from dispatch.store.tables import blobs, cards, edges, events, lines, logs, notices, paces, records, runs

_BATCH = 5000
# Every column in which a reference can be kept.
_MAY_REFER = {
    runs: ("roles",),
    cards: ("spec", "handle", "checkpoint", "wait", "signal", "result", "output"),
    records: ("value",),
}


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
    delete_leftovers(store)
    return True


def delete_leftovers(store: Store) -> None:
    """The rows of runs that are gone, in short transactions. Groups go last, so that an interrupted prune resumes."""
    with store.read() as connection:
        gone = set(connection.scalars(select(lines.c.run_id).where(lines.c.run_id.not_in(select(runs.c.id)))))
    for run_id in gone:
        for table in (events, logs, records, cards, lines):
            while _delete_batch(store, table, run_id) == _BATCH:
                pass


def _delete_batch(store: Store, table: Table, run_id: str) -> int:
    owner = table.c["scope" if table is records else "run_id"]
    with store.write() as transaction:
        ids = transaction.connection.scalars(select(table.c.id).where(owner == run_id).limit(_BATCH)).all()
        if table is cards:
            transaction.connection.execute(delete(edges).where(edges.c.card_id.in_(ids)))
        transaction.connection.execute(delete(table).where(table.c.id.in_(ids)))
    return len(ids)


def delete_unused_blobs(store: Store) -> int:
    """A blob is in use if its reference appears anywhere in a card, a role or a record, or in a folder that is."""
    with store.read() as connection:
        now = store.now(connection)
        found = {
            reference for text in _texts_with_references(connection) for reference in REFERENCE.findall(text)
        }
        old = set(
            connection.scalars(
                select(blobs.c.reference).where(blobs.c.part == 0, blobs.c.used_at < now - GRACE_SECONDS)
            )
        )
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


def _delete_past_paces(store: Store) -> None:
    times = (paces.c.next_start_at, paces.c.next_request_at, paces.c.held_until)
    with store.write() as transaction:
        transaction.connection.execute(delete(paces).where(*(time < transaction.now for time in times)))


def _texts_with_references(connection: Connection) -> Iterator[str]:
    for table, names in _MAY_REFER.items():
        columns = [type_coerce(table.c[name], Text) for name in names]
        likely = or_(*(column.contains(kind) for column in columns for kind in ("file:", "folder:")))
        page = select(table.c.id, *columns).where(likely).order_by(table.c.id).limit(100)
        rows = connection.execute(page).all()
        while rows:
            yield from (text for row in rows for text in row[1:] if text)
            rows = connection.execute(page.where(table.c.id > rows[-1][0])).all()
