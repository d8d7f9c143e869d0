"""The servers, the network between them, and the nodes."""

import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.support.project import Project
from tests.support.servers import DelayProxy, PgBouncer, Postgres, Redis

LEASE_SECONDS = 3
ROUND_TRIP_MS = 2
# A node that is drained, one that starts while the store is down, and those that a fault ends.
_EXPECTED_EXITS = (0, 4, -9, -15)


class Cluster:
    """Two nodes reach PostgreSQL through PgBouncer, and one directly. All are behind a network's delay."""

    def __init__(self, stack, folder, without):
        self.postgres = Postgres(durable=True).start()
        stack.callback(self.postgres.remove)
        self.redis = Redis().start()
        stack.callback(self.redis.kill)
        self.pgbouncer = stack.enter_context(PgBouncer(self.postgres))
        servers = (self.postgres, self.pgbouncer, self.redis)
        self.networks = [stack.enter_context(DelayProxy(server, ROUND_TRIP_MS)) for server in servers]
        to_postgres, to_pgbouncer, to_redis = self.networks
        self.store_url = self.postgres.new_database()
        self.pooled_url = to_pgbouncer.url_for(self.pgbouncer.url_for(self.store_url))
        self.project = stack.enter_context(closing(Project(folder)))
        self.project.env |= {
            "DISPATCH_STORE_URL": self.store_url,
            "DISPATCH_BROKER_URL": to_redis.url_for(self.redis.url),
            "DISPATCH_LEASE_SECONDS": str(LEASE_SECONDS),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        self.log = folder / "nodes.log"
        self.crashes = []
        self._module = ["tests.chaos.mutated", without] if without else ["dispatch"]
        self._node_urls = [self.pooled_url, self.pooled_url, to_postgres.url_for(self.store_url)]
        self._nodes = {}

    def start_missing_nodes(self):
        for place, url in enumerate(self._node_urls):
            node = self._nodes.get(place)
            if node and node.poll() is None:
                continue
            if node and node.returncode not in _EXPECTED_EXITS:
                self.crashes.append(f"crash: a node exited with {node.returncode}")
            self._nodes[place] = self.start(url, "worker", "--concurrency=8", "--grace-seconds=0.1")

    def stop_nodes(self):
        for node in self._nodes.values():
            node.terminate()
        for node in self._nodes.values():
            with suppress(subprocess.TimeoutExpired):
                node.wait(30)

    def start(self, store_url, *arguments):
        """Start `dispatch ARGUMENTS`."""
        command = [sys.executable, "-m", *self._module, *arguments]
        env = self.project.env | {"DISPATCH_STORE_URL": store_url}
        with self.log.open("a") as log:
            return subprocess.Popen(
                command, env=env, cwd=self.project.folder, stdout=subprocess.DEVNULL, stderr=log
            )

    def runners_by_node(self):
        """Of the nodes that have runners. A runner is a child of the node's fork server."""
        found = {}
        for node in self._nodes.values():
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(node.pid)
                found[process] = [runner for server in process.children() for runner in server.children()]
        return {node: runners for node, runners in found.items() if runners}

    def deadlocks(self):
        return (self.postgres.folder / "log").read_text().count("deadlock detected")
