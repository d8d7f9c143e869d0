"""A node's own transactions: recording and claiming, renewing its leases, and looking for work."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from dispatch.fleet.calls.call import Call
from dispatch.model.views import NodeView
from dispatch.store import fleet_state
from dispatch.store.moves import claims, endings, leases, lifecycle, sweep
from dispatch.store.moves.endings import Ending
from dispatch.store.rows import CardGroup, Lease
from dispatch.store.store import Store


@dataclass(frozen=True)
class Capacity:
    """What a node has room for in one commit."""

    # The slots that wait for this commit. More are filled only up to the node's share of the ready cards.
    waiting_slots: int
    free_slots: int
    free_poll_threads: int
    free_stop_threads: int


@dataclass(frozen=True)
class Committed:
    claims: claims.Claims
    # Queues on which cards became ready.
    woken_queues: set[str]
    # By the monotonic clock, the new leases began no earlier than this.
    leased_at: float


@dataclass(frozen=True)
class Renewed:
    # The leases that were extended. The others are lost.
    tokens: set[str]
    leased_at: float


class NodeStore:
    def __init__(
        self,
        store: Store,
        view: NodeView,
        lease_seconds: float,
        can_run: Callable[[CardGroup], bool],
        polls_per_call: Callable[[CardGroup], int],
    ) -> None:
        # The fleet's other nodes, and every queue that has had work, as last seen.
        self.peers: Sequence[NodeView] = ()
        self.seen_queues = {"default", *view.queues}
        self._store = store
        self._view = view
        self._claiming_node = claims.ClaimingNode(lease_seconds, can_run, polls_per_call)

    def commit(self, ended: Sequence[Ending], capacity: Capacity, *, must_sweep: bool) -> Committed:
        """In one transaction: record how these calls ended, sweep if asked to, and claim the next cards."""
        leased_at = time.monotonic()
        with self._store.write(node=self._view.id) as transaction:
            # Reading the groups in one query now saves the endings a query for each.
            transaction.active_groups()
            endings.record(transaction, ended)
            if must_sweep:
                sweep.sweep(transaction)
            slots = max(capacity.waiting_slots, self._fair_share(transaction.active_groups()))
            claimed = claims.claim(
                transaction,
                self._claiming_node,
                slots=min(slots, capacity.free_slots),
                poll_calls=capacity.free_poll_threads,
                stop_calls=capacity.free_stop_threads,
            )
        return Committed(claimed, transaction.woken_queues, leased_at)

    def record(self, ending: Ending) -> None:
        with self._store.write(node=self._view.id) as transaction:
            endings.record(transaction, [ending])

    def cancel(self, lease: Lease, message: str) -> None:
        """Cancel the card, unless the call under this lease has ended."""
        with self._store.write(lease.run_id, node=self._view.id) as transaction:
            card = transaction.card(lease.card_id)
            if leases.is_held(transaction, card, lease):
                lifecycle.cancel(transaction, card, {"code": "CANCELLED", "message": message})

    def renew(self, calls: Collection[Call], *, report_node: bool) -> Renewed:
        """Extend the calls' leases and, if `report_node`, the node's own entry. Also refreshes `peers`."""
        leased_at = time.monotonic()
        seconds = self._claiming_node.lease_seconds
        with self._store.write() as transaction:
            tokens = leases.renew(transaction, [call.lease for call in calls], seconds)
            if report_node:
                fleet_state.report_node(transaction, self._view, seconds)
            nodes = fleet_state.live_nodes(transaction.connection, transaction.now)
            self.peers = [node for node in nodes if node.id != self._view.id]
        return Renewed(tokens, leased_at)

    def still_wanted(self) -> set[str]:
        """The tokens of the leases whose calls should go on."""
        with self._store.read() as connection:
            return leases.still_wanted(connection)

    def send_logs(self, calls: Collection[Call]) -> None:
        # The text is taken under the write lock, so that a call's last lines cannot overtake these.
        with self._store.write() as transaction:
            texts = [(call.lease, call.log.take()) for call in calls]
            leases.append_logs(transaction, [(lease, text) for lease, text in texts if text])

    def look_for_work(self) -> bool:
        """Whether a tick would find something to do. This also brings `seen_queues` up to date."""
        with self._store.read() as connection:
            must_sweep = sweep.is_needed(connection, self._store.now(connection))
            groups = fleet_state.active_groups(connection)
        self.seen_queues = self.seen_queues | {group.queue for group in groups}
        waiting = [group for group in groups if group.to_poll or group.to_stop or group.waiting_for_slots]
        # Not `any`, which would stop early: `can_run` also starts to prepare each group's role.
        runnable = [group for group in waiting if self._claiming_node.can_run(group)]
        return must_sweep or bool(runnable)

    def leave(self) -> None:
        with self._store.write() as transaction:
            fleet_state.remove_node(transaction, self._view.id)

    def _fair_share(self, groups: list[CardGroup]) -> int:
        """How many cards to take at once, so that a few heavy ones spread over the nodes."""
        share = 0
        for group in groups:
            if self._view.serves(group.queue):
                nodes = 1 + sum(peer.serves(group.queue) for peer in self.peers)
                share += math.ceil((group.to_admit + group.to_resume) / nodes)
        return share
