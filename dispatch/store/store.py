"""An open store."""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import URL, Connection

from dispatch import disks
from dispatch.model.errors import StoreGone, StoreUnavailable
from dispatch.settings import Settings
from dispatch.store import schema
from dispatch.store.shared_transaction import SharedTransaction
from dispatch.store.sql import locks
from dispatch.store.sql.database import LOCK_WAIT_SECONDS, Database
from dispatch.store.sql.failures import Deadlock
from dispatch.store.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")


def database_for(settings: Settings, *, may_create: bool = True) -> Database:
    if not may_create and settings.store_file and not settings.store_file.exists():
        raise StoreGone.missing(f"the store at {settings.store_file}")
    try:
        url = settings.store_url or URL.create("sqlite", database=str(settings.make_home() / "store.sqlite"))
    except OSError as error:
        why = disks.why_failed(error, settings.home) or error.strerror
        raise StoreUnavailable(f"{settings.home} cannot be created: {why}") from error
    database = Database(url, patience=max(settings.lease_seconds / 3, 1))
    if database.url.get_backend_name() == "sqlite":
        _make_private(str(database.url.database))
    return database


def _make_private(file: str) -> None:
    """SQLite gives its side files the mode of the main one. What goes wrong here, connecting reports better."""
    # Path.touch would open an existing file, and closing a database's file drops this process's locks on it.
    with suppress(OSError):
        os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))
    for path in (Path(file + suffix) for suffix in ("", "-wal", "-shm")):
        with suppress(OSError):
            if path.is_file() and path.stat().st_mode & 0o077:
                path.chmod(0o600)


class Store:
    def __init__(self, database: Database) -> None:
        schema.require_current(database)
        self.database = database

    def read(self) -> AbstractContextManager[Connection]:
        return self.database.read()

    @contextmanager
    def look(self) -> Iterator[Transaction]:
        """For working out what a move would do. It takes no lock, and writes nothing."""
        with self.read() as connection:
            yield Transaction(connection, self.database.ask_time, None)

    @contextmanager
    def write(
        self, run_id: str | None = None, *, node: str | None = None, may_pause: bool = False
    ) -> Iterator[Transaction]:
        """One transaction, which has the run to itself and must change no other. `node` signs its events."""
        with self.database.write(may_pause=may_pause) as connection:
            locks.take(connection, [] if run_id is None else [locks.of_run(run_id)], [locks.STORE])
            require_usable = schema.ask_still_usable(self.database, connection)
            transaction = Transaction(connection, self.database.ask_time, node)
            yield transaction
            require_usable()
            transaction.close()

    def write_shared(
        self,
        move: Callable[[Transaction], T],
        run_ids: Collection[str],
        *,
        writer: str,
        node: str | None = None,
        wait_seconds: float = LOCK_WAIT_SECONDS,
    ) -> T:
        """Make a move beside other nodes' moves in the same runs. It may be tried again, or raise NeedsWholeRun.

        Transactions of one `writer` take turns. So one that is sent again, after the reply to its commit was lost,
        waits for the first to end.
        """
        if self.database.has_single_writer:
            with self.write(node=node) as transaction:
                return move(transaction)
        shared = [locks.STORE, *map(locks.of_run, run_ids)]
        while True:
            try:
                with self.database.write(wait_seconds=wait_seconds) as connection:
                    locks.take(connection, [f"writer {writer}"], shared)
                    require_usable = schema.ask_still_usable(self.database, connection)
                    transaction = SharedTransaction(connection, self.database.ask_time, node, run_ids)
                    result = move(transaction)
                    require_usable()
                    transaction.close()
                return result
            except Deadlock:
                log.warning("deadlock_retried", extra={"runs": sorted(run_ids)})

    def require_usable(self, connection: Connection) -> None:
        """For those who wait and only read. Every write checks this by itself."""
        schema.ask_still_usable(self.database, connection)()

    def now(self, connection: Connection) -> float:
        return self.database.ask_time(connection)().now
