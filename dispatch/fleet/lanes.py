"""Lanes: a wake-up fills free slots with lanes, and each runs ready cards until none is left.

Lanes share their transactions. Whichever thread finds the desk free records every ending that is
waiting, and claims a card for every lane that is, in one commit.
"""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dispatch.fleet.calls import Call, Equipment
from dispatch.fleet.perform import perform
from dispatch.fleet.roster import Roster
from dispatch.model.errors import StoreUnavailable
from dispatch.model.views import NodeView
from dispatch.store import claims, endings, sweep
from dispatch.store.endings import Ending
from dispatch.store.rows import Lease, LineRow

log = logging.getLogger(__name__)

# Polls and stops have threads of their own, so that they never wait for a slot or for each other.
_SIDE_THREADS = 8
_POLLS_PER_CALL = 250

Kind = Literal["wake", "lane", "poll", "stop", "tick"]


@dataclass(eq=False)
class _Visit:
    kind: Kind
    endings: Sequence[Ending] = ()
    next_call: Call | None = None
    is_served: bool = False
    # Released when the visit is served, or when it is its turn to serve the others.
    called: threading.Lock = field(default_factory=threading.Lock)


class Desk:
    def __init__(
        self,
        equipment: Equipment,
        roster: Roster,
        serves: Callable[[str], bool],
        safe_seconds: float,
    ) -> None:
        self.slots = 0
        # The fleet's other nodes, as last seen.
        self.peers: Sequence[NodeView] = ()
        # By lease token, oldest first.
        self.held: dict[str, Call] = {}
        self._equipment = equipment
        self._roster = roster
        self._serves = serves
        self._safe_seconds = safe_seconds
        self._claimant = claims.Claimant(equipment.settings.lease_seconds, self.takes, self._polls_per_call)
        self._lock = threading.Lock()
        self._visits: list[_Visit] = []
        self._is_manned = False
        self._side_calls: Counter[Kind] = Counter()
        self._in_slots: dict[str, Call] = {}

    @property
    def calls_in_slots(self) -> list[Call]:
        return list(self._in_slots.values())

    @property
    def is_idle(self) -> bool:
        return not self._is_manned and not self.held

    def takes(self, line: LineRow) -> bool:
        # Between an outage and the next renewal no runner may start, so each card would be lost again and again.
        if self._equipment.pools.has_lapsed:
            return False
        return self._serves(line.queue) and self._roster.is_ready(line)

    def answer_wake_up(self) -> None:
        """A full node stays in here, and so leaves further wake-ups to the others."""
        while 0 < self.slots <= len(self._in_slots):
            time.sleep(0.02)
        self._visit(_Visit("wake"))

    def tick(self) -> None:
        """Sweep, start the polls and stops that are due, and ask for wake-ups for what nobody woke."""
        self._visit(_Visit("tick"))

    def _work(self, kind: Kind, calls: list[Call]) -> None:
        """Only a lane is given a next call."""
        while call := self._visit(_Visit(kind, perform(calls))):
            calls = [call]

    def _visit(self, visit: _Visit) -> Call | None:
        visit.called.acquire()
        with self._lock:
            self._visits.append(visit)
            must_wait, self._is_manned = self._is_manned, True
        if must_wait:
            visit.called.acquire()
        if not visit.is_served:
            self._serve_all()
        return visit.next_call

    def _serve_all(self) -> None:
        with self._lock:
            visits, self._visits = self._visits, []
        try:
            self._serve(visits)
        finally:
            for visit in visits:
                visit.is_served = True
                visit.called.release()
            with self._lock:
                self._is_manned = bool(self._visits)
                if self._visits:
                    self._visits[0].called.release()

    def _serve(self, visits: list[_Visit]) -> None:
        ended = [ending for visit in visits for ending in visit.endings]
        for ending in ended:
            self._in_slots.pop(ending.lease.token, None)
        self._side_calls.subtract(visit.kind for visit in visits if visit.kind in ("poll", "stop"))
        try:
            self._take_turn(visits, ended)
        except Exception:
            log.exception("turn_failed")
            # Whatever is wrong with one ending, the others' results must be kept.
            for ending in ended:
                self._record_alone(ending)
        for ending in ended:
            self.held.pop(ending.lease.token, None)

    def _take_turn(self, visits: list[_Visit], ended: list[Ending]) -> None:
        lanes = [visit for visit in visits if visit.kind == "lane"]
        takes_cards = any(visit.kind in ("lane", "wake") for visit in visits)
        while True:
            valid_until = time.monotonic() + self._safe_seconds
            side_threads = 0 if self._equipment.draining.is_set() else _SIDE_THREADS
            try:
                with self._equipment.store.write(self._equipment.node_id) as ledger:
                    ledger.active_lines()
                    endings.record(ledger, ended)
                    if any(visit.kind == "tick" for visit in visits):
                        sweep.sweep(ledger)
                    wanted = max(len(lanes), self._fair_share(ledger.active_lines())) if takes_cards else 0
                    claimed = claims.claim(
                        ledger,
                        self._claimant,
                        slots=min(wanted, self.slots - len(self._in_slots)),
                        poll_calls=side_threads - self._side_calls["poll"],
                        stop_calls=side_threads - self._side_calls["stop"],
                    )
                break
            except StoreUnavailable as error:
                # Results are worth waiting for as long as their leases may hold.
                if not any(self.held[ending.lease.token].valid_until > time.monotonic() for ending in ended):
                    log.warning("store_unavailable", extra={"error": str(error)})
                    return
                time.sleep(0.1)
        for lease in claimed.cards:
            call = self._in_slots[lease.token] = self._hold(lease, valid_until)
            if lanes:
                lanes.pop().next_call = call
            else:
                self._start("lane", [call])
        for leases in claimed.polls:
            self._start("poll", [self._hold(lease, valid_until) for lease in leases])
        for lease in claimed.stops:
            self._start("stop", [self._hold(lease, valid_until)])
        elsewhere = {queue for queue in ledger.woken_queues if not (self.slots and self._serves(queue))}
        # A full node's own lanes will get to what is left over, so only another node needs telling.
        is_alone_and_full = not self.peers and len(self._in_slots) >= self.slots
        self._equipment.wake(elsewhere if is_alone_and_full else elsewhere | claimed.left_over)
        if log.isEnabledFor(logging.INFO):
            for ending in ended:
                log.info(
                    "call_ended",
                    extra=self.held[ending.lease.token].labels
                    | {"outcome": type(ending.outcome).__name__.lower()},
                )

    def _record_alone(self, ending: Ending) -> None:
        try:
            with self._equipment.store.write(self._equipment.node_id) as ledger:
                endings.record(ledger, [ending])
        except Exception:
            log.exception(
                "ending_not_recorded", extra={"run": ending.lease.run_id, "card": ending.lease.path}
            )

    def _hold(self, lease: Lease, valid_until: float) -> Call:
        call = self.held[lease.token] = Call(
            lease, self._roster.site(lease.line), self._equipment, valid_until
        )
        return call

    def _start(self, kind: Kind, calls: list[Call]) -> None:
        try:
            threading.Thread(target=self._work, args=[kind, calls], name=kind, daemon=True).start()
        except RuntimeError:
            # Leases that are not renewed run out, and the cards go on elsewhere.
            log.exception("thread_not_started")
            for call in calls:
                del self.held[call.lease.token]
                self._in_slots.pop(call.lease.token, None)
        else:
            self._side_calls[kind] += kind != "lane"

    def _fair_share(self, lines: list[LineRow]) -> int:
        """How many cards to take at once, so that a few heavy ones spread over the nodes."""
        return sum(
            math.ceil(
                (line.to_admit + line.to_resume) / (1 + sum(peer.serves(line.queue) for peer in self.peers))
            )
            for line in lines
            if self._serves(line.queue)
        )

    def _polls_per_call(self, line: LineRow) -> int:
        role = self._roster.site(line).role
        return _POLLS_PER_CALL if role.traits.polls_many or not role.really_runs else 1
