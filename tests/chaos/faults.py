"""Three nodes and their servers, and the things that are done to them."""

import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from dispatch import StoreUnavailable

LEASE_SECONDS = 3


class Cluster:
    def __init__(self, project, postgres, redis, rng, fenced):
        self._project = project
        self._postgres = postgres
        self._redis = redis
        self._rng = rng
        self._module = "dispatch" if fenced else "tests.chaos.unfenced"
        self._nodes = [self._start_node() for _ in range(3)]
        # Pairs of a condition and what to do when it holds.
        self._repairs = []
        self._frozen = set()

    def faults(self, run):
        """By name. Each returns whether it found something to hit."""
        return {
            "KILL node": lambda: self._signal(self._node(), signal.SIGKILL),
            "TERM node": lambda: self._signal(self._node(), signal.SIGTERM),
            "STOP node briefly": lambda: self._freeze(self._node(), self._after(0.2, 2)),
            "STOP node until its cards move": lambda: self._freeze_until_replaced(run),
            "KILL runner": lambda: self._signal(self._runner(), signal.SIGKILL),
            "TERM runner": lambda: self._signal(self._runner(), signal.SIGTERM),
            "STOP runner": lambda: self._freeze(self._runner(), self._after(0.2, 5)),
            "kill Redis": self._kill_redis,
            "flush Redis": self._flush_redis,
            "restart PostgreSQL": self._restart_postgres,
        }

    @property
    def is_repaired(self):
        return not self._repairs

    def repair(self):
        """Undo the faults whose time is up, and replace dead nodes."""
        for is_due, undo in list(self._repairs):
            if is_due():
                self._repairs.remove((is_due, undo))
                undo()
        self._nodes = [node if node.poll() is None else self._start_node() for node in self._nodes]

    def stop(self):
        for _, undo in self._repairs:
            undo()
        for node in self._nodes:
            node.terminate()
        for node in self._nodes:
            with suppress(subprocess.TimeoutExpired):
                node.wait(30)

    def _start_node(self):
        with (self._project.folder / "nodes.log").open("a") as log:
            command = [sys.executable, "-m", self._module, "worker", "--concurrency=8", "--grace-seconds=0.1"]
            return subprocess.Popen(command, env=self._project.env, cwd=self._project.folder, stderr=log)

    def _busy_nodes(self):
        """Nodes that have runners, with those. A runner is a child of the node's fork server."""
        found = {}
        for node in self._nodes:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(node.pid)
                if process not in self._frozen:
                    found[process] = [runner for server in process.children() for runner in server.children()]
        return {node: runners for node, runners in found.items() if runners}

    def _node(self):
        return self._rng.choice(list(self._busy_nodes()) or [None])

    def _runner(self):
        return self._rng.choice(
            [each for runners in self._busy_nodes().values() for each in runners] or [None]
        )

    def _after(self, least, most):
        moment = time.monotonic() + self._rng.uniform(least, most)
        return lambda: time.monotonic() > moment

    def _signal(self, process, number):
        with suppress(psutil.NoSuchProcess):
            if process:
                process.send_signal(number)
                return True
        return False

    def _freeze(self, process, until):
        def thaw():
            self._frozen.discard(process)
            self._signal(process, signal.SIGCONT)

        if not self._signal(process, signal.SIGSTOP):
            return False
        self._frozen.add(process)
        self._repairs.append((until, thaw))
        return True

    def _freeze_until_replaced(self, run):
        node = self._node()
        long_enough = self._after(3 * LEASE_SECONDS, 3 * LEASE_SECONDS)
        theirs = []

        def one_has_moved():
            with suppress(StoreUnavailable):
                if not theirs:
                    running = (run.events(card.stage)[-1] for card in run.cards(state="running", whole=False))
                    theirs.extend(event for event in running if f"-{node.pid}-" in event.node)
                if any(
                    later.kind == "resumed"
                    for event in theirs
                    for later in run.events(event.stage, after=event.id)
                ):
                    return True
            return long_enough()

        return self._freeze(node, one_has_moved)

    def _kill_redis(self):
        if self._redis.process.poll() is not None:
            return False
        self._redis.kill()
        self._repairs.append((self._after(0.2, 2), self._redis.start))
        return True

    def _flush_redis(self):
        if self._redis.process.poll() is not None:
            return False
        self._redis.flush()
        return True

    def _restart_postgres(self):
        self._postgres.stop(self._rng.choice(["immediate", "fast"]))
        time.sleep(self._rng.choice([0, 0, 0, LEASE_SECONDS]))
        self._postgres.start()
        return True
