"""Gets new work started: sends wake-ups to the nodes and, by default, starts a local fleet."""

import socket
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import psutil

from dispatch.fleet.supervision.local import LocalFleet
from dispatch.model.errors import DispatchError
from dispatch.model.views.fleet import NodeView
from dispatch.settings import Settings
from dispatch.store import fleet_state, notices
from dispatch.store.store import Store

if TYPE_CHECKING:
    from dispatch.fleet.celery.publisher import Publisher

_DRAIN_NOTICE_SECONDS = 15


class Waker:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._local = LocalFleet(settings)
        self._next_check_at = 0.0

    def wake(self, queues: Collection[str]) -> list[str]:
        """Call this after a commit that made work on these queues. Returns warnings."""
        self.ensure_fleet()
        if not queues:
            return []
        if self._settings.embedded and not self._live_nodes():
            # A node looks for work as it starts, so the command need not load Celery to tell it.
            return []
        try:
            self._publisher.top_up(queues)
        except DispatchError as error:
            return [f"{str(error).rstrip('.')}. The work is stored, and nodes will find it there."]
        return []

    def ensure_fleet(self, *, after_down: bool = True) -> None:
        """Start the local fleet if there is work that no node started by hand will take.

        Unless `after_down`, a fleet that someone stopped with `down` stays stopped.
        """
        if not self._settings.embedded:
            return
        state = self._local.read()
        if state.was_stopped and not after_down:
            return
        if state.is_running or self._has_unserved_work():
            self._local.ensure()

    def replace_dead_fleet(self) -> None:
        """For those who wait. It looks once a second, however many they are, and leaves a fleet that is `down`."""
        if time.monotonic() >= self._next_check_at:
            self._next_check_at = time.monotonic() + 1
            self.ensure_fleet(after_down=False)

    def turn_webhook_on(self) -> None:
        """Call this before a commit that may end a run, as no node may have had the webhook yet."""
        if self._settings.webhook_url:
            notices.turn_on(self._store)

    def replace_stale_fleet(self) -> None:
        """Call this before a commit that makes work, so that no node with other settings can take the work."""
        old = self._local.read().supervisor
        if not self._settings.embedded or old is None:
            return
        supervisor = old.find()
        if supervisor is None:
            return
        self._local.ensure(replace_stale=True)
        give_up_at = time.monotonic() + _DRAIN_NOTICE_SECONDS
        with suppress(psutil.Error):
            # If the supervisor was replaced, its nodes may claim cards until they notice that they must drain.
            while self._local.read().supervisor != old and time.monotonic() < give_up_at:
                if self._are_all_draining(supervisor.children()):
                    return
                time.sleep(0.05)

    def is_starting(self, queue: str) -> bool:
        """Whether the local fleet will put a node on this queue by itself."""
        state = self._local.read()
        _, most_slots = state.scale.get(queue, (1, 1))
        return state.is_running and most_slots > 0

    def is_local_fleet_up(self) -> bool:
        return self._local.read().is_running

    def would_start(self) -> bool:
        """Whether there is no local fleet now, and waiting for a run would start one."""
        return self._settings.embedded and not self._local.read().is_running

    def why_failing(self) -> str | None:
        """Why the local fleet's nodes do not start, if that is known."""
        return self._local.why_failing()

    def why_broker_fails(self) -> str | None:
        try:
            self._publisher.top_up([])
        except DispatchError as error:
            return str(error).rstrip(".")
        return None

    def close(self) -> None:
        if "_publisher" in vars(self):
            self._publisher.close()

    @cached_property
    def _publisher(self) -> "Publisher":
        from dispatch.fleet.celery.app import App
        from dispatch.fleet.celery.publisher import Publisher

        return Publisher(App(self._settings))

    def _live_nodes(self) -> list[NodeView]:
        with self._store.read() as connection:
            return fleet_state.live_nodes(connection, self._store.now(connection))

    def _are_all_draining(self, processes: list[psutil.Process]) -> bool:
        draining = {node.pid for node in self._live_nodes() if node.draining}
        return all(process.pid in draining for process in processes)

    def _has_unserved_work(self) -> bool:
        from dispatch.store.moves import sweep

        ours = {process.pid for process in self._local.read().processes}
        with self._store.read() as connection:
            now = self._store.now(connection)
            by_hand = [
                node
                for node in fleet_state.live_nodes(connection, now)
                if node.pid not in ours and may_be_alive(node)
            ]
            # A webhook that is still to be sent needs a node too.
            if self._settings.webhook_url and not by_hand and notices.any_recent(connection, now - 5):
                return True
            if not by_hand and fleet_state.has_active_schedule(connection):
                return True
            return any(
                not any(node.serves(queue) for node in by_hand)
                for queue in sweep.queues_with_work(connection)
            )


def may_be_alive(node: NodeView) -> bool:
    """A killed node stays listed until its lease ends, but on this machine we can look."""
    if node.host != socket.gethostname():
        return True
    try:
        return psutil.Process(node.pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
