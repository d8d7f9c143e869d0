"""The things that are done to the cluster."""

import signal
import time
from contextlib import suppress

import psutil
import psycopg

from tests.chaos.cluster import LEASE_SECONDS, ROUND_TRIP_MS

_END_A_WRITER = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_xid IS NOT NULL ORDER BY random() LIMIT 1
"""


class Faults:
    def __init__(self, cluster, big_moves, follower, rng):
        self._cluster = cluster
        self._big_moves = big_moves
        self._follower = follower
        self._rng = rng
        # Pairs of a condition and what to do when it holds.
        self._repairs = []
        self._frozen = set()

    def by_name(self):
        """How often each comes in a round, and a function that returns whether it found something to hit.

        Those that take a node or the store away for seconds come less often, so that work goes on between them.
        """
        cluster = self._cluster
        return {
            "KILL node": (1, lambda: self._signal(self._node(), signal.SIGKILL)),
            "TERM node": (1, lambda: self._signal(self._node(), signal.SIGTERM)),
            "STOP node briefly": (4, lambda: self._freeze(self._node(), self._after(0.2, 2))),
            "STOP node until its cards move": (3, self._freeze_until_replaced),
            "KILL runner": (3, lambda: self._signal(self._runner(), signal.SIGKILL)),
            "TERM runner": (3, lambda: self._signal(self._runner(), signal.SIGTERM)),
            "STOP runner": (3, lambda: self._freeze(self._runner(), self._after(0.2, 5))),
            "kill Redis": (2, lambda: self._kill(cluster.redis)),
            "flush Redis": (2, self._flush_redis),
            "kill PgBouncer": (1, lambda: self._kill(cluster.pgbouncer)),
            "restart PostgreSQL": (1, self._restart_postgres),
            "end a session in mid-write": (6, self._end_a_writer),
            "slow network": (4, self._slow_network),
            "cancel or retry the big run": (2, self._big_moves.start),
            "KILL such a command in mid-move": (2, lambda: self._big_moves.start(doomed=True)),
        }

    @property
    def are_repaired(self):
        return not self._repairs and not self._big_moves.is_busy

    def repair(self, *, at_once=False):
        """Undo the faults whose time is up."""
        for is_due, undo in list(self._repairs):
            if at_once or is_due():
                self._repairs.remove((is_due, undo))
                undo()
        self._big_moves.watch()

    def _awake_nodes(self):
        return {
            node: runners
            for node, runners in self._cluster.runners_by_node().items()
            if node not in self._frozen
        }

    def _node(self):
        return self._rng.choice(list(self._awake_nodes()) or [None])

    def _runner(self):
        return self._rng.choice(
            [each for runners in self._awake_nodes().values() for each in runners] or [None]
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

    def _freeze_until_replaced(self):
        # Another node must be there to take the cards.
        if len(self._awake_nodes()) < 2:
            return False
        node = self._node()
        long_enough = self._after(3 * LEASE_SECONDS, 3 * LEASE_SECONDS)
        before = self._follower.taken_over.copy()

        def one_has_moved():
            losers = self._follower.taken_over.copy() - before
            return long_enough() or any(f"-{node.pid}-" in name for name in losers)

        return self._freeze(node, one_has_moved)

    def _kill(self, server):
        if server.process.poll() is not None:
            return False
        server.kill()
        self._repairs.append((self._after(0.2, 2), server.start))
        return True

    def _flush_redis(self):
        if self._cluster.redis.process.poll() is not None:
            return False
        self._cluster.redis.flush()
        return True

    def _restart_postgres(self):
        self._cluster.postgres.stop(self._rng.choice(["immediate", "fast"]))
        time.sleep(self._rng.choice([0, 0, 0, LEASE_SECONDS]))
        self._cluster.postgres.start()
        return True

    def _end_a_writer(self):
        with psycopg.connect(self._cluster.store_url, autocommit=True) as connection:
            return any(connection.execute(_END_A_WRITER).fetchone() for _ in range(20))

    def _slow_network(self):
        def set_round_trip(milliseconds):
            for network in self._cluster.networks:
                network.set_round_trip(milliseconds)

        set_round_trip(self._rng.uniform(10, 30))
        self._repairs.append((self._after(0.5, 2), lambda: set_round_trip(ROUND_TRIP_MS)))
        return True
