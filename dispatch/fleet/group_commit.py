"""Group commit: many threads share one transaction, because a commit costs more than a short card does."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

RequestT = TypeVar("RequestT")

# A commit that has sat out a lock or an outage says nothing about the next one.
_LONGEST_WAIT_SECONDS = 0.05


@dataclass(eq=False)
class _Waiter(Generic[RequestT]):
    request: RequestT
    is_committed: bool = False
    # The waiting thread blocks on this. It is a bare lock, since an Event costs several times as much.
    wake_up: threading.Lock = field(default_factory=threading.Lock)


class GroupCommit(Generic[RequestT]):
    """A thread that finds no commit under way commits every pending request. The other threads wait for it."""

    def __init__(self, commit: Callable[[list[RequestT]], int | None]) -> None:
        """`commit` may return how many of the threads will be back at once. The next commit briefly waits for them."""
        self.is_committing = False
        self._commit = commit
        self._lock = threading.Lock()
        self._pending: list[_Waiter[RequestT]] = []
        self._expected = 0
        self._expected_until = 0.0
        self._all_are_back = threading.Condition(self._lock)

    def submit(self, request: RequestT) -> None:
        """Returns once some thread has passed the request to `commit`."""
        waiter = _Waiter(request)
        waiter.wake_up.acquire()
        with self._lock:
            self._pending.append(waiter)
            must_wait = self.is_committing
            self.is_committing = True
            if len(self._pending) == self._expected:
                self._all_are_back.notify()
        if must_wait:
            # It is woken when its request is committed, or when it is its turn to commit the next batch.
            waiter.wake_up.acquire()
        if not waiter.is_committed:
            self._commit_pending()

    def _commit_pending(self) -> None:
        with self._lock:
            if len(self._pending) < self._expected:
                self._all_are_back.wait(self._expected_until - time.monotonic())
            batch, self._pending = self._pending, []
        began = time.monotonic()
        coming_back = 0
        try:
            coming_back = self._commit([waiter.request for waiter in batch]) or 0
        finally:
            # Waiting for longer than a commit takes would gain nothing.
            ended = time.monotonic()
            with self._lock:
                self._expected = len(self._pending) + coming_back
                self._expected_until = ended + min(ended - began, _LONGEST_WAIT_SECONDS)
            for waiter in batch:
                waiter.is_committed = True
                waiter.wake_up.release()
            with self._lock:
                self.is_committing = bool(self._pending)
                if self._pending:
                    self._pending[0].wake_up.release()
