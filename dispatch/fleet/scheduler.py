"""Fills a node's slots with cards, and records how their calls end.

A call is one use of a worker under a lease: a submit, a poll or a stop.
A busy slot runs ready cards, as tasks in a pool, until none is left. The slots share their transactions: one commit
records every ending that is waiting, and claims a next card for each of those slots.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal, Protocol

from dispatch.fleet.calls.batch_reads import BatchReads
from dispatch.fleet.calls.call import Call, NodeResources
from dispatch.fleet.group_commit import GroupCommit
from dispatch.fleet.node_store import Capacity, NodeStore
from dispatch.fleet.roles.role_cache import RoleCache
from dispatch.model.errors import StoreUnavailable
from dispatch.model.views.fleet import NodeView
from dispatch.store.moves import claims
from dispatch.store.moves.endings import Ending
from dispatch.store.rows import CardGroup, Lease

log = logging.getLogger(__name__)

# Polls and stops have threads of their own, so that they never wait for a slot or for each other.
_THREADS_PER_KIND = 8
_POLLS_PER_CALL = 250
_QUICK_SECONDS = 0.01
# RabbitMQ closes the channel of a consumer that holds a message for too long.
_LONGEST_HOLD_SECONDS = 10

# Who asks for a transaction: a wake-up, the node's timer, or the thread of a slot, a poll or a stop that has ended.
Kind = Literal["wake", "tick", "slot", "poll", "stop"]


class Task(Protocol):
    """A task in the pool, as the work that runs in it sees it."""

    @property
    def is_over(self) -> bool:
        """Whether the slot's next card needs a new task."""

    def execute_calls(self, calls: Sequence[Call]) -> list[Ending]: ...


Work = Callable[[Task], None]


@dataclass(eq=False)
class _Request:
    kind: Kind
    endings: Sequence[Ending] = ()
    # How long the calls took.
    seconds: float = 0
    # The commit sets this for a slot, if it has claimed another card for it.
    next_call: Call | None = None


class Scheduler:
    def __init__(
        self,
        node: NodeResources,
        roles: RoleCache,
        view: NodeView,
        safe_seconds: float,
        start_task: Callable[[Work], None],
    ) -> None:
        self.slots = 0
        # Every call whose lease this node holds, by the lease's token, oldest first.
        self.held: dict[str, Call] = {}
        self._node = node
        self._roles = roles
        self._serves = view.serves
        # For how long after a lease begins its call may run without a renewal.
        self._safe_seconds = safe_seconds
        self._start_task = start_task
        self.store = NodeStore(
            node.store, view, node.settings.lease_seconds, self.can_run, self._polls_per_call
        )
        self._group_commit = GroupCommit(self._commit)
        # How many poll threads and stop threads are running.
        self._busy_threads: Counter[Kind] = Counter()
        # The calls in `held` that take up a slot.
        self._in_slots: dict[str, Call] = {}

    @property
    def calls_in_slots(self) -> list[Call]:
        return list(self._in_slots.values())

    @property
    def free_slots(self) -> int:
        return max(self.slots - len(self._in_slots), 0)

    @property
    def is_idle(self) -> bool:
        return not self._group_commit.is_committing and not self.held

    def can_run(self, group: CardGroup) -> bool:
        # Between an outage and the next renewal no runner may start, so each card would be lost again and again.
        if self._node.pools.has_lapsed:
            return False
        return self._serves(group.queue) and self._roles.is_ready(group)

    def answer_wake_up(self) -> None:
        """Fill the free slots. This blocks while there are none, so that other nodes get the next wake-ups."""
        give_up_at = time.monotonic() + _LONGEST_HOLD_SECONDS
        while 0 < self.slots <= len(self._in_slots) and time.monotonic() < give_up_at:
            time.sleep(0.02)
        self._group_commit.submit(_Request("wake"))

    def tick(self) -> None:
        """Start the polls and stops that are due, and fill free slots, in case a wake-up was lost."""
        self._group_commit.submit(_Request("tick"))

    def _work(self, kind: Kind, calls: list[Call], task: Task) -> None:
        while True:
            began = time.monotonic()
            endings = task.execute_calls(calls)
            request = _Request(kind, endings, time.monotonic() - began)
            self._group_commit.submit(request)
            if request.next_call is None:
                return
            calls = [request.next_call]
            if task.is_over:
                self._start(kind, calls)
                return

    def _commit(self, requests: list[_Request]) -> int:
        """Returns how many slots should be back at once. Only one thread is in here at a time, so it needs no lock."""
        ended = [ending for request in requests for ending in request.endings]
        for ending in ended:
            self._in_slots.pop(ending.lease.token, None)
        self._busy_threads.subtract(request.kind for request in requests if request.kind in ("poll", "stop"))
        try:
            self._record_and_claim(requests, ended)
        except Exception:
            log.exception("commit_failed")
            # Whatever is wrong with one ending, the others' results must be kept.
            for ending in ended:
                self._record_alone(ending)
        for ending in ended:
            self.held.pop(ending.lease.token, None)
        return sum(1 for request in requests if request.next_call and request.seconds < _QUICK_SECONDS)

    def _record_and_claim(self, requests: list[_Request], ended: list[Ending]) -> None:
        while True:
            try:
                committed = self.store.commit(ended, self._capacity(requests))
                break
            except StoreUnavailable as error:
                # Results are worth waiting for as long as their leases may hold.
                if not any(self.held[ending.lease.token].valid_until > time.monotonic() for ending in ended):
                    log.warning("store_unavailable", extra={"error": str(error)})
                    return
                time.sleep(0.1)
        self._start_calls(committed.claims, requests, committed.leased_at + self._safe_seconds)
        self._send_wake_ups(committed.woken_queues, committed.claims.left_over)
        self._log_endings(ended)

    def _capacity(self, requests: list[_Request]) -> Capacity:
        kinds = [request.kind for request in requests]
        threads = 0 if self._node.draining.is_set() else _THREADS_PER_KIND
        return Capacity(
            waiting_slots=kinds.count("slot"),
            free_slots=self.free_slots,
            free_poll_threads=threads - self._busy_threads["poll"],
            free_stop_threads=threads - self._busy_threads["stop"],
        )

    def _start_calls(self, claimed: claims.Claims, requests: list[_Request], valid_until: float) -> None:
        waiting_slots = [request for request in requests if request.kind == "slot"]
        batch = BatchReads([*claimed.cards, *chain.from_iterable(claimed.polls)])
        hold = partial(self._hold, valid_until=valid_until, batch=batch)
        for lease in claimed.cards:
            call = hold(lease)
            self._in_slots[lease.token] = call
            if waiting_slots:
                waiting_slots.pop().next_call = call
            else:
                self._start("slot", [call])
        for leases in claimed.polls:
            self._start("poll", list(map(hold, leases)))
        for lease in claimed.stops:
            self._start("stop", [hold(lease)])

    def _send_wake_ups(self, woken_queues: set[str], left_over: set[str]) -> None:
        # Where this node serves a woken queue, `left_over` already says whether any card remains.
        queues = {queue for queue in woken_queues if not (self.slots and self._serves(queue))}
        # A full node's own slots will get to what is left over, so only another node needs telling.
        is_alone_and_full = not self.store.peers and len(self._in_slots) >= self.slots
        if not is_alone_and_full:
            queues |= left_over
        self._node.wake(queues)

    def _log_endings(self, ended: list[Ending]) -> None:
        if not ended or not log.isEnabledFor(logging.INFO):
            return
        lines = [
            self.held[ending.lease.token].labels | {"outcome": type(ending.outcome).__name__.lower()}
            for ending in ended
        ]
        log.info("call_ended", extra={"lines": lines})

    def _record_alone(self, ending: Ending) -> None:
        try:
            self.store.record(ending)
        except Exception:
            log.exception(
                "ending_not_recorded", extra={"run": ending.lease.run_id, "card": ending.lease.path}
            )

    def _hold(self, lease: Lease, valid_until: float, batch: BatchReads) -> Call:
        call = Call(lease, self._roles.get(lease.group), self._node, valid_until, batch)
        self.held[lease.token] = call
        return call

    def _start(self, kind: Kind, calls: list[Call]) -> None:
        try:
            self._start_task(partial(self._work, kind, calls))
        except RuntimeError:
            # Leases that are not renewed run out, and the cards go on elsewhere.
            log.exception("thread_not_started")
            for call in calls:
                del self.held[call.lease.token]
                self._in_slots.pop(call.lease.token, None)
        else:
            # Only a commit starts polls and stops, so this needs no lock.
            if kind != "slot":
                self._busy_threads[kind] += 1

    def _polls_per_call(self, group: CardGroup) -> int:
        role = self._roles.get(group).role
        # Polls are batched if the worker has `poll_many`, or if the mode leaves the worker out.
        can_batch = role.traits.polls_many or not role.really_runs
        return _POLLS_PER_CALL if can_batch else 1
