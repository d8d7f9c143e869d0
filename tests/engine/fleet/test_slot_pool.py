"""A node's pool starts every task at once, and keeps no more threads than it has needed."""

import threading
from unittest.mock import patch

import pytest

from dispatch.fleet.celery.tasks import SlotPool


def start(pool, work):
    return pool.apply_async(work, callback=lambda _: None).f


def test_tasks_that_start_their_successors_reuse_threads():
    pool = SlotPool(1)
    threads = []
    done = threading.Event()

    def work():
        threads.append(threading.current_thread())
        if len(threads) < 500:
            start(pool, work)
        else:
            done.set()

    start(pool, work)
    assert done.wait(60)
    assert pool.info["threads"] == len(set(threads)) < 100


def test_a_thread_that_could_not_start_makes_no_later_task_wait():
    pool = SlotPool(1)
    release, refused_ran = threading.Event(), threading.Event()
    first = start(pool, release.wait)
    with patch.object(threading.Thread, "start", side_effect=RuntimeError), pytest.raises(RuntimeError):
        start(pool, refused_ran.set)
    release.set()
    first.result(60)
    assert not refused_ran.wait(0.1)

    together = threading.Barrier(3, timeout=60)
    start(pool, together.wait)
    start(pool, together.wait)
    together.wait()
