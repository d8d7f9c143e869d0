"""An open store."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection

from dispatch.model.errors import StoreUnavailable
from dispatch.settings import Settings
from dispatch.store import schema
from dispatch.store.database import Database
from dispatch.store.transaction import Transaction


def database_for(settings: Settings) -> Database:
    try:
        url = settings.store_url or URL.create("sqlite", database=str(settings.make_home() / "store.sqlite"))
    except OSError as error:
        raise StoreUnavailable(f"{settings.home} cannot be created: {error.strerror}") from error
    database = Database(url, patience=settings.lease_seconds / 5)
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
    def write(self, run_id: str | None = None, *, node: str | None = None) -> Iterator[Transaction]:
        """One transaction, which has the run to itself and must change no other. `node` signs its events."""
        with self.database.write() as (connection, now):
            transaction = Transaction(connection, now, node)
            yield transaction
            transaction.close()

    def now(self, connection: Connection) -> float:
        return self.database.now(connection)
