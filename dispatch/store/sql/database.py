"""Connections and transactions, on SQLite and on PostgreSQL.

SQLite has one writer at a time. PostgreSQL has many, and locks.py says how they keep out of each other's way.
"""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import URL, Connection as Connection, Engine, Table, create_engine, event, exc

from dispatch.model.errors import BadInput, StoreGone
from dispatch.model.wording.extras import POSTGRES
from dispatch.store.sql import failures, round_trips, urls

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

LOCK_WAIT_SECONDS = 60
# For RETURNING.
OLDEST_SQLITE = (3, 35)
_ENGINE_OPTIONS: dict[str, Any] = {
    # Transactions are begun by hand, as each database needs its own words for that.
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
    "pool_size": 8,
    "max_overflow": 0,
    "pool_use_lifo": True,
}
# A run can grow a table a thousandfold before statistics catch up, and every frequent query has an index.
_READ_SETTINGS = {"jit": "off", "enable_seqscan": "off", "enable_bitmapscan": "off"}
# A writer joins a few rows to their neighbours, and must never read a whole table to do so.
_WRITE_SETTINGS = _READ_SETTINGS | {
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "plan_cache_mode": "force_generic_plan",
}
_TIME_AND_WAIT = (
    "SELECT date_part('epoch', clock_timestamp()),"
    " date_part('epoch', clock_timestamp() - statement_timestamp())"
)


class Moment(NamedTuple):
    # By the database's clock.
    now: float
    # This machine's monotonic clock had reached at least this by then.
    monotonic: float


class Database:
    def __init__(self, url: str | URL, patience: float = 5.0) -> None:
        """PostgreSQL disconnects a writer that is silent for `patience` seconds, since others may need its locks."""
        self.url = urls.parse(url)
        self.has_single_writer = self.url.get_backend_name() == "sqlite"
        if self.has_single_writer:
            _require_capable_sqlite(self.url)
            self._engine = _sqlite_engine(self.url, busy_ms=LOCK_WAIT_SECONDS * 1000)
            self._write_engine = _sqlite_engine(self.url, busy_ms=8)
        else:
            self._engine = self._write_engine = _postgres_engine(self.url)
        self._patience = patience
        # Which file a SQLite store was when it was first opened.
        self._file_id: tuple[int, int] | None = None
        # Connections that are open follow a file that is moved. A node uses them to record the cards in hand.
        self.may_be_moved = False
        if self.has_single_writer:
            for engine in (self._engine, self._write_engine):
                # SQLite would make a new, empty store in the old place.
                event.listen(engine, "do_connect", lambda *_: self._require_in_place())
                event.listen(engine, "first_connect", self._note_file)
        # This process's writers to SQLite queue here, so that they need one connection between them.
        self._writing = threading.Lock() if self.has_single_writer else nullcontext()

    def __str__(self) -> str:
        return urls.name_of(self.url)

    def close(self) -> None:
        self._engine.dispose()
        self._write_engine.dispose()

    def product(self) -> str:
        """Such as "SQLite 3.45.1"."""
        with self.read() as connection:
            version = ".".join(map(str, connection.dialect.server_version_info or ()))
        return f"{'SQLite' if self.has_single_writer else 'PostgreSQL'} {version}"

    def is_in_place(self) -> bool:
        """False if a SQLite store's file is no longer the one that was opened."""
        return self._file_id is None or self._file_id == _file_id(str(self.url.database))

    def _require_in_place(self) -> None:
        if not self.is_in_place():
            raise StoreGone.missing(f"the store at {self}")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection that sees one consistent state."""
        with self._connect(self._engine) as connection:
            if self.has_single_writer:
                round_trips.run(connection, "BEGIN")
            else:
                _begin(connection, "REPEATABLE READ READ ONLY", _READ_SETTINGS)
            yield connection
            round_trips.commit(connection)

    @contextmanager
    def write(
        self, *, may_pause: bool = False, wait_seconds: float = LOCK_WAIT_SECONDS
    ) -> Iterator[Connection]:
        """On PostgreSQL, it waits `wait_seconds` for each lock. With `may_pause`, it may be silent for any time."""
        with self._writing, self._connect(self._write_engine) as connection:
            if self.has_single_writer:
                _take_sqlites_lock(connection)
            else:
                patience = "0" if may_pause else f"{self._patience * 1000:.0f}ms"
                # The second is for a writer that freezes while a large result is on its way.
                timeouts = {"idle_in_transaction_session_timeout": patience, "tcp_user_timeout": patience}
                timeouts["lock_timeout"] = f"{wait_seconds * 1000:.0f}ms"
                _begin(connection, "READ COMMITTED", _WRITE_SETTINGS | timeouts)
            yield connection
            round_trips.commit(connection)

    def ask_time(self, connection: Connection) -> Callable[[], Moment]:
        """The time after the statements so far have run, and so after any wait for their locks."""
        asked_at = time.monotonic()
        if self.has_single_writer:
            # SQLite's clock is this machine's.
            moment = Moment(time.time(), asked_at)
            return lambda: moment
        answer = round_trips.ask(connection, _TIME_AND_WAIT)

        def read() -> Moment:
            ((now, waited),) = answer()
            return Moment(now, asked_at + waited)

        return read

    def _note_file(self, *_: Any) -> None:
        self._file_id = self._file_id or _file_id(str(self.url.database))

    @contextmanager
    def _connect(self, engine: Engine) -> Iterator[Connection]:
        if not self.may_be_moved:
            self._require_in_place()
        driver: Any = engine.dialect.loaded_dbapi
        is_connected = False
        try:
            with engine.connect() as connection:
                is_connected = True
                try:
                    yield connection
                except driver.Error:
                    # SQLAlchemy has not seen this error of the driver's own cursor, and the connection may be dead.
                    connection.invalidate()
                    raise
                except BaseException as error:
                    try:
                        round_trips.roll_back(connection)
                    except (exc.SQLAlchemyError, driver.Error):
                        # As after Ctrl-C in the middle of a statement. Closing the connection rolls back too.
                        connection.invalidate()
                    if failures.state_of(error) == failures.READ_ONLY:
                        # After a failover, a new connection may find the new primary.
                        connection.invalidate()
                    raise
        except (exc.DBAPIError, exc.TimeoutError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            failures.refuse_text_outside_encoding(self.url, cause)
            is_about_statement = isinstance(
                cause, driver.IntegrityError | driver.ProgrammingError | driver.DataError
            )
            if is_connected and is_about_statement and failures.state_of(cause) not in failures.BAD_SETUP:
                raise
            raise failures.from_driver(self.url, cause) from error


def upsert(connection: Connection, table: Table) -> "sqlite.Insert | postgresql.Insert":
    """An INSERT that takes ON CONFLICT, which both databases spell alike."""
    # Only the dialect that is in use is imported.
    dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    statement: sqlite.Insert | postgresql.Insert = dialect.insert(table)
    return statement


def _begin(connection: Connection, isolation: str, settings: dict[str, str]) -> None:
    # The settings last for this transaction only, because PgBouncer gives the next one another session.
    calls = [f"set_config('{name}', '{value}', true)" for name, value in settings.items()]
    round_trips.run(connection, f"BEGIN ISOLATION LEVEL {isolation}")
    round_trips.run(connection, f"SELECT {', '.join(calls)}")


def _take_sqlites_lock(connection: Connection) -> None:
    # SQLite's own wait tries ever more rarely, and would miss the short gaps between another writer's chunks.
    give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            return round_trips.run(connection, "BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up_at:
                raise


def _file_id(file: str) -> tuple[int, int] | None:
    try:
        status = Path(file).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _require_capable_sqlite(url: URL) -> None:
    cure = "Use a Python with a newer one, such as uv or conda installs, or a PostgreSQL store"
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed = ".".join(map(str, OLDEST_SQLITE))
        why = f"this Python has SQLite {sqlite3.sqlite_version}, and Dispatch needs {needed} or later"
        raise failures.cannot_use(url, f"{why}. {cure}")
    # Before 3.38, a build had to ask for the JSON functions.
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("SELECT value FROM json_each('[]')")
    except sqlite3.OperationalError:
        raise failures.cannot_use(url, f"this Python's SQLite has no JSON functions. {cure}") from None


def _sqlite_engine(url: URL, busy_ms: int) -> Engine:
    engine = create_engine(url, connect_args={"timeout": LOCK_WAIT_SECONDS}, **_ENGINE_OPTIONS)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in ("synchronous = FULL", "cache_size = -16000", "journal_size_limit = 67108864"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute(f"PRAGMA busy_timeout = {busy_ms}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    try:
        from dispatch.store.sql.postgres import make_engine
    except ImportError:
        raise BadInput(POSTGRES.advice) from None
    return make_engine(url, **_ENGINE_OPTIONS)
