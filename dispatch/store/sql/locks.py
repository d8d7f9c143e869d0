"""Named locks that last until the end of a transaction. With SQLite's single writer they do nothing.

Nodes *share* the lock of each run whose cards they work on, so they do not wait for each other. A move that reaches
further, such as a cancel, takes the run's lock *exclusively*. To keep from deadlock, a writer waits in one order:
for runs, STORE, PAUSES, the rows of dependents and of its own cards, limits and budgets, the rows of parents, the rows
of runs, and then the rest. It never waits for a card that it claims.
"""

from collections.abc import Collection
from itertools import groupby

from sqlalchemy import Boolean, ColumnElement, Connection, func, literal_column

from dispatch.store.sql import round_trips

# Shared by all writers, so that none commits after `backup --move` has closed the store.
STORE = "store"
# Shared by claims, so that no card starts after a pause has returned.
PAUSES = "pauses"
# Shared by those who put blobs, so that `prune` does not delete one that is being put again.
BLOBS = "blobs"
# PostgreSQL's advisory locks are numbers. The seed keeps ours apart from those of other programs.
_SEED = 0x44495350


def of_run(run_id: str) -> str:
    return f"run {run_id}"


def of_key(key: str) -> str:
    return f"key {key}"


def take(connection: Connection, exclusive: Collection[str] = (), shared: Collection[str] = ()) -> None:
    if not round_trips.is_postgres(connection):
        return
    for is_exclusive, names in groupby(sorted({*exclusive, *shared}), key=exclusive.__contains__):
        function = "pg_advisory_xact_lock" if is_exclusive else "pg_advisory_xact_lock_shared"
        each = f"SELECT {function}(hashtextextended(name, {_SEED})) FROM unnest(%s::text[]) AS name"
        round_trips.run(connection, each, [list(names)])


def take_limits(connection: Connection, names: Collection[str]) -> None:
    """`names` are those of limits, and the ids of runs for their budgets."""
    take(connection, [f"limit {name}" for name in names])


def try_to_share_run(run_id: ColumnElement[str]) -> ColumnElement[bool]:
    """For a query on PostgreSQL: true if the run's lock could be shared without a wait."""
    key = func.hashtextextended(func.concat(of_run(""), run_id), literal_column(str(_SEED)))
    return func.pg_try_advisory_xact_lock_shared(key, type_=Boolean)
