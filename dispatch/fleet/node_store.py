"""A node's own transactions: recording and claiming, renewing its leases, and looking for work."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from dispatch.fleet.calls.call import Call
from dispatch.model.errors import StoreUnavailable
from dispatch.model.names import run_role_key
from dispatch.model.views.fleet import NodeView
from dispatch.store import backlog, fleet_state
from dispatch.store.moves import admission, claims, endings, leases, lifecycle, sweep
from dispatch.store.moves.endings import Ending
from dispatch.store.registry import schedules
from dispatch.store.rows import CardGroup, Lease
from dispatch.store.shared_transaction import NeedsWholeRun
from dispatch.store.store import Store
from dispatch.store.transaction import Transaction

T = TypeVar("T")

_SEARCH_SHARE = 0.1
_SCHEDULES_SECONDS = 0.5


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
    # The endings made polls due, such as their parents', that this transaction could not claim.
    has_polls_due: bool


@dataclass(frozen=True)
class Renewed:
    # The tokens of the leases that were extended, and of those whose cards were locked. The others are lost.
    tokens: set[str]
    postponed: set[str]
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
        # The ids of the schedules that were due at the last look.
        self.due_schedules: list[int] = []
        self._store = store
        self._view = view
        self._claiming_node = claims.ClaimingNode(lease_seconds, can_run, polls_per_call)
        self._found = backlog.Found()
        self._search_again_at = 0.0
        self._schedules_again_at = 0.0
        # Held while endings or logs are written, so that a call's ending cannot overtake its lines.
        self._recording = threading.Lock()
        # What was taken from calls' logs, until it is known to be in the store.
        self._unsent_logs: dict[Lease, str] = defaultdict(str)

    def commit(self, ended: Sequence[Ending], capacity: Capacity) -> Committed:
        """Record how these calls ended, and claim the next cards. That is usually one transaction."""
        woken_queues: set[str] = set()
        with self._recording:
            for ending in ended:
                ending.log = self._unsent_logs.pop(ending.lease, "") + ending.log
            while True:
                try:
                    committed = self._record_and_claim(ended, capacity)
                    break
                except NeedsWholeRun as needed:
                    woken_queues |= self._record(
                        [each for each in ended if each.lease.run_id == needed.run_id]
                    )
                    ended = [each for each in ended if each.lease.run_id != needed.run_id]
        committed.woken_queues.update(woken_queues)
        if committed.has_polls_due and capacity.free_poll_threads > 0:
            # The leases above must reach their slots, whatever happens here.
            with suppress(StoreUnavailable):
                only_polls = Capacity(0, 0, capacity.free_poll_threads, 0)
                committed.claims.polls += self._record_and_claim([], only_polls).claims.polls
        return committed

    def record(self, ending: Ending) -> None:
        with self._recording:
            self._record([ending])

    def cancel(self, lease: Lease, message: str) -> bool:
        """Cancel the card, unless the call under this lease has ended. Returns whether the card was cancelled."""
        with self._store.write(lease.run_id, node=self._view.id) as transaction:
            card = transaction.card(lease.card_id)
            if not leases.is_held(transaction, card, lease):
                return False
            error = {"code": "CANCELLED", "message": message}
            lifecycle.cancel_on_request(transaction, lease.run_id, card, error)
            return card.state == "cancelled"

    def renew(self, calls: Collection[Call], *, report_node: bool) -> Renewed:
        """Extend the calls' leases and, if `report_node`, the node's own entry. Also refreshes `peers`."""
        seconds = self._claiming_node.lease_seconds

        # This takes no run's lock, so a command that has one run to itself cannot cost the others their leases.
        with self._store.write() as transaction:
            if report_node:
                fleet_state.report_node(transaction, self._view, seconds)
            nodes = fleet_state.live_nodes(transaction.connection, transaction.now)
            answer = leases.renew(transaction, [call.lease for call in calls], seconds)
        self.peers = [node for node in nodes if node.id != self._view.id]
        is_extended = dict(answer())
        working = [call.lease for call in calls if not call.has_ended]
        if passed_over := [lease for lease in working if not is_extended.get(lease.token, True)]:
            is_extended |= self._renew_after_short_wait(passed_over)
        tokens = {token for token in is_extended if is_extended[token]}
        return Renewed(tokens, is_extended.keys() - tokens, transaction.monotonic_now)

    def still_wanted(self, calls: Collection[Call]) -> set[str]:
        """The tokens of those of the calls that should go on."""
        with self._store.read() as connection:
            running = leases.ask_running(connection, [call.lease for call in calls])
        return {token for (token,) in running()}

    @property
    def has_unsent_logs(self) -> bool:
        return bool(self._unsent_logs)

    def send_logs(self, calls: Collection[Call]) -> None:
        def append(transaction: Transaction) -> None:
            leases.append_logs(transaction, list(self._unsent_logs.items()))

        with self._recording:
            for call in calls:
                if text := call.log.take():
                    self._unsent_logs[call.lease] += text
            self._write(append, {lease.run_id for lease in self._unsent_logs})
            self._unsent_logs.clear()

    def look_for_work(self, *, has_free_slot: bool) -> bool:
        """Sweep, and say whether a commit would find something to claim.

        This also updates `seen_queues` and `due_schedules`.
        """
        with self._store.look() as transaction:
            active = backlog.ask_active_queues(transaction)
            due_schedules = self._ask_due_schedules(transaction)
            to_sweep = sweep.find(transaction)
            self.due_schedules = due_schedules()
            queues = {name for (name,) in active()}
            self.seen_queues = self.seen_queues | queues
            self._search(transaction, queues)
        self._sweep(to_sweep)
        # Not `any`, which would stop early: `can_run` also starts to prepare each group's role.
        runnable = [group for group in self._found.startable if self._claiming_node.can_run(group)]
        can_claim = any(has_free_slot or group.to_poll or group.to_stop for group in runnable)
        return bool(can_claim or to_sweep.has_due_cards or to_sweep.run_ids)

    def leave(self) -> None:
        with self._store.write() as transaction:
            fleet_state.remove_node(transaction, self._view.id)

    def _write(self, move: Callable[[Transaction], T], run_ids: Collection[str]) -> T:
        return self._store.write_shared(move, run_ids, writer=self._view.id, node=self._view.id)

    def _renew_after_short_wait(self, passed_over: list[Lease]) -> dict[str, bool]:
        """A parent's row may be locked nearly all the time, by the nodes that record its children."""
        seconds = self._claiming_node.lease_seconds
        try:
            answer = self._store.write_shared(
                partial(leases.renew, leases=passed_over, seconds=seconds, may_wait=True),
                {lease.run_id for lease in passed_over},
                writer=f"{self._view.id} renewals",
                wait_seconds=seconds / 15,
            )
        except StoreUnavailable:
            return {}
        return dict(answer())

    def _record(self, ended: Sequence[Ending]) -> set[str]:
        """For endings of one run. Returns the queues that they woke."""
        with self._store.write(ended[0].lease.run_id, node=self._view.id) as transaction:
            endings.record(transaction, ended)
        return transaction.woken_queues

    def _record_and_claim(self, ended: Sequence[Ending], capacity: Capacity) -> Committed:
        def record_and_claim(transaction: Transaction) -> tuple[Transaction, claims.Claims]:
            queues = list(filter(self._view.serves, self.seen_queues))
            adopt_front = backlog.ask_front(transaction, queues, self._found.behind_front)
            endings.record(transaction, ended)
            adopt_front()
            slots = max(capacity.waiting_slots, self._fair_share(transaction.groups()))
            return transaction, claims.claim(
                transaction,
                self._claiming_node,
                slots=min(slots, capacity.free_slots),
                poll_calls=capacity.free_poll_threads,
                stop_calls=capacity.free_stop_threads,
            )

        transaction, claimed = self._write(record_and_claim, {each.lease.run_id for each in ended})
        with_polls = [group for group in transaction.groups() if group.to_poll]
        has_polls_due = (
            bool(ended) and not claimed.polls and any(map(self._claiming_node.can_run, with_polls))
        )
        return Committed(claimed, transaction.woken_queues, transaction.monotonic_now, has_polls_due)

    def _ask_due_schedules(self, transaction: Transaction) -> Callable[[], list[int]]:
        if time.monotonic() < self._schedules_again_at:
            return list
        self._schedules_again_at = time.monotonic() + _SCHEDULES_SECONDS
        return schedules.ask_due(transaction)

    def _search(self, transaction: Transaction, queues: set[str]) -> None:
        if time.monotonic() < self._search_again_at:
            return

        def is_unfit(group: CardGroup) -> bool:
            is_known = run_role_key(group.run_id, group.role_digest) in self._view.unfit
            # Asking `can_run` has the role checked again from time to time.
            return is_known and not self._claiming_node.can_run(group)

        began = time.thread_time()
        self._found = backlog.search(transaction, list(filter(self._view.serves, queues)), is_unfit)
        # With thousands of runs held back a search is long, so it gets only a share of the node's time.
        self._search_again_at = time.monotonic() + (time.thread_time() - began) / _SEARCH_SHARE

    def _sweep(self, to_sweep: sweep.ToSweep) -> None:
        out_of_budget, self._found.out_of_budget = self._found.out_of_budget, set()
        for run_id in out_of_budget:
            with self._store.write(run_id, node=self._view.id) as transaction:
                admission.wait_for_budget(transaction, run_id)
        for run_id in to_sweep.run_ids:
            with self._store.write(run_id, node=self._view.id) as transaction:
                sweep.end_overdue_and_lost(transaction, run_id)
        if to_sweep.has_due_cards:
            self._store.write_shared(sweep.wake_due, (), writer=f"{self._view.id} sweeps", node=self._view.id)

    def _fair_share(self, groups: list[CardGroup]) -> int:
        """How many cards to take at once, so that a few heavy ones spread over the nodes."""
        share = 0
        for group in groups:
            if self._view.serves(group.queue):
                nodes = 1 + sum(peer.serves(group.queue) for peer in self.peers)
                share += math.ceil((group.to_admit + group.to_resume) / nodes)
        return share
