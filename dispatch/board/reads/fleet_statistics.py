"""`Board.statistics`: counts and sums over the whole store."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, field

from dispatch.board.reads.run_statistics import OUTCOME_OF_EVENT
from dispatch.model.security.callers import Caller
from dispatch.model.states import LEGAL_MOVES, NEEDS_PERSON
from dispatch.store.queries import statistics
from dispatch.store.store import Store

# In seconds. They range from a function call to a day-long search.
DURATION_BOUNDS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400, 86400)
THROUGHPUT_MINUTES = 30


@dataclass
class Durations:
    # One count for each of DURATION_BOUNDS, and one for longer attempts. They do not accumulate.
    buckets: list[int] = field(default_factory=lambda: [0] * (len(DURATION_BOUNDS) + 1))
    seconds: float = 0


@dataclass
class Totals:
    """What has happened on each queue."""

    # By queue and outcome.
    durations: dict[tuple[str, str], Durations] = field(default_factory=lambda: defaultdict(Durations))
    lost_leases: Counter[str] = field(default_factory=Counter)
    cost_usd: dict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass(frozen=True)
class Census:
    """What the store holds now."""

    runs: Counter[str]
    cards: Counter[str]
    # The waiting cards again, by reason.
    waiting: Counter[str]
    unknown_cost_attempts: int


@dataclass(frozen=True)
class Minute:
    starts_at: float
    succeeded: int
    failed: int


@dataclass(frozen=True)
class LatestIds:
    """Of a run's latest event, which is its revision, and of the latest chunk of its log. 0 for none."""

    event: int
    log: int


class FleetStatistics:
    """It keeps its sums between calls, so that each call reads only the events that are new."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._totals = Totals()
        self._totals_cursor = 0
        self._totals_lock = threading.Lock()
        # The number of cards that finished, by minute since the epoch and kind of event.
        self._finishes: Counter[tuple[int, str]] = Counter()
        self._finishes_cursor = 0
        self._finishes_read_at = 0.0
        self._finishes_lock = threading.Lock()

    def now(self) -> float:
        """The store's clock, by which all its times are told."""
        with self._store.read() as connection:
            return self._store.now(connection)

    def revision(self) -> int:
        """A number that changes whenever any card moves."""
        return statistics.settled_event_id(self._store)

    def latest_ids(self, run_ids: Collection[str]) -> dict[str, LatestIds]:
        """For those of the runs that exist, in one read."""
        with self._store.read() as connection:
            rows = statistics.latest_ids(connection, run_ids)
        return {run_id: LatestIds(event or 0, log or 0) for run_id, event, log in rows}

    def people_awaited(self) -> int:
        """How many answers people owe: approvals, evidence, and one for each spent budget."""
        with self._store.read() as connection:
            return statistics.people_awaited(connection)

    def answers_awaited_from(self, caller: Caller) -> int:
        """Those of `people_awaited` that this caller may give."""
        reasons = [reason for reason in NEEDS_PERSON if caller.can_answer(reason)]
        with self._store.read() as connection:
            answers = statistics.people_awaited(connection, reasons=reasons)
            reserved = statistics.approvers_awaited(connection) if "approval" in reasons else []
        # A gate may have begun to wait between the two reads.
        return max(answers - sum(not caller.can_decide(approvers) for approvers in reserved), 0)

    def census(self) -> Census:
        with self._store.read() as connection:
            runs, counts, unknown_costs = statistics.census(connection)
        # The store counts waiting cards under their reason for waiting, and not under their state.
        waiting = Counter({name: number for name, number in counts.items() if name not in LEGAL_MOVES})
        by_state = counts - waiting + Counter(waiting=waiting.total())
        return Census(runs, by_state, waiting, unknown_costs)

    def totals(self) -> Totals:
        """Sums over every event that this object has seen in the store, so pruning does not lower them."""
        with self._totals_lock:
            latest = statistics.settled_event_id(self._store)
            new = range(self._totals_cursor + 1, latest + 1)
            with self._store.read() as connection:
                durations = statistics.attempt_durations(connection, new, DURATION_BOUNDS)
                others = statistics.repeated_events(connection, new, ("lease_lost", "charged"))
            self._totals_cursor = max(self._totals_cursor, latest)
            for queue, kind, bucket, number, seconds in durations:
                tally = self._totals.durations[queue, OUTCOME_OF_EVENT[kind]]
                tally.buckets[bucket] += number
                tally.seconds += seconds
            for queue, kind, detail, number in others:
                if kind == "charged":
                    self._totals.cost_usd[queue] += detail["usd"] * number
                else:
                    self._totals.lost_leases[queue] += number
            return deepcopy(self._totals)

    def throughput(self) -> list[Minute]:
        """The cards that finished in each of the last minutes, oldest first."""
        with self._finishes_lock:
            first_minute = self._update_finishes()
            minutes = []
            for minute in range(first_minute, first_minute + THROUGHPUT_MINUTES):
                succeeded = self._finishes[minute, "completed"] + self._finishes[minute, "planned"]
                minutes.append(Minute(minute * 60, succeeded, self._finishes[minute, "failed"]))
            return minutes

    def _update_finishes(self) -> int:
        """Count the new events, and forget the minutes that are too old. Returns the first minute that is kept."""
        latest = statistics.settled_event_id(self._store)
        with self._store.read() as connection:
            now = self._store.now(connection)
            first_minute = int(now // 60) - THROUGHPUT_MINUTES + 1
            after = self._finishes_cursor
            if self._finishes_read_at < first_minute * 60:
                after = statistics.last_event_before(connection, first_minute * 60)
            new = statistics.finishes_by_minute(connection, range(after + 1, latest + 1))
        self._finishes_cursor = max(after, latest)
        self._finishes_read_at = now
        self._finishes.update({(minute, kind): number for minute, kind, number in new})
        for minute, kind in list(self._finishes):
            if minute < first_minute:
                del self._finishes[minute, kind]
        return first_minute
