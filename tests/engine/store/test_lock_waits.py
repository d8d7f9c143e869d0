"""A transaction that waits for a lock in PostgreSQL holds up no other thread of its process."""

from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import text

from tests.support.waiting import until

WAITERS = text("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")


def test_the_holder_of_a_runs_lock_can_read_the_time_while_another_thread_waits_for_it(served):
    store = served.board()._store

    def time_with_the_lock():
        with store.write("run_1") as transaction:
            return transaction.now

    with ThreadPoolExecutor() as threads, store.write("run_1") as holder:
        # This first statement takes the lock.
        assert holder.connection.scalar(WAITERS) == 0
        waiter = threads.submit(time_with_the_lock)
        until(lambda: holder.connection.scalar(WAITERS))
        held_at = holder.now
    assert waiter.result() > held_at
