"""Connections and transactions: the only place that knows SQLite from PostgreSQL.

Writers take one store-wide lock in both. That makes every move serial, so limits and budgets are
exact, nothing can deadlock, and event ids are in commit order.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from dispatch.model.errors import BadInput, StoreUnavailable

_WRITE_LOCK = 0x44495350
_LOCK_WAIT_SECONDS = 60
_LOCK_TIMED_OUT = "55P03"

# A writer that freezes or is cut off while it holds the lock would block the others. So a waiting writer
# disconnects it, which rolls its transaction back.
_EVICT_SILENT_HOLDER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {_WRITE_LOCK} AND granted AND datname = current_database()
      AND wait_event_type = 'Client' AND state_change < clock_timestamp() - make_interval(secs => %(patience)s)
"""
_NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"


class Database:
    def __init__(self, url: str | URL, patience: float = 3.0) -> None:
        """`patience` is how long a silent client may hold PostgreSQL's write lock."""
        self.url = _parse(url)
        self._patience = patience
        self._is_sqlite = self.url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(self.url) if self._is_sqlite else _postgres_engine(self.url)
        # This process's writers queue here, so that they need one connection between them.
        self._writing = threading.Lock()

    def __str__(self) -> str:
        if self._is_sqlite:
            return str(self.url.database)
        return self.url.set(query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection that sees one consistent state."""
        with self._connect() as connection:
            cursor_of(connection).execute(
                "BEGIN" if self._is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
            )
            yield connection
            connection.connection.commit()

    @contextmanager
    def write(self) -> Iterator[tuple[Connection, float]]:
        """A connection that holds the write lock, and the database's time once it had it."""
        with self._writing, self._connect() as connection:
            yield connection, self._lock(connection)
            connection.connection.commit()

    def now(self, connection: Connection) -> float:
        # SQLite's clock is this machine's.
        return time.time() if self._is_sqlite else float(connection.exec_driver_sql(_NOW).scalar_one())

    def _lock(self, connection: Connection) -> float:
        if self._is_sqlite:
            cursor_of(connection).execute("BEGIN IMMEDIATE")
            return self.now(connection)
        give_up_at = time.monotonic() + _LOCK_WAIT_SECONDS
        driver: Any = self._engine.dialect.loaded_dbapi
        while True:
            try:
                # Beginning, locking and reading the clock take one round trip.
                cursor = cursor_of(connection).execute(
                    f"BEGIN; {_NOW} FROM pg_advisory_xact_lock({_WRITE_LOCK})"
                )
                cursor.nextset()
                return float(cursor.fetchone()[0])
            except driver.OperationalError as error:
                if error.sqlstate != _LOCK_TIMED_OUT or time.monotonic() > give_up_at:
                    raise
            connection.connection.rollback()
            connection.exec_driver_sql(_EVICT_SILENT_HOLDER, {"patience": self._patience})

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        driver: Any = self._engine.dialect.loaded_dbapi
        try:
            with self._engine.connect() as connection:
                try:
                    yield connection
                except driver.Error:
                    # SQLAlchemy has not seen this error of the driver's own cursor, and the connection may be dead.
                    connection.invalidate()
                    raise
                except BaseException:
                    with suppress(exc.SQLAlchemyError, driver.Error):
                        connection.connection.rollback()
                    raise
        except (exc.DBAPIError, exc.TimeoutError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, driver.IntegrityError | driver.ProgrammingError | driver.DataError):
                raise
            first_line = str(cause).strip().partition("\n")[0]
            raise StoreUnavailable(f"the store at {self} cannot be used: {first_line}") from error


def cursor_of(connection: Connection) -> Any:
    """The driver's own cursor, for statements that run so often that SQLAlchemy's work on them would show."""
    pooled = connection.connection
    if "cursor" not in pooled.info:
        pooled.info["cursor"] = pooled.cursor()
    return pooled.info["cursor"]


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT, which both databases spell alike."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _parse(written: str | URL) -> URL:
    expected = "the store URL should start with sqlite:/// or postgresql://"
    try:
        url = make_url(written)
    except (exc.ArgumentError, ValueError):
        raise BadInput(expected) from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise BadInput(f"{expected}, and name a file or a database")
    return url


def _engine(url: URL, **connect_args: Any) -> Engine:
    # Transactions are begun by hand, as each database needs its own words for that.
    return create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        connect_args=connect_args,
        hide_parameters=True,
        pool_size=4,
        max_overflow=4,
        pool_use_lifo=True,
    )


def _sqlite_engine(url: URL) -> Engine:
    engine = _engine(url, timeout=_LOCK_WAIT_SECONDS)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in ("synchronous = FULL", "cache_size = -16000", "journal_size_limit = 67108864"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    timeouts = {
        "connect_timeout": 5,
        "tcp_user_timeout": 10_000,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
    }
    try:
        engine = _engine(url, **{name: value for name, value in timeouts.items() if name not in url.query})
    except ImportError:
        raise BadInput("PostgreSQL needs the postgres extra: install dispatch-fleet[postgres]") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # A run can grow a table a thousandfold before statistics catch up; every hot query has an index.
        connection.execute(
            "SET lock_timeout = 500; SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off"
        )

    return engine
