"""Which version of the schema a store has, and bringing it up to this one."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from dispatch.model.errors import Refused, StoreGone, StoreUnavailable
from dispatch.store.sql import failures, locks, round_trips
from dispatch.store.sql.database import Database
from dispatch.store.sql.statements import CompiledStatement
from dispatch.store.tables import metadata, nodes

# Oldest first. They are listed here because importing Alembic would slow every command.
REVISIONS = ("0001", "0002")
_SCHEMA_LOCK = "schema"
# `backup --move` puts this before a store's version, so that no release opens the store.
_MOVED = "moved-"

version_table = Table("dispatch_version", MetaData(), Column("version_num", String(32), primary_key=True))
_SELECT_VERSION = CompiledStatement(select(version_table.c.version_num))


def require_current(database: Database) -> None:
    """Create the tables in an empty store; refuse one that is older or newer than this code."""
    with database.read() as connection:
        found = _version(connection)
    if found is None:
        found = _create(database)
    _refuse_unknown(database, found)
    if found != REVISIONS[-1]:
        raise StoreUnavailable(f"the store at {database} is at version {found}. Run: dispatch migrate")


def ask_still_usable(database: Database, connection: Connection) -> Callable[[], None]:
    """Calling the result refuses a store that has been moved, or migrated past this code, since it was opened."""
    answer = _SELECT_VERSION.ask(connection)
    return lambda: _refuse_unknown(database, answer()[0][0])


def migrate(database: Database) -> tuple[str | None, str]:
    """Apply the migrations that the store lacks, in one transaction. Returns the old and new versions."""
    _use_write_ahead_log(database)
    with database.write(may_pause=True) as connection:
        locks.take(connection, [_SCHEMA_LOCK])
        found = _version(connection)
        _refuse_unknown(database, found)
        if found is None:
            _require_utf8(database, connection)
        elif found != REVISIONS[-1]:
            _refuse_live_nodes(database, connection)
        upgrade(connection, REVISIONS[-1])
    return found, REVISIONS[-1]


def upgrade(connection: Connection, revision: str) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def revision_of(connection: Connection) -> str | None:
    """The version of the tables, also of a store that has moved. None where there is no store."""
    found = _version(connection)
    return found and found.removeprefix(_MOVED)


def encoding_of(connection: Connection) -> str:
    """In PostgreSQL's words."""
    if not round_trips.is_postgres(connection):
        return "UTF8"
    return str(connection.exec_driver_sql("SHOW server_encoding").scalar_one())


@contextmanager
def closed_for_move(database: Database) -> Iterator[None]:
    """No command or node opens the store or writes to it from now on, unless the block fails."""
    # Waiting for the lock would hold up the nodes, only to refuse.
    with database.read() as connection:
        _refuse_live_nodes(database, connection)
    with database.write() as connection:
        locks.take(connection, [_SCHEMA_LOCK, locks.STORE])
        _refuse_live_nodes(database, connection)
        before = _version(connection)
        connection.execute(version_table.update().values(version_num=f"{_MOVED}{revision_of(connection)}"))
    try:
        yield
    except BaseException:
        with database.write() as connection:
            connection.execute(version_table.update().values(version_num=before))
        raise


def _create(database: Database) -> str:
    _use_write_ahead_log(database)
    with database.write(may_pause=True) as connection:
        locks.take(connection, [_SCHEMA_LOCK])
        if found := _version(connection):
            return found
        _require_utf8(database, connection)
        if taken := set(inspect(connection).get_table_names()) & set(metadata.tables):
            raise StoreUnavailable(f"{database} has another program's tables ({', '.join(sorted(taken))})")
        metadata.create_all(connection, checkfirst=False)
        version_table.create(connection)
        connection.execute(version_table.insert().values(version_num=REVISIONS[-1]))
    return REVISIONS[-1]


def _require_utf8(database: Database, connection: Connection) -> None:
    """Only of a new store. One that a release made in another encoding opens, and the server converts its text."""
    encoding = encoding_of(connection)
    if encoding != "UTF8":
        why = f"its encoding is {encoding}, and a new store needs UTF8"
        raise failures.cannot_use(database.url, f"{why}. Make another database: {failures.CREATE_DATABASE}")


def _use_write_ahead_log(database: Database) -> None:
    if database.url.get_backend_name() != "sqlite":
        return
    # SQLite does not wait for this lock, and two first commands may start together.
    for tries_left in reversed(range(100)):
        try:
            with closing(sqlite3.connect(str(database.url.database))) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.DatabaseError as error:
            if not tries_left or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise failures.from_driver(database.url, error) from error
            time.sleep(0.05)


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(version_table.name):
        return None
    found: str | None = connection.scalar(select(version_table.c.version_num))
    return found


def _refuse_live_nodes(database: Database, connection: Connection) -> None:
    """They could not record the work that they have in hand."""
    now = database.ask_time(connection)().now
    if alive := connection.scalars(select(nodes.c.id).where(nodes.c.alive_until > now)).all():
        raise Refused(
            f"stop the store's nodes first (on this machine: dispatch down): {', '.join(alive)}."
            " One that was killed counts until its lease ends."
        )


def _refuse_unknown(database: Database, found: str | None) -> None:
    if found is not None and found.startswith(_MOVED):
        raise StoreGone(
            f"the store at {database} has moved. Set store_url to the one that its backup was restored into."
            " If there is none, `dispatch backup FILE` still works here."
        )
    refuse_newer(database, found)


def refuse_newer(database: Database, found: str | None) -> None:
    if found is not None and found not in REVISIONS:
        raise StoreUnavailable(
            f"the store at {database} is at version {found}, newer than this Dispatch knows"
            f" ({REVISIONS[-1]}). Upgrade Dispatch on this machine."
        )
