"""Cards as Celery tasks, in Celery's thread pool.

A node makes these tasks itself, from the cards that it has claimed, so no message can name a card to run.

A task for every card would cost more than a quick card does, and nobody knows beforehand which cards are quick.
So a task runs one slot's cards until one of them proves slow. It then takes that card's name, and ends with it.
"""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any
from uuid import uuid4

from celery.concurrency.thread import ApplyResult, TaskPool
from celery.exceptions import Terminated
from celery.worker import state
from celery.worker.request import Request
from kombu import Message

from dispatch.fleet.calls.call import Call
from dispatch.fleet.calls.execution import execute
from dispatch.fleet.celery.app import App
from dispatch.fleet.celery.events import EventBuffer
from dispatch.fleet.scheduler import Work
from dispatch.model.contract.outcomes import Failed
from dispatch.store.moves.endings import Ending, GivenBack
from dispatch.store.rows import Lease

log = logging.getLogger(__name__)

TASK_NAME = "dispatch.cards"
_SLOW_SECONDS = 0.025
# A shared task is announced when it ends, so it must end now and then.
_LONGEST_SHARED_SECONDS = 1


class CardFailed(Exception):
    """Says only that the attempt failed. Its error may quote the card's data, and stays in the store."""


class SlotPool(TaskPool):  # type: ignore[misc]
    """The scheduler decides how many cards run at once, so this pool has a thread for whatever it is given.

    It is made of pools of one thread, because an unbounded `ThreadPoolExecutor` miscounts its idle threads. On
    Python 3.12 it adds threads without end. After a thread fails to start, it makes a task wait for another's end.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._idle: list[TaskPool] = []
        self._used: set[TaskPool] = set()

    def on_apply(self, *arguments: Any, **options: Any) -> ApplyResult:
        """Raises RuntimeError if no thread can be started. The task is then dropped, with its pool."""
        try:
            pool = self._idle.pop()
        except IndexError:
            pool = TaskPool(1, app=self.app)
        result = pool.on_apply(*arguments, **options)
        self._used.add(pool)
        result.f.add_done_callback(lambda _: self._idle.append(pool))
        return result

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "threads": len(self._used)}

    def on_stop(self) -> None:
        """Celery stops its pool when its consumer fails. The node then drains, and still needs the pool."""


class CardTask(Request):  # type: ignore[misc]
    """One task. All that it shows of a card is its role, path, run and attempt, and the kind of its outcome."""

    def __init__(self, work: Work, **options: Any) -> None:
        headers = {"id": str(uuid4()), "task": TASK_NAME}
        super().__init__(Message(headers=headers), body=((), {}, None), decoded=True, **options)
        # The lease of the card whose name the task has taken.
        self.lease: Lease | None = None
        # Whether that card was cancelled, or has gone to another node.
        self.is_revoked = False
        self._work = work
        self._began_at = time.monotonic()
        # The calls in progress, and when they began.
        self._running: tuple[Sequence[Call], float] | None = None
        self._last_endings: Sequence[Ending] = ()
        self._call_count = 0
        self._shown: dict[str, Any] = {"args": [], "kwargs": {}}
        self._is_announced = False
        self._announcing = threading.Lock()

    @property
    def is_over(self) -> bool:
        return self._is_announced or time.monotonic() > self._began_at + _LONGEST_SHARED_SECONDS

    def execute_calls(self, calls: Sequence[Call]) -> list[Ending]:
        began_at = time.monotonic()
        self._call_count += len(calls)
        self._running = calls, began_at
        self._last_endings = endings = execute(calls)
        self._running = None
        if time.monotonic() > began_at + _SLOW_SECONDS:
            self._announce(calls, began_at)
            self.is_revoked |= calls[0].interrupted == "lost"
        return endings

    def name_if_slow(self) -> None:
        """For another thread. It reads the clock first, so a card that it finds slow is slow to `execute_calls`."""
        now = time.monotonic()
        running = self._running
        if running is None or self._is_announced:
            return
        calls, began_at = running
        if now > began_at + _SLOW_SECONDS:
            self._announce(calls, began_at)

    def run(self) -> str:
        try:
            self._work(self)
        except Exception:
            log.exception("task_failed")
            raise CardFailed("see the node's log") from None
        finally:
            # A quick card that had the task to itself gives it its name too.
            self._announce(self._last_endings if self._call_count == 1 else [], self._began_at)
        if self.lease is None:
            return f"{self._call_count} calls"
        outcome = self._last_endings[0].outcome
        if self.is_revoked or isinstance(outcome, GivenBack):
            # Celery shows this as revoked.
            raise Terminated("TERM")
        if isinstance(outcome, Failed):
            raise CardFailed(f"see: dispatch poll {self.lease.run_id}")
        return type(outcome).__name__.lower()

    def info(self, safe: bool = False) -> dict[str, Any]:
        return {**super().info(safe), **self._shown}

    def send_event(self, type: str, **fields: Any) -> None:
        # The start is held back until the task has its name.
        if not self._is_announced:
            return
        if "runtime" in fields:
            fields["runtime"] = time.monotonic() - self._began_at
        if "traceback" in fields:
            fields["traceback"] = None
        super().send_event(type, **fields)

    def _announce(self, calls: Sequence[Call | Ending], began_at: float) -> None:
        """Settle the task's name: its card's, if it has just one. Only the first time counts."""
        with self._announcing:
            if self._is_announced:
                return
            if len(calls) == 1:
                self._take_name(calls[0].lease)
            self._began_at = began_at
            self.time_start = time.time() - (time.monotonic() - self._began_at)
            self._is_announced = True
            shown = {name: repr(value) for name, value in self._shown.items()}
            self.send_event("task-received", name=self.name, retries=0, timestamp=self.time_start, **shown)
            self.send_event("task-started", timestamp=self.time_start)

    def _take_name(self, lease: Lease) -> None:
        self.lease = lease
        about = {"run": lease.run_id, "attempt": lease.attempt, "call": lease.call}
        self._shown = {"args": [lease.path], "kwargs": about}
        # The path stays out of the name, because Celery and Flower keep a count for every name.
        self.name = lease.group.role
        state.total_count.update({TASK_NAME: -1})
        state.total_count.update({self.name: 1})


class CardTasks:
    """The node's tasks that have not ended."""

    def __init__(self, app: App, hostname: str, events: EventBuffer) -> None:
        def run_cards(task: Any) -> str:
            return self._by_id[task.request.id].run()

        register = app.task(
            name=TASK_NAME, bind=True, shared=False, lazy=False, throws=(CardFailed, Terminated)
        )
        self._options = {"app": app, "hostname": hostname, "eventer": events, "task": register(run_cards)}
        self._by_id: dict[str, CardTask] = {}

    def start(self, work: Work, pool: SlotPool) -> None:
        """Raises RuntimeError if no thread can be started. The work then never runs."""
        task = CardTask(work, **self._options)
        self._by_id[task.id] = task
        try:
            task.execute_using_pool(pool).f.add_done_callback(partial(self._forget, task.id))
        except RuntimeError:
            del self._by_id[task.id]
            raise

    def get(self, task_id: str) -> CardTask | None:
        return self._by_id.get(task_id)

    def name_slow_ones(self) -> None:
        for task in list(self._by_id.values()):
            task.name_if_slow()

    @property
    def is_idle(self) -> bool:
        return not self._by_id

    def _forget(self, task_id: str, future: Future[None]) -> None:
        del self._by_id[task_id]
        # The pool would not report an error in Celery's own code.
        if error := future.exception():
            log.error("task_failed", exc_info=error)
