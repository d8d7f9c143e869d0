"""Finishing the moves that did not fit in one transaction. bulk.py says what they are made of.

Anyone may make a run's next chunk, at any time: its transaction has the run to itself, and stores how far it came.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, delete, exists, func, select, update

from dispatch.store.moves import bulk, handover, lifecycle, redoing, refresh, retries
from dispatch.store.store import Store
from dispatch.store.tables import bulk_moves
from dispatch.store.transaction import Transaction

_PASSES: dict[str, Callable[..., bulk.Pass]] = {
    kind.__name__: kind
    for kind in (
        lifecycle.CancelChildren,
        lifecycle.CancelUnstarted,
        lifecycle.CancelAgain,
        retries.Reopen,
        retries.Requeue,
        retries.CancelBelowBlocked,
        retries.ReleaseBudgetWaits,
        redoing.Outdate,
        refresh.UpdateBelow,
        refresh.UpdateDeadlines,
    )
}
# A writer that waits for SQLite tries again within this time. On PostgreSQL, claims pass a locked run by, so it is
# in the gaps that they find the run's stops.
_SHORTEST_GAP_SECONDS = 0.02


def make_chunk(transaction: Transaction, run_id: str) -> bool:
    """Go on with the run's stored moves. Returns whether any is left."""
    connection = transaction.connection
    ours = select(bulk_moves).where(bulk_moves.c.run_id == run_id)
    first = ours.order_by(bulk_moves.c.is_urgent.desc(), bulk_moves.c.id).limit(1)
    while move := connection.execute(first).first():
        # The run is read while it still has the move, so that its status follows when that ends.
        run = transaction.run(run_id)
        left = bulk.do_pages(transaction, [_PASSES[kind](**fields) for kind, fields in move.progress])
        this_move = bulk_moves.c.id == move.id
        if left:
            due_at = transaction.now + bulk.TAKE_OVER_SECONDS
            connection.execute(
                update(bulk_moves).where(this_move).values(progress=bulk.as_json(left), due_at=due_at)
            )
            return True
        connection.execute(delete(bulk_moves).where(this_move))
        run.is_moving = is_moving(connection, run_id)
    return False


def is_moving(connection: Connection, run_id: str) -> bool:
    return bool(connection.scalar(select(exists().where(bulk_moves.c.run_id == run_id))))


def abandoned_runs(connection: Connection, now: float) -> set[str]:
    """Runs with stored moves that nobody is making."""
    by_run = select(bulk_moves.c.run_id).group_by(bulk_moves.c.run_id)
    return set(connection.scalars(by_run.having(func.max(bulk_moves.c.due_at) <= now)))


def finish(store: Store, run_id: str) -> set[str]:
    """Make all of the run's stored moves. Returns the queues on which cards have become ready."""
    with store.read() as connection:
        is_left = is_moving(connection, run_id)
    woken_queues = set()
    while is_left:
        with write_chunk(store, run_id) as transaction:
            is_left = make_chunk(transaction, run_id)
        woken_queues |= transaction.woken_queues
    return woken_queues


@contextmanager
def write_after_moves(store: Store, run_id: str) -> Iterator[Transaction]:
    """Like `Store.write`, for what must not see a move half done. The run's stored moves are finished first."""
    while True:
        with store.write(run_id) as transaction:
            if not is_moving(transaction.connection, run_id):
                handover.refuse_if_moved(transaction, run_id)
                yield transaction
                return
        finish(store, run_id)


@contextmanager
def write_chunk(store: Store, run_id: str, *, node: str | None = None) -> Iterator[Transaction]:
    """Like `Store.write`, for one of many transactions in a row. Other writers get a turn after it."""
    began = time.monotonic()
    with store.write(run_id, node=node) as transaction:
        yield transaction
    # On SQLite every run needs the gap. The time includes the wait for the lock, so two long moves leave gaps too.
    gap = (time.monotonic() - began) / 2 if store.database.has_single_writer else 0
    time.sleep(max(gap, _SHORTEST_GAP_SECONDS))
