"""Which runs take results from which others. Those results outlast `prune` until the last such run is gone too."""

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, select

from dispatch.model.errors import NotFound
from dispatch.store.sql.database import upsert
from dispatch.store.store import Store
from dispatch.store.tables import records, runs


def share(store: Store, source_id: str, taker_id: str) -> None:
    """Note that one run takes results from another, before any of its cards does."""
    # `prune` deletes under the same lock.
    with store.write(source_id) as transaction:
        connection = transaction.connection
        is_present = connection.scalar(select(exists().where(runs.c.id == source_id)))
        if not (is_present or is_shared(connection, source_id)):
            raise NotFound(f"{source_id} is not in this store, so its results cannot be taken")
        note = {"scope": "", "namespace": _namespace(source_id), "key": taker_id, "value": True}
        connection.execute(upsert(connection, records).values(note).on_conflict_do_nothing())


def is_shared(connection: Connection, source_id: str) -> bool:
    """Whether a run that is still in the store takes results from this one."""
    taker = select(runs.c.id).where(_notes_on(source_id), runs.c.id == records.c.key)
    return connection.scalar(taker.limit(1)) is not None


def forget(connection: Connection, source_id: str) -> None:
    connection.execute(delete(records).where(_notes_on(source_id)))


def _notes_on(source_id: str) -> ColumnElement[bool]:
    # They belong to neither run, so that no export carries them and no import replaces them.
    return and_(records.c.scope == "", records.c.namespace == _namespace(source_id))


def _namespace(source_id: str) -> str:
    return f"dispatch.takes-from.{source_id}"
