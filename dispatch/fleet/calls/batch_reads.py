"""What the calls of one claim need from the store at their start, read for all of them at once.

Each stage of a group takes an earlier one's result, and each group counts its stages. A transaction for each of those
would cost more than a quick card does.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection

from dispatch.store.dataflow import inputs, results
from dispatch.store.rows import Lease

T = TypeVar("T")


class _Read(Protocol):
    def __call__(self, query: Callable[[Connection], T]) -> T: ...


class BatchReads:
    def __init__(self, leases: Sequence[Lease]) -> None:
        self._leases = leases
        self._lock = threading.Lock()
        self._is_read = False
        self._results: dict[str, Any] = {}
        self._child_counts: dict[int, dict[str, int]] = {}

    def small_results(self, read: _Read) -> results.SmallResults:
        self._read_once(read)
        return self._results

    def child_counts(self, lease: Lease, read: _Read) -> dict[str, int] | None:
        """For a group's poll, the first time that it asks."""
        if not _is_poll_of_group(lease):
            return None
        self._read_once(read)
        return self._child_counts.pop(lease.card_id, None)

    def _read_once(self, read: _Read) -> None:
        with self._lock:
            if not self._is_read:
                read(self._read_all)
                self._is_read = True

    def _read_all(self, connection: Connection) -> None:
        paths = {
            f"{lease.run_id}/{path}" for lease in self._leases for path in inputs.paths_taken(lease.spec)
        }
        self._results = results.small_results(connection, paths)
        for run_id in {lease.run_id for lease in filter(_is_poll_of_group, self._leases)}:
            ids = [each.card_id for each in self._leases if each.run_id == run_id and _is_poll_of_group(each)]
            self._child_counts |= results.child_counts(connection, run_id, ids)


def _is_poll_of_group(lease: Lease) -> bool:
    return lease.call == "poll" and "group" in lease.spec
