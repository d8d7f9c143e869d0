"""Keeps this machine's nodes at the size that was asked for, and leaves when it is no longer needed."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dispatch.fleet.local import FleetState, LocalFleet, Process
from dispatch.fleet.logs import log_to_stderr
from dispatch.model import bounds
from dispatch.model.errors import StoreUnavailable
from dispatch.settings import Settings

if TYPE_CHECKING:
    from dispatch.store.store import Store

log = logging.getLogger("dispatch.supervisor")

# The node for every queue that has none of its own.
_GENERAL = ""
_LINGER_SECONDS = 2
_SHRINK_AFTER_SECONDS = 3
_WEBHOOK_PATIENCE_SECONDS = 60
_LOG_BYTES = 20 * bounds.MB


@dataclass
class _Post:
    """One node's place in the fleet."""

    process: "subprocess.Popen[bytes] | None" = None
    order: dict[str, Any] = field(default_factory=dict)
    started_at: float = 0.0
    restart_delay: float = 0.0
    needed_at: float = 0.0


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._fleet = LocalFleet(settings)
        self._posts: dict[str, _Post] = {}
        self._nodes: list[subprocess.Popen[bytes]] = []
        self._demand: Counter[str] = Counter()
        self._worked_at = time.monotonic()
        self._is_told_to_stop = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        # Whoever started us holds the lock until the state names us.
        with self._fleet.editing():
            pass
        while not self._is_told_to_stop and self._is_in_charge(state := self._fleet.read()):
            self._staff(state)
            with suppress(StoreUnavailable):
                if self._measure_demand():
                    self._worked_at = time.monotonic()
                elif (
                    time.monotonic() > self._worked_at + _LINGER_SECONDS
                    and not state.stays_up
                    and self._resign()
                ):
                    break
            self._rotate_log()
            time.sleep(0.2)
        for post in self._posts.values():
            self._let_go(post)
        for node in self._nodes:
            node.wait()

    @cached_property
    def _store(self) -> "Store":
        # Imported late, so that the first node starts while we are still loading.
        from dispatch.store.store import Store, database_for

        return Store(database_for(self._settings))

    def _stop(self, *_: Any) -> None:
        self._is_told_to_stop = True
        for node in self._nodes:
            node.terminate()

    def _is_in_charge(self, state: FleetState) -> bool:
        return state.supervisor is not None and state.supervisor.pid == os.getpid()

    def _measure_demand(self) -> bool:
        from dispatch.store import fleet_state, notices, sweep

        with self._store.read() as connection:
            demand = Counter(dict.fromkeys(sweep.queues_with_work(connection), 1))
            cards: Counter[str] = Counter()
            for line in fleet_state.active_lines(connection):
                ready = 0 if line.paused else line.to_admit + line.to_resume
                cards[line.queue] += min(
                    line.running + ready, max(line.concurrency or sys.maxsize, line.running)
                )
            since = self._store.now(connection) - _WEBHOOK_PATIENCE_SECONDS
            has_news = bool(self._settings.webhook_url) and notices.any_recent(connection, since)
        self._demand = demand | cards
        return bool(self._demand) or has_news

    def _resign(self) -> bool:
        # Submit commits and then looks here; we look there while nobody can look here.
        with self._fleet.editing() as state:
            if self._is_in_charge(state):
                if state.stays_up or self._measure_demand():
                    return False
                state.supervisor = None
        return True

    def _staff(self, state: FleetState) -> None:
        self._nodes = [node for node in self._nodes if node.poll() is None]
        self._fill(_GENERAL, {"slots": state.slots or self._settings.slots, "excluded": sorted(state.scale)})
        for queue, (least, most) in state.scale.items():
            post = self._posts.setdefault(queue, _Post())
            slots, present = max(least, min(self._demand[queue], most)), min(post.order.get("slots", 0), most)
            if slots >= present:
                post.needed_at = time.monotonic()
            elif time.monotonic() < post.needed_at + _SHRINK_AFTER_SECONDS:
                slots = present
            self._fill(queue, {"slots": slots, "excluded": []})

    def _fill(self, queue: str, order: dict[str, Any]) -> None:
        post = self._posts.setdefault(queue, _Post())
        if post.process and post.process.poll() is not None:
            log.warning("node_died", extra={"pid": post.process.pid, "exit_code": post.process.returncode})
            died_young = time.monotonic() < post.started_at + 10
            post.restart_delay = min(post.restart_delay * 2 or 1, 30) if died_young else 0
            self._let_go(post)
        if not order["slots"]:
            if post.process:
                post.process.terminate()
            self._let_go(post)
            return
        if post.process is None and time.monotonic() >= post.started_at + post.restart_delay:
            post.process, post.started_at = self._start_node(queue, order["slots"]), time.monotonic()
        if post.process and post.process.stdin and order != post.order:
            post.order = order
            with suppress(BrokenPipeError):
                post.process.stdin.write(json.dumps(order).encode() + b"\n")

    def _start_node(self, queue: str, slots: int) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-m", "dispatch", "worker", "--supervised", f"--concurrency={slots}"]
        with self._fleet.editing() as state:
            node = subprocess.Popen([*command, f"--queues={queue}"], stdin=subprocess.PIPE, bufsize=0)
            state.processes.append(Process.of(node.pid))
        self._nodes.append(node)
        return node

    def _let_go(self, post: _Post) -> None:
        if post.process and post.process.stdin:
            post.process.stdin.close()
        post.process, post.order = None, {}

    def _rotate_log(self) -> None:
        # Nodes keep the file open, so it is copied and emptied rather than renamed.
        with suppress(OSError):
            if self._fleet.log_file.stat().st_size > _LOG_BYTES:
                shutil.copy(self._fleet.log_file, self._fleet.log_file.with_suffix(".old.jsonl"))
                os.truncate(self._fleet.log_file, 0)


if __name__ == "__main__":
    loaded = Settings.load()
    log_to_stderr(loaded, node="supervisor")
    Supervisor(loaded).run()
