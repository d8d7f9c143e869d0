"""One leased call on a card, as the node's threads share it."""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection

from dispatch.fleet.calls.batch_reads import BatchReads
from dispatch.fleet.calls.card_log import CardLog
from dispatch.fleet.calls.writes import CallWriter
from dispatch.fleet.roles.prepared_roles import PreparedRole
from dispatch.model.contract.services import Port
from dispatch.model.errors import Interrupted, StoreUnavailable
from dispatch.runner import wire
from dispatch.runner.handle import Runner
from dispatch.runner.pool import RunnerSpec
from dispatch.runner.pools import RunnerPools
from dispatch.runner.scratch import remove_folder
from dispatch.settings import Settings
from dispatch.snapshots.folders import Put
from dispatch.store.blobs import BlobWriter
from dispatch.store.dataflow import inputs
from dispatch.store.rows import Lease
from dispatch.store.store import Store
from dispatch.store.transaction import Transaction

T = TypeVar("T")
# Why a call is interrupted: the card is no longer this node's, or the node is shutting down or shrinking.
Why = Literal["lost", "drained"]


@dataclass(frozen=True)
class NodeResources:
    """What every call of a node works with."""

    node_id: str
    settings: Settings
    store: Store
    writer: CallWriter
    pools: RunnerPools
    # Asks for wake-ups on queues where cards have become ready.
    wake: Callable[[set[str]], None]
    draining: threading.Event = field(default_factory=threading.Event)


class Call:
    def __init__(
        self, lease: Lease, prepared: PreparedRole, node: NodeResources, valid_until: float, batch: BatchReads
    ) -> None:
        self.lease = lease
        self.batch = batch
        self.prepared = prepared
        self.node = node
        # The call must end by this reading of the monotonic clock, which is safely before the lease runs out.
        self.valid_until = valid_until
        self.scrubber = prepared.scrubber.fresh()
        self.log = CardLog(prepared.scrubber)
        # For a result that later runs may reuse: the paths of what its runners imported or started.
        self.used_code: set[str] = set()
        # The cache key under which an earlier result answered for this card.
        self.reused_key: str | None = None
        self.artifacts: dict[str, str] = {}
        # The checkouts that have been saved.
        self.handed_back: set[Path] = set()
        # The path of each private copy, by its reference and, for a further copy of the same, a name.
        self.fetched: dict[tuple[str, str], str] = {}
        self.interrupted: Why | None = None
        # Its work is over, though its ending may not be recorded yet.
        self.has_ended = False
        self._stopped = threading.Event()
        self._runners: set[Runner] = set()
        self._lock = threading.Lock()
        self._folder: Path | None = None
        self._has_begun = False

    @property
    def labels(self) -> dict[str, Any]:
        return {"run": self.lease.run_id, "card": self.lease.path, "attempt": self.lease.attempt}

    def begin(self) -> None:
        """Keep the role's files in place until `clean_up`."""
        if not self._has_begun:
            self.retry_while_store_is_down(self.prepared.begin_call)
            self._has_begun = True

    def interrupt(self, why: Why) -> None:
        with self._lock:
            if self.interrupted:
                return
            self.interrupted = why
            self._stopped.set()
            for runner in self._runners:
                runner.stop()

    def raise_if_interrupted(self) -> None:
        if time.monotonic() > self.valid_until:
            self.interrupt("lost")
        if self.interrupted:
            raise Interrupted("the card was told to stop")

    def sleep(self, seconds: float) -> None:
        self._stopped.wait(seconds)
        self.raise_if_interrupted()

    def run(
        self, request: wire.CallRequest, port: Port, timeout: float | None, *, outside_sandbox: bool = False
    ) -> Any:
        self.raise_if_interrupted()
        request["track_code"] = "cache_key" in self.lease.spec
        with self.prepared.pool.runner(self._runner_spec(outside_sandbox)) as runner:
            with self._lock:
                self._runners.add(runner)
                if self.interrupted:
                    runner.stop()
            try:
                return runner.call(request, port, self.log.write, timeout)
            finally:
                with self._lock:
                    self.used_code.update(runner.used_code)
                    self._runners.discard(runner)

    def _runner_spec(self, outside_sandbox: bool) -> RunnerSpec:
        prepared = self.prepared
        if prepared.sandboxes is None:
            return prepared.runner_spec
        if outside_sandbox:
            # It runs none of the role's code, and so may serve any run.
            preload = tuple(prepared.role.traits.preload_outside)
            return RunnerSpec(prepared.pool.scratch, python=prepared.runner_spec.python, preload=preload)
        return prepared.sandboxes.runner_spec(self.folder(""))

    def read(self, query: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            with self.node.store.read() as connection:
                return query(connection)

        return self.retry_while_store_is_down(attempt)

    def read_taken(self, query: Callable[[inputs.Source], T]) -> T:
        """For other cards' results. Most are in what was read for the whole batch."""
        try:
            return query(lambda: self.batch.small_results(self.read))
        except inputs.NeedsConnection:
            return self.read(query)

    def save(self, move: Callable[[Transaction], None]) -> None:
        """For a small change to the card itself."""
        self.retry_while_store_is_down(lambda: self.node.writer.save(self.lease, move))

    def write(self, move: Callable[[Transaction], T]) -> T:
        def move_and_note_queues(transaction: Transaction) -> tuple[T, set[str]]:
            return move(transaction), transaction.woken_queues

        result, woken_queues = self.retry_while_store_is_down(
            lambda: self.node.writer.write(self.lease, move_and_note_queues)
        )
        self.node.wake(woken_queues)
        return result

    def retry_while_store_is_down(self, attempt: Callable[[], T]) -> T:
        """Try until the store answers, for as long as the lease can still be ours."""
        while True:
            try:
                return attempt()
            except StoreUnavailable:
                self.sleep(0.2)

    def save_blobs(self, pack: Callable[[Put], T]) -> T:
        def attempt() -> T:
            writer = BlobWriter(self.node.store)
            packed = pack(writer.put)
            writer.flush()
            return packed

        return self.retry_while_store_is_down(attempt)

    def folder(self, name: str) -> Path:
        with self._lock:
            if self._folder is None and self.prepared.sandboxes:
                self._folder = self.prepared.sandboxes.take_folder()
            elif self._folder is None:
                self._folder = Path(tempfile.mkdtemp(prefix="call-", dir=self.prepared.pool.scratch))
        return self._folder / name

    def clean_up(self) -> None:
        self.has_ended = True
        if self._has_begun:
            self.prepared.end_call()
        # A sandbox's folder must not be given back twice, as another card may have it by then.
        folder, self._folder = self._folder, None
        if folder and self.prepared.sandboxes:
            self.prepared.sandboxes.give_back(folder)
        elif folder:
            remove_folder(folder)
