"""Which runs take results from which others. Those results outlast `prune` until the last such run is gone too."""

from sqlalchemy import ColumnElement, Connection, Select, and_, delete, exists, select, update

from dispatch.model.errors import NotFound, Refused
from dispatch.store.dataflow import inputs
from dispatch.store.moves import chunks
from dispatch.store.records import put_record
from dispatch.store.sql.statements import among
from dispatch.store.store import Store
from dispatch.store.tables import cards, records, runs

# Each may take an output of many megabytes.
_CARDS_PER_COPY = 25


def share(store: Store, source_id: str, taker_id: str) -> None:
    """Note that one run takes results from another, before any of its cards does."""
    # `prune` and `import` delete under the same lock.
    with store.write(source_id) as transaction:
        connection = transaction.connection
        if not is_whole(connection, source_id):
            raise NotFound(f"{source_id} is not in this store, so its results cannot be taken")
        put_record(connection, "", _namespace(source_id), taker_id, value=True)


def is_whole(connection: Connection, source_id: str) -> bool:
    """Whether all of the run's results are here. An import or a prune that is half done has only some."""
    is_present = connection.scalar(select(exists().where(runs.c.id == source_id)))
    return is_present or is_shared(connection, source_id)


def is_shared(connection: Connection, source_id: str) -> bool:
    """Whether a run that is still in the store takes results from this one."""
    return connection.scalar(_takers(source_id).limit(1)) is not None


def forget(connection: Connection, source_id: str) -> None:
    connection.execute(delete(records).where(_notes_on(source_id)))


def unshare(store: Store, source_id: str) -> None:
    """Give each run that has ended its own copy of what it takes from this one."""
    ended = _takers(source_id).where(runs.c.finished_at.is_not(None))
    with store.read() as connection:
        taker_ids = connection.scalars(ended).all()
    for taker_id in taker_ids:
        _copy_taken_values(store, taker_id)
        with store.write(taker_id) as transaction:
            # One that has been retried meanwhile keeps its note.
            if taker_id in transaction.connection.scalars(ended).all():
                its_note = and_(_notes_on(source_id), records.c.key == taker_id)
                transaction.connection.execute(delete(records).where(its_note))


def refuse_if_shared(connection: Connection, source_id: str) -> None:
    if taker_id := connection.scalar(_takers(source_id).limit(1)):
        raise Refused(
            f"{taker_id} is using the results that this store has of {source_id}. Wait for it, or cancel it."
        )


def _copy_taken_values(store: Store, taker_id: str) -> None:
    with store.read() as connection:
        ids = connection.scalars(select(cards.c.id).where(cards.c.run_id == taker_id)).all()
    for start in range(0, len(ids), _CARDS_PER_COPY):
        page = select(cards.c.id, cards.c.spec).where(among(cards.c.id, ids[start : start + _CARDS_PER_COPY]))
        with chunks.write_chunk(store, taker_id) as transaction:
            connection = transaction.connection
            for card_id, spec in connection.execute(page).all():
                whole = inputs.self_contained(connection, taker_id, spec)
                connection.execute(update(cards).where(cards.c.id == card_id).values(spec=whole))


def _takers(source_id: str) -> Select[str]:
    return select(runs.c.id).where(_notes_on(source_id), runs.c.id == records.c.key)


def _notes_on(source_id: str) -> ColumnElement[bool]:
    # They belong to neither run, so that no export carries them and no import replaces them.
    return and_(records.c.scope == "", records.c.namespace == _namespace(source_id))


def _namespace(source_id: str) -> str:
    return f"dispatch.takes-from.{source_id}"
