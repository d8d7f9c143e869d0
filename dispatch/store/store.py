"""An open store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import URL, Connection

from dispatch.model.errors import StoreUnavailable
from dispatch.settings import Settings
from dispatch.store import schema
from dispatch.store.database import Database
from dispatch.store.ledger import Ledger


def database_for(settings: Settings) -> Database:
    try:
        url = settings.store_url or URL.create("sqlite", database=str(settings.make_home() / "store.sqlite"))
    except OSError as error:
        raise StoreUnavailable(f"{settings.home} cannot be created: {error.strerror}") from error
    return Database(url, patience=settings.lease_seconds / 5)


class Store:
    def __init__(self, database: Database) -> None:
        schema.require_current(database)
        self.database = database

    def read(self) -> AbstractContextManager[Connection]:
        return self.database.read()

    @contextmanager
    def write(self, node: str | None = None) -> Iterator[Ledger]:
        """One transaction. `node` signs its events."""
        with self.database.write() as (connection, now):
            ledger = Ledger(connection, now, node)
            yield ledger
            ledger.close()

    def now(self, connection: Connection) -> float:
        return self.database.now(connection)
