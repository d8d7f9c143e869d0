"""The whole store as one file, and back.

A backup is a SQLite database with the store's tables, at the store's version, whichever database it came from.
It appears only when it is whole. One that is killed leaves a hidden `.FILE.*.partial` beside it, which may be deleted.
"""

import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from sqlalchemy import (
    Connection,
    NullPool,
    create_engine,
    delete,
    exc,
    func,
    inspect,
    not_,
    select,
    update,
)

from dispatch.files.text import chunks_of, missing_file
from dispatch.model.errors import BadInput, Problem, Refused
from dispatch.outputs import BACKUP_APPLICATION_ID, is_backup, output_file
from dispatch.store import notices, schema
from dispatch.store.sql import copying, round_trips
from dispatch.store.sql.database import Database
from dispatch.store.store import Store
from dispatch.store.tables import (
    cards,
    id_sequences,
    metadata,
    nodes,
    pauses,
    runs,
    schedules,
    tokens,
    webhook,
)

# These describe a store's own nodes and version.
_NOT_COPIED = (nodes.name, schema.version_table.name)
# SQLite checks a file's structure and not its values, so the header's user version holds a CRC of all that follows.
_CHECKSUM_OFFSET = 60
_CHECKSUM_BYTES = 4
# A backup has this empty table if its store was closed for it.
_MOVED = "moved"


class BackupContents(TypedDict):
    runs: int
    # The ids of those that had not ended.
    unfinished: list[str]


class Restored(BackupContents):
    # These did not come from a move, so the old store may still be starting their runs.
    paused_schedules: list[str]
    # The names of those that work here, whether or not the old store has revoked them since.
    tokens: list[str]


def back_up(database: Database, file: Path, *, move: bool) -> BackupContents:
    """It takes a store of any version that we know, so that it can come before `migrate`."""
    # Reading the store's own file, to see what it is, would drop this process's locks on it.
    if file.exists() and (_is_store_file(database, file) or not is_backup(file)):
        raise BadInput(Problem("exists, and is no backup. Name a new file.", str(file)))
    with database.read() as connection:
        revision = schema.revision_of(connection)
    if revision is None:
        raise Refused(f"{database} holds no store, so there is nothing to back up")
    schema.refuse_newer(database, revision)
    with ExitStack() as stack:
        if move:
            # The old store closes first, so that nothing can be done there that the backup lacks.
            stack.enter_context(schema.closed_for_move(database))
        temporary = stack.enter_context(output_file(file))
        failure = Problem("cannot be written", str(file))
        with database.read() as source, _open(temporary, "rw", failure) as target:
            copying.allow_any_duration(source)
            target.exec_driver_sql(f"PRAGMA application_id = {int.from_bytes(BACKUP_APPLICATION_ID)}")
            schema.upgrade(target, revision)
            _copy_tables(source, target, inspect(target).get_table_names())
            if move:
                target.exec_driver_sql(f"CREATE TABLE {_MOVED} (id INTEGER)")
            contents = _contents(target)
        _write_checksum(temporary)
    return contents


def restore(store: Store, file: Path) -> Restored:
    """One transaction, so the store gets all of it or nothing."""
    with store.read() as connection:
        _refuse_unless_empty(store, connection)
    with _open_at_this_version(file) as source, store.write(may_pause=True) as transaction:
        target = transaction.connection
        copying.allow_any_duration(target)
        if round_trips.is_postgres(target):
            tables = ", ".join(name for name in metadata.tables if name not in _NOT_COPIED)
            round_trips.run(target, f"LOCK TABLE {tables} IN EXCLUSIVE MODE")
        _refuse_unless_empty(store, target)
        # A queue that was paused here beforehand stays paused.
        target.execute(delete(pauses).where(pauses.c.queue.in_(source.scalars(select(pauses.c.queue)).all())))
        has_webhook = notices.is_on(target, transaction.now)
        target.execute(delete(webhook))
        _copy_tables(source, target, [*metadata.tables])
        if has_webhook:
            # Its nodes must not announce the runs that ended while the old store had none.
            notices.drop_unwanted(transaction)
            notices.keep_on(transaction)
        if round_trips.is_postgres(target):
            _advance_sequences(target)
        # No node of this store holds these leases, so their cards need not wait for them to end.
        target.execute(
            update(cards).where(cards.c.lease_until.is_not(None)).values(lease_until=transaction.now)
        )
        return Restored(
            **_contents(source),
            paused_schedules=[] if inspect(source).has_table(_MOVED) else _pause_schedules(target),
            tokens=sorted(source.scalars(select(tokens.c.name))),
        )


def _pause_schedules(connection: Connection) -> list[str]:
    pausing = update(schedules).where(not_(schedules.c.paused)).values(paused=True)
    return sorted(connection.scalars(pausing.returning(schedules.c.name)))


def _is_store_file(database: Database, file: Path) -> bool:
    return database.has_single_writer and file.samefile(str(database))


def _copy_tables(source: Connection, target: Connection, tables: list[str]) -> None:
    for table in tables:
        if table not in _NOT_COPIED:
            columns = [column["name"] for column in inspect(source).get_columns(table)]
            with closing(copying.read_rows(source, table, columns)) as rows:
                copying.write_rows(target, table, columns, rows)


def _write_checksum(file: Path) -> None:
    _, checksum = _checksums(file)
    with file.open("r+b") as content:
        content.seek(_CHECKSUM_OFFSET)
        content.write(checksum)


def _checksums(file: Path) -> tuple[bytes, bytes]:
    """The one in the header, and the one that the content has."""
    with file.open("rb") as content:
        content.seek(_CHECKSUM_OFFSET)
        written = content.read(_CHECKSUM_BYTES)
        actual = 0
        for chunk in chunks_of(content):
            actual = zlib.crc32(chunk, actual)
    return written, actual.to_bytes(_CHECKSUM_BYTES)


def _contents(connection: Connection) -> BackupContents:
    unfinished = select(runs.c.id).where(runs.c.finished_at.is_(None)).order_by(runs.c.created_at)
    number = connection.scalar(select(func.count()).select_from(runs)) or 0
    return BackupContents(runs=number, unfinished=list(connection.scalars(unfinished)))


def _refuse_unless_empty(store: Store, connection: Connection) -> None:
    for table in metadata.tables.values():
        if table not in (nodes, webhook, pauses) and connection.scalar(select(select(table).exists())):
            raise Refused(
                f"the store at {store.database} is not empty. Restore into a new one, with --store-url or --home."
            )


def _advance_sequences(connection: Connection) -> None:
    for table in metadata.tables.values():
        if table in id_sequences:
            connection.execute(select(func.setval(id_sequences[table].name, func.max(table.c.id))))
        elif table.autoincrement_column is not None:
            serial = func.pg_get_serial_sequence(table.name, "id")
            connection.execute(select(func.setval(serial, func.max(table.c.id))))


@contextmanager
def _open_at_this_version(file: Path) -> Iterator[Connection]:
    if not file.exists():
        raise BadInput(Problem(missing_file(file), str(file)))
    if not is_backup(file):
        raise BadInput(Problem("is no backup. Make one with: dispatch backup FILE", str(file)))
    written, actual = _checksums(file)
    if written != actual:
        raise BadInput(Problem("is damaged: it is incomplete, or has changed since it was made", str(file)))
    with _open(file, "ro", Problem("cannot be read", str(file))) as connection:
        revision = schema.revision_of(connection)
        if revision not in schema.REVISIONS:
            raise BadInput(Problem("was made by a newer Dispatch. Upgrade this one.", str(file)))
        if revision == schema.REVISIONS[-1]:
            yield connection
            return
    # The backup itself is never changed.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copyfile(file, Path(folder, "backup")))
        with _open(
            copy, "rw", Problem("cannot be migrated in the temporary folder", str(file))
        ) as connection:
            schema.upgrade(connection, schema.REVISIONS[-1])
            yield connection


@contextmanager
def _open(file: Path, mode: str, failure: Problem) -> Iterator[Connection]:
    """SQLite's errors are raised as `failure`."""

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(f"{file.absolute().as_uri()}?mode={mode}", uri=True)
        # A file whose writing fails is thrown away, so nothing needs to be rolled back.
        connection.execute("PRAGMA journal_mode = OFF")
        return connection

    try:
        with create_engine("sqlite://", creator=connect, poolclass=NullPool).begin() as connection:
            yield connection
    except (sqlite3.Error, exc.DBAPIError) as error:
        cause = getattr(error, "orig", error)
        if not isinstance(cause, sqlite3.Error):
            raise
        raise BadInput(replace(failure, message=f"{failure.message}: {cause}")) from error
