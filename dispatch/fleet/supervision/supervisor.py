"""Keeps this machine's nodes at the size that was asked for, and leaves when it is no longer needed."""

import logging
import os
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dispatch import garbage
from dispatch.fleet.logs import log_to_stderr
from dispatch.fleet.supervision.local import FleetState, LocalFleet, NodeOrder, ProcessId
from dispatch.fleet.supervision.node_process import NodeProcess
from dispatch.model import bounds
from dispatch.model.errors import StoreGone, StoreUnavailable
from dispatch.settings import Settings
from dispatch.store import fleet_state, notices
from dispatch.store.moves import sweep
from dispatch.store.store import Store, database_for

log = logging.getLogger("dispatch.supervisor")

# The node for every queue that has none of its own.
_GENERAL = ""
_IDLE_SECONDS = 2
_SHRINK_AFTER_SECONDS = 3
_WEBHOOK_WAIT_SECONDS = 60
_LOG_BYTES = 20 * bounds.MB


@dataclass
class _ManagedNode:
    """The node that the supervisor keeps for one queue, across restarts."""

    process: NodeProcess | None = None
    # The last order that its process was sent.
    order: NodeOrder | None = None
    started_at: float = 0.0
    restart_delay: float = 0.0
    needed_at: float = 0.0


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._fleet = LocalFleet(settings)
        self._managed: dict[str, _ManagedNode] = {}
        self._processes: list[NodeProcess] = []
        self._has_connected = False
        self._demand: Counter[str] = Counter()
        self._worked_at = time.monotonic()
        self._is_told_to_stop = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        # If whoever started us ignores this, we could not learn how a node ended.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # Whoever started us holds the lock until the state names us.
        with self._fleet.editing():
            pass
        while not self._is_told_to_stop:
            state = self._fleet.read()
            if not self._is_in_charge(state):
                break
            self._scale_nodes(state)
            try:
                if self._measure_demand():
                    self._worked_at = time.monotonic()
                elif self._may_leave(state) and self._try_to_leave():
                    break
            except StoreGone as error:
                log.error("store_gone", extra={"error": str(error)})
                break
            except StoreUnavailable:
                pass
            self._rotate_log()
            time.sleep(0.2)
        for node in self._managed.values():
            self._release(node)
        for process in self._processes:
            process.wait()

    @cached_property
    def _store(self) -> Store:
        # It is opened after the first nodes have been forked, as they must not inherit a connection.
        self._has_connected = True
        return Store(database_for(self._settings, may_create=False))

    def _stop(self, *_: Any) -> None:
        self._is_told_to_stop = True
        for process in self._processes:
            process.terminate()

    def _is_in_charge(self, state: FleetState) -> bool:
        return state.supervisor is not None and state.supervisor.pid == os.getpid()

    def _may_leave(self, state: FleetState) -> bool:
        return not state.stays_up and time.monotonic() > self._worked_at + _IDLE_SECONDS

    def _measure_demand(self) -> bool:
        """Note how many slots each queue could use, and return whether there is any work, or a schedule."""
        with self._store.read() as connection:
            self._store.require_usable(connection)
            demand = Counter(dict.fromkeys(sweep.queues_with_work(connection), 1))
            cards: Counter[str] = Counter()
            for group in fleet_state.active_groups(connection):
                limit = max(group.concurrency or sys.maxsize, group.running)
                cards[group.queue] += min(group.running + group.waiting_for_slots, limit)
            since = self._store.now(connection) - _WEBHOOK_WAIT_SECONDS
            has_webhooks_due = bool(self._settings.webhook_url) and notices.any_recent(connection, since)
            self._demand = demand | cards
            return bool(self._demand) or has_webhooks_due or fleet_state.has_active_schedule(connection)

    def _try_to_leave(self) -> bool:
        # A command commits its run and then takes this lock to look for a fleet. So either we see its work now,
        # or it sees that we have left and starts another supervisor.
        with self._fleet.editing() as state:
            if self._is_in_charge(state):
                if state.stays_up or self._measure_demand():
                    return False
                state.supervisor = None
        return True

    def _scale_nodes(self, state: FleetState) -> None:
        self._processes = [process for process in self._processes if process.exit_code is None]
        self._apply_order(
            _GENERAL, {"slots": state.slots or self._settings.slots, "excluded": sorted(state.scale)}
        )
        for queue, (least, most) in state.scale.items():
            node = self._managed.setdefault(queue, _ManagedNode())
            slots = max(least, min(self._demand[queue], most))
            present = min(node.order["slots"], most) if node.order else 0
            if slots >= present:
                node.needed_at = time.monotonic()
            elif time.monotonic() < node.needed_at + _SHRINK_AFTER_SECONDS:
                slots = present
            self._apply_order(queue, {"slots": slots, "excluded": []})

    def _apply_order(self, queue: str, order: NodeOrder) -> None:
        node = self._managed.setdefault(queue, _ManagedNode())
        if node.process and node.process.exit_code is not None:
            log.warning("node_died", extra={"pid": node.process.pid, "exit_code": node.process.exit_code})
            died_at_once = time.monotonic() < node.started_at + 10
            node.restart_delay = min(node.restart_delay * 2 or 1, 30) if died_at_once else 0
            self._release(node)
        if not order["slots"]:
            if node.process:
                node.process.terminate()
            self._release(node)
            return
        if node.process is None and time.monotonic() >= node.started_at + node.restart_delay:
            node.process = self._start_node(queue, order["slots"])
            node.started_at = time.monotonic()
        if node.process and order != node.order:
            node.order = order
            node.process.send(order)

    def _start_node(self, queue: str, slots: int) -> NodeProcess:
        # Ours may have been deleted.
        os.chdir(self._fleet.working_folder)
        with self._fleet.editing() as state:
            process = NodeProcess(queue, slots, shares_modules=not self._has_connected)
            state.processes.append(ProcessId.of(process.pid))
        self._processes.append(process)
        return process

    def _release(self, node: _ManagedNode) -> None:
        if node.process:
            node.process.release()
        node.process = None
        node.order = None

    def _rotate_log(self) -> None:
        # Nodes keep the file open, so it is copied and emptied rather than renamed.
        with suppress(OSError):
            if self._fleet.log_file.stat().st_size > _LOG_BYTES:
                shutil.copy(self._fleet.log_file, self._fleet.log_file.with_suffix(".old.jsonl"))
                os.truncate(self._fleet.log_file, 0)


def supervise() -> None:
    settings = Settings.load()
    settings.expect_home()
    log_to_stderr(settings, node="supervisor")
    garbage.collect_as_usual()
    Supervisor(settings).run()
