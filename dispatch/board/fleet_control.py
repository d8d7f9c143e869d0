"""The half of `Board` that is about the fleet: queues, limits, and the nodes here and elsewhere."""

import socket
import time
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from dispatch.board.backend import Backend
from dispatch.board.waker import Waker
from dispatch.fleet.supervision.local import LocalFleet
from dispatch.fleet.webhooks import signing_key
from dispatch.model import bounds
from dispatch.model.errors import BadInput, Refused
from dispatch.model.names import queue_name
from dispatch.model.views.fleet import Holdup, LimitView, NodeView, QueueView
from dispatch.store import fleet_state
from dispatch.store.access import require_writable
from dispatch.store.store import Store

if TYPE_CHECKING:
    from dispatch.board.doctor import Diagnosis
    from dispatch.board.reads.fleet_statistics import FleetStatistics

_NODE_START_SECONDS = 30


class FleetControl:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._settings = backend.settings

    # The whole fleet

    @property
    def store_name(self) -> str:
        """Its URL or file, without the password."""
        return str(self._store.database)

    def queues(self) -> list[QueueView]:
        """The queues that have work, a node of their own or a pause."""
        with self._store.read() as connection:
            return fleet_state.queue_views(connection, self._store.now(connection))

    def queue(self, name: str) -> QueueView:
        """One queue. A queue that has never been used has zeros."""
        name = queue_name(name)
        with self._store.read() as connection:
            queues = fleet_state.queue_views(connection, self._store.now(connection), also=[name])
        return next(queue for queue in queues if queue.name == name)

    def holdups(self) -> list[Holdup]:
        """Why queues are backed up: by queue, the reason that holds most cards first."""
        with self._store.read() as connection:
            return self._backend.explainer(connection).holdups()

    def nodes(self) -> list[NodeView]:
        """The nodes that are alive, with their versions."""
        with self._store.read() as connection:
            return fleet_state.live_nodes(connection, self._store.now(connection))

    def version_mismatches(self) -> list[str]:
        """Where nodes run other versions of Dispatch or a plug-in than each other, or than this machine has."""
        from dispatch.board.node_versions import mismatches

        return mismatches(self.nodes())

    def limits(self) -> list[LimitView]:
        """The limits that hold for cards which are ready or running."""
        with self._store.read() as connection:
            return fleet_state.limit_views(connection, self._store.now(connection))

    @cached_property
    def statistics(self) -> "FleetStatistics":
        from dispatch.board.reads.fleet_statistics import FleetStatistics

        return FleetStatistics(self._store)

    def pause(self, queue: str) -> None:
        """Start no more cards on a queue. Running cards, polls and stops go on."""
        with self._store.write() as transaction:
            fleet_state.set_paused(transaction, queue_name(queue), True)

    def resume(self, queue: str) -> None:
        """Let a paused queue start cards again."""
        with self._store.write() as transaction:
            fleet_state.set_paused(transaction, queue_name(queue), False)
        self._waker.wake([queue])

    # This machine's nodes

    def up(
        self, *, slots: int | None = None, scale: Mapping[str, int | tuple[int, int]] | None = None
    ) -> dict[str, tuple[int, int]]:
        """Keep nodes running until `down`. `scale` gives queues slots of their own, fixed or (least, most)."""
        ranges = {}
        for queue, size in (scale or {}).items():
            ranges[queue_name(queue)] = (size, size) if isinstance(size, int) else size
        for least, most in ranges.values():
            _check_slots(least, fewest=0)
            _check_slots(most, fewest=0)
            if least > most:
                raise BadInput(
                    f"a range of slots goes from the fewest to the most, not from {least} to {most}"
                )
        if slots is not None:
            _check_slots(slots, fewest=1)
        # A bad webhook key or an unreachable store would stop the nodes, so they should fail this call.
        signing_key(self._settings)
        require_writable(self._store.database)
        return LocalFleet(self._settings).up(slots, ranges).scale

    def runs_fleet(self) -> bool:
        """Whether this machine's fleet is up, or is the one that would start."""
        if LocalFleet(self._settings).read().is_running:
            return True
        return self._settings.embedded and not self.nodes()

    def add_slots(self, queue: str, slots: int) -> int:
        """Scale a queue to more slots than this machine gives it now, and return how many that makes."""
        queue = queue_name(queue)
        if not self.runs_fleet():
            command = f"dispatch worker --queues {queue} --concurrency {slots}"
            raise Refused(f"this machine does not run the fleet. Start a node where it should run: {command}")
        _check_slots(slots, fewest=1)
        state = LocalFleet(self._settings).read()
        shared = state.slots or self._settings.slots
        least, most = state.scale.get(queue, (shared, shared))
        # A queue that follows its backlog goes on doing so.
        self.up(scale={queue: (most + slots if least == most else least, most + slots)})
        return most + slots

    def wait_for_local_nodes(self) -> list[NodeView]:
        """After `up`: this home's nodes, once one has joined. Raises BadInput if they cannot start."""
        give_up_at = time.monotonic() + _NODE_START_SECONDS
        while True:
            # Another home on this machine may have nodes in the same store.
            ours = {
                (socket.gethostname(), process.pid) for process in LocalFleet(self._settings).read().processes
            }
            nodes = [node for node in self.nodes() if (node.host, node.pid) in ours and not node.draining]
            if nodes:
                return nodes
            if why := self._waker.why_failing():
                raise BadInput(
                    f"the local node cannot work: {why}\nThe fleet keeps trying. Stop it with: dispatch down"
                )
            if time.monotonic() > give_up_at:
                raise BadInput(f"no node has started. See {self._settings.home / 'fleet' / 'log.jsonl'}")
            time.sleep(0.1)

    def why_broker_fails(self) -> str | None:
        """Nodes work without their broker, so `up` alone would not show a wrong address or password."""
        return None if self._settings.embedded else self._waker.why_broker_fails()

    def down(self) -> int:
        """Drain and stop this machine's nodes. Returns how many processes that was."""
        return LocalFleet(self._settings).down() if self._settings.home.is_dir() else 0

    def diagnose(self) -> list["Diagnosis"]:
        """What `dispatch doctor` prints."""
        from dispatch.board.doctor import diagnose

        # Several workers may report the same missing program.
        return list(dict.fromkeys(diagnose(self._backend)))

    @property
    def _store(self) -> Store:
        return self._backend.store

    @property
    def _waker(self) -> Waker:
        return self._backend.waker


def _check_slots(slots: int, fewest: int) -> None:
    if not fewest <= slots <= bounds.SLOTS:
        raise BadInput(f"slots must be between {fewest} and {bounds.SLOTS:,}, not {slots}")
