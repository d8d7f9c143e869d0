"""What follows a commit that made work: wake-ups and, by default, a local fleet."""

import socket
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import psutil

from dispatch.fleet.environments import Environment, KeptEnvironments
from dispatch.fleet.local import LocalFleet
from dispatch.model.errors import DispatchError
from dispatch.model.views import NodeView
from dispatch.settings import Settings
from dispatch.store import fleet_state, notices, sweep
from dispatch.store.store import Store

if TYPE_CHECKING:
    from dispatch.fleet.broker import Publisher

_DRAIN_NOTICE_SECONDS = 15


class Waker:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._local = LocalFleet(settings)
        self._environments = KeptEnvironments(settings)

    def wake(self, queues: Collection[str]) -> list[str]:
        """Returns warnings."""
        self.keep_going()
        if not queues:
            return []
        from dispatch.fleet.broker import BrokerDown

        try:
            self._publisher.top_up(queues)
        except BrokerDown as error:
            return [f"{error} The work is stored, and will start when the broker is back."]
        return []

    def keep_going(self, *, after_down: bool = True) -> None:
        """Start the local fleet if there is work that no node started by hand will take."""
        if not self._settings.embedded:
            return
        state = self._local.read()
        if state.was_stopped and not after_down:
            return
        if state.is_running or self._has_unserved_work():
            self._local.ensure()

    def keep_environment(self, run_id: str) -> None:
        """Give a run this command's variables on the local fleet, unless it has its own. Call before the commit."""
        if self._has_local_fleet() and not self._environments.version(run_id):
            self._environments.keep(run_id, Environment.here(self._settings))

    def renew_environment(self, run_id: str, named: Collection[str], *, is_reopened: bool) -> bool:
        """For a retry. Returns whether the run's .env, its mounts or a variable that its roles name, has changed."""
        if not (self._has_local_fleet() or self._environments.version(run_id)):
            return False
        try:
            before = self._environments.load(run_id)
        except DispatchError:
            self._environments.keep(run_id, Environment.here(self._settings))
            return True
        today = before.renewed(self._settings)
        names = {*named, *before.written, *today.written}
        has_changed = any(before.variables.get(name) != today.variables.get(name) for name in names)
        has_changed |= before.mounts != today.mounts
        # A retry that has nothing to do is refused, and so must change nothing.
        if has_changed or (is_reopened and today != before):
            self._environments.keep(run_id, today)
        return has_changed

    def forget_environment(self, run_id: str) -> None:
        self._environments.forget(run_id)

    def replace_stale_fleet(self) -> None:
        """Called before a commit that makes work, so that no node with other settings can take it."""
        old = self._local.read().supervisor
        if not self._settings.embedded or not (supervisor := old and old.find()):
            return
        self._local.ensure(replace_stale=True)
        give_up_at = time.monotonic() + _DRAIN_NOTICE_SECONDS
        with suppress(psutil.Error):
            while self._local.read().supervisor != old and time.monotonic() < give_up_at:
                with self._store.read() as connection:
                    nodes = fleet_state.live_nodes(connection, self._store.now(connection))
                draining = {node.pid for node in nodes if node.draining}
                if all(child.pid in draining for child in supervisor.children()):
                    return
                time.sleep(0.05)

    def is_starting(self, queue: str) -> bool:
        """Whether the local fleet will put a node on this queue by itself."""
        state = self._local.read()
        return state.is_running and state.scale.get(queue, (1, 1))[1] > 0

    def close(self) -> None:
        if "_publisher" in vars(self):
            self._publisher.close()

    @cached_property
    def _publisher(self) -> "Publisher":
        from dispatch.fleet.broker import Publisher

        return Publisher(self._settings)

    def _has_local_fleet(self) -> bool:
        return self._settings.embedded or self._local.read().is_running

    def _has_unserved_work(self) -> bool:
        ours = {process.pid for process in self._local.read().processes}
        with self._store.read() as connection:
            now = self._store.now(connection)
            by_hand = [
                node
                for node in fleet_state.live_nodes(connection, now)
                if node.pid not in ours and may_be_alive(node)
            ]
            if self._settings.webhook_url and not by_hand and notices.any_recent(connection, now - 5):
                return True
            return any(
                not any(node.serves(queue) for node in by_hand)
                for queue in sweep.queues_with_work(connection)
            )


def may_be_alive(node: NodeView) -> bool:
    """A killed node stays listed until its lease ends, but on this machine we can look."""
    return node.host != socket.gethostname() or psutil.pid_exists(node.pid)
