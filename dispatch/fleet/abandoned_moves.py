"""A node finishes the big moves that nobody is making: those of commands that died, and those that endings began."""

import logging
from collections.abc import Callable

from dispatch.store.moves import chunks
from dispatch.store.store import Store

log = logging.getLogger(__name__)


class AbandonedMoves:
    def __init__(self, store: Store, node_id: str, is_stopped: Callable[[], bool]) -> None:
        self._store = store
        self._node_id = node_id
        self._is_stopped = is_stopped

    def finish_moves(self) -> None:
        """Runs take turns, so that a short move does not wait for a long one."""
        taken: set[str] = set()
        while not self._is_stopped():
            with self._store.read() as connection:
                abandoned = chunks.abandoned_runs(connection, self._store.now(connection))
            for run_id in abandoned - taken:
                log.info("move_taken_over", extra={"run": run_id})
            taken = {run_id for run_id in taken | abandoned if self._make_chunk(run_id)}
            if not taken:
                return

    def _make_chunk(self, run_id: str) -> bool:
        with chunks.write_chunk(self._store, run_id, node=self._node_id) as transaction:
            return chunks.make_chunk(transaction, run_id)
