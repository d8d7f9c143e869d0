"""A node's runner pools, one for each set of variables.

Modules read variables when they are imported, and a forked process can read its parent's first ones. So runners
with different variables cannot share a fork server.
"""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

from dispatch.runner.pool import RunnerPool

# An unused pool stays open this long, so that the next run from the same shell finds its modules loaded.
_UNUSED_SECONDS = 60

_Variables = frozenset[tuple[str, str]]


@dataclass
class _Shared:
    pool: RunnerPool
    users: int = 0
    released_at: float = 0.0


class RunnerPools:
    def __init__(self, *, grace: float = 0.5, deadline: float = float("inf")) -> None:
        self._grace = grace
        self._deadline = deadline
        self._shared: dict[_Variables, _Shared] = {}
        self._lock = threading.Lock()

    def acquire(self, environment: Mapping[str, str]) -> RunnerPool:
        """The pool stays open until it is released."""
        key = frozenset(environment.items())
        with self._lock:
            if key not in self._shared:
                self._shared[key] = _Shared(
                    RunnerPool(environment, grace=self._grace, deadline=self._deadline)
                )
            self._shared[key].users += 1
            return self._shared[key].pool

    def release(self, pool: RunnerPool) -> None:
        with self._lock:
            if shared := self._shared.get(frozenset(pool.environment.items())):
                shared.users -= 1
                shared.released_at = time.monotonic()

    def extend(self, deadline: float) -> None:
        """Let runners live until this reading of the monotonic clock."""
        with self._lock:
            self._deadline = deadline
            for shared in self._shared.values():
                shared.pool.extend(deadline)

    @property
    def has_lapsed(self) -> bool:
        return self._deadline <= time.monotonic()

    def trim(self, keep: int) -> None:
        """Close pools that have long been unused, and leave each of the others at most `keep` idle runners."""
        with self._lock:
            unused = [
                self._shared.pop(key).pool
                for key, shared in list(self._shared.items())
                if not shared.users and shared.released_at < time.monotonic() - _UNUSED_SECONDS
            ]
            others = [shared.pool for shared in self._shared.values()]
        for pool in unused:
            pool.close()
        for pool in others:
            pool.trim(keep)

    def close(self) -> None:
        with self._lock:
            closing, self._shared = self._shared, {}
        for shared in closing.values():
            shared.pool.close()
