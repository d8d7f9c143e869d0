"""For users' own tests: the real store, runners and workers, inside the test's process and without Celery."""

import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from dispatch.board.backend import Backend
from dispatch.board.board import Board
from dispatch.board.waker import Waker
from dispatch.fleet.calls.call import Call
from dispatch.fleet.calls.execution import execute
from dispatch.fleet.environments import FALLBACK, Environment, KeptEnvironments
from dispatch.fleet.node import Node
from dispatch.fleet.scheduler import Work
from dispatch.model.values import Source
from dispatch.model.views.runs import RunView
from dispatch.settings import Settings
from dispatch.store.moves.endings import Ending

__all__ = ["inline_board", "run_workflow"]


@contextmanager
def inline_board(
    home: str | PathLike[str] | None = None, *, slots: int = 8, store_url: str | None = None
) -> Iterator[Board]:
    """A Board with one node of its own, in a temporary folder unless `home` is given.

    Leaving the block stops the node and its runners. The same home can be opened again.
    """
    with tempfile.TemporaryDirectory(prefix="dispatch-test-") as scratch:
        # Whatever store the environment names, a test must not write to it.
        own: dict[str, Any] = {
            "home": Path(home or scratch).absolute(),
            "store_url": store_url,
            "broker_url": None,
            "webhook_url": None,
        }
        settings = replace(Settings.load(slots=slots), **own)
        backend = Backend(settings)
        with Board(backend) as board:
            node = Node(settings, backend.store, _Threads, is_local=True)
            KeptEnvironments(settings).keep(FALLBACK, Environment.here(settings))
            backend.waker = _InlineWaker(backend, node)
            serving = threading.Thread(target=node.run, name="node", daemon=True)
            serving.start()
            try:
                yield board
            finally:
                node.drain(0)
                serving.join()


def run_workflow(
    workflow: Source,
    runtime_map: Source | Sequence[Source] | None = None,
    *,
    timeout: float = 60,
    **options: Any,
) -> RunView:
    """Run a workflow until it ends or needs a person. The view has every card, with its whole output."""
    with inline_board() as board:
        run = board.submit(workflow, runtime_map, **options)
        return replace(run.wait(timeout), cards=run.cards())


class _ThreadTask:
    is_over = False

    def execute_calls(self, calls: Sequence[Call]) -> list[Ending]:
        return execute(calls)


class _Threads:
    has_failed = False

    def __init__(self, node: Node) -> None:
        self._node = node
        self._one_at_a_time = threading.Lock()

    def open(self) -> None:
        """There is nothing to connect to."""

    def close(self) -> None:
        """There is nobody to tell."""

    def start_task(self, work: Work) -> None:
        threading.Thread(target=work, args=[_ThreadTask()], name="task", daemon=True).start()

    def listen(self, queues: Collection[str]) -> None:
        """The node takes every queue."""

    def wake(self, queues: Collection[str]) -> None:
        # If one is dropped here, the node finds the cards when it next looks for work.
        if queues and self._one_at_a_time.acquire(blocking=False):
            threading.Thread(target=self._deliver, name="wake-up", daemon=True).start()

    def _deliver(self) -> None:
        try:
            self._node.answer_wake_up()
        finally:
            self._one_at_a_time.release()


class _InlineWaker(Waker):
    def __init__(self, backend: Backend, node: Node) -> None:
        super().__init__(backend.settings, backend.store)
        self._node = node

    def wake(self, queues: Collection[str]) -> list[str]:
        self._node.look_now()
        return []

    def ensure_fleet(self, *, after_down: bool = True) -> None:
        """The node is always there."""

    def replace_stale_fleet(self) -> None:
        """There is no local fleet."""
