"""`Run.statistics` and `Board.statistics`: overviews that stay small however many cards there are."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from sqlalchemy import Connection, select

from dispatch.model.card import Card, Signal
from dispatch.model.errors import BadInput
from dispatch.model.plan import role_name
from dispatch.model.states import LEGAL_MOVES, UNFINISHED
from dispatch.model.views import CardView, Error, Event
from dispatch.plugins import load_extension
from dispatch.store import inputs, queries, statistics
from dispatch.store.store import Store
from dispatch.store.tables import cards

if TYPE_CHECKING:
    from dispatch.board.run import Run

# From a function call to a day-long search.
DURATION_BOUNDS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400, 86400)
THROUGHPUT_MINUTES = 30

_OUTCOMES = {
    "completed": "completed",
    "planned": "planned",
    "failed": "failed",
    "attempt_failed": "failed",
    "cancelled": "cancelled",
}
_IDS_PER_QUERY = 1000


class SampledCard(CardView):
    # What tells the children of a fan-out apart.
    item: Any


@dataclass
class Sample:
    """How many cards are in a state, and a few of them."""

    total: int = 0
    cards: list[SampledCard] = field(default_factory=list)


class Attempt(BaseModel):
    number: int
    started_at: float
    # The node that began it.
    node: str | None
    # None while it goes on.
    outcome: str | None = None
    ended_at: float | None = None
    error: Error | None = None
    cost_usd: float | None = None
    lost_leases: int = 0
    # People's moves: `signal`, `by` and `note` are in each one's detail.
    signals: list[Event] = []


class RunStatistics:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._store = run._store

    def revision(self) -> int:
        """A number that grows whenever a card of the run moves."""
        with self._store.read() as connection:
            return statistics.latest_event_id(connection, self._run.id)

    def warnings(self) -> list[str]:
        """Those of `Run.poll`, without reading the stages."""
        with self._store.read() as connection:
            return self._run._replaced_secrets(connection)

    def by_state(self, size: int) -> dict[str, Sample]:
        """Up to `size` cards of each state: the next in line or, of finished ones, the stages and the newest."""
        with self._store.read() as connection:
            counts = queries.run_summary(connection, self._run.id).counts
            ids = {
                state: statistics.sample_of_state(
                    connection, self._run.id, state, size, newest=state not in UNFINISHED
                )
                for state in counts
            }
            views = self._views(connection, [each for some in ids.values() for each in some])
        return {state: Sample(counts[state], [views[each] for each in ids[state]]) for state in counts}

    def by_role(self, size: int) -> dict[str | None, dict[str, Sample]]:
        """The first `size` cards of each role and state. Gates and reports have the role None."""
        lanes: dict[str | None, dict[str, Sample]] = {}
        with self._store.read() as connection:
            groups = statistics.samples_by_role(connection, self._run.id, size)
            views = self._views(connection, [each for *_, ids in groups for each in ids])
        for key, state, total, ids in groups:
            sample = lanes.setdefault(role_name(key), {}).setdefault(state, Sample())
            sample.total += total
            sample.cards = [*sample.cards, *(views[each] for each in ids)][:size]
        return lanes

    def awaiting_people(self, size: int) -> Sample:
        """The cards that ask something of a person. One stands for all that the budget holds back."""
        with self._store.read() as connection:
            views = self._views(connection, statistics.questions(connection, self._run.id, size))
            return Sample(statistics.people_awaited(connection, self._run.id), list(views.values()))

    def attempts(self, of: Collection[CardView]) -> dict[str, list[Attempt]]:
        """Each card's attempts, by its path."""
        kinds = ["started", "charged", "lease_lost", "signalled", *_OUTCOMES]
        with self._store.read() as connection:
            events = statistics.events_of_kinds(connection, [card.cursor for card in of], kinds)
        attempts: dict[str, list[Attempt]] = {card.stage: [] for card in of}
        for event in events:
            _add_to_attempts(attempts[str(event.stage)], event)
        return attempts

    def ancestors(self, stage: str) -> list[str]:
        """The paths of the cards above this one, from its stage down."""
        # A child's key may have slashes in it, so not every start of a path is a card.
        starts = [stage[:position] for position, character in enumerate(stage) if character == "/"]
        above = select(cards.c.path).where(cards.c.run_id == self._run.id, cards.c.path.in_(starts))
        with self._store.read() as connection:
            return sorted(connection.scalars(above), key=len)

    def can_revise(self, card: CardView) -> bool:
        """Whether the waiting card's worker would take a request for changes. One that cannot be asked may."""
        with self._store.read() as connection:
            spec, handle = connection.execute(
                select(*cards.c["spec", "handle"]).where(cards.c.id == card.cursor)
            ).one()
        fields = inputs.card_fields(None, self._run.id, spec, strict=False)
        asked = Card(run_id=self._run.id, path=card.stage, role=card.role, handle=handle, **fields)
        try:
            worker = load_extension("dispatch.workers", card.worker)
        except BadInput:
            return True
        return not list(worker.check_signal(asked, Signal("needs_changes", by="", note="...")))

    def log_tail(self, stage: str | None, characters: int) -> int:
        """The `after` with which `Run.logs` gives at least the last `characters`; 0 if that is the whole log."""
        with self._store.read() as connection:
            card_id = None if stage is None else queries.find_card(connection, self._run.id, stage)
            return statistics.log_tail_cursor(connection, self._run.id, card_id, characters)

    def _views(self, connection: Connection, ids: Sequence[int]) -> dict[int, SampledCard]:
        rows = [
            row
            for start in range(0, len(ids), _IDS_PER_QUERY)
            for row in queries.card_rows(connection, cards.c.id.in_(ids[start : start + _IDS_PER_QUERY]))
        ]
        views = self._run._explainer(connection).explained(rows)
        return {
            row.id: SampledCard(**dict(view), item=row.spec.get("item"))
            for row, view in zip(rows, views, strict=True)
        }


def _add_to_attempts(attempts: list[Attempt], event: Event) -> None:
    if event.kind == "started":
        attempts.append(Attempt(number=event.attempt, started_at=event.at, node=event.node))
    if not attempts:
        return
    latest = attempts[-1]
    if event.kind == "charged":
        latest.cost_usd = (latest.cost_usd or 0) + event.detail["usd"]
    elif event.kind == "lease_lost":
        latest.lost_leases += 1
    elif event.kind == "signalled":
        latest.signals.append(event)
    # A card that is cancelled between two attempts does not change how the first one ended.
    elif event.kind in _OUTCOMES and latest.outcome is None:
        latest.outcome, latest.ended_at = _OUTCOMES[event.kind], event.at
        latest.error = Error.model_validate(event.detail) if "code" in event.detail else None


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


class FleetStatistics:
    """It keeps its sums between calls, so that each call reads only the events that are new."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._totals, self._totals_cursor, self._totals_lock = Totals(), 0, threading.Lock()
        self._finishes: Counter[tuple[int, str]] = Counter()
        self._finishes_cursor, self._finishes_read_at, self._finishes_lock = 0, 0.0, threading.Lock()

    def now(self) -> float:
        """The store's clock, by which all its times are told."""
        with self._store.read() as connection:
            return self._store.now(connection)

    def revision(self) -> int:
        """A number that changes whenever any card moves."""
        with self._store.read() as connection:
            return statistics.latest_event_id(connection)

    def people_awaited(self) -> int:
        """How many answers people owe: approvals, evidence, and one for each spent budget."""
        with self._store.read() as connection:
            return statistics.people_awaited(connection)

    def census(self) -> Census:
        with self._store.read() as connection:
            runs, columns, unknown_costs = statistics.census(connection)
        waiting = Counter({name: number for name, number in columns.items() if name not in LEGAL_MOVES})
        return Census(runs, columns - waiting + Counter(waiting=waiting.total()), waiting, unknown_costs)

    def totals(self) -> Totals:
        """Sums over every event that this object has seen in the store, so pruning does not lower them."""
        with self._totals_lock:
            with self._store.read() as connection:
                durations = statistics.attempt_durations(connection, self._totals_cursor, DURATION_BOUNDS)
                others = statistics.repeated_events(
                    connection, self._totals_cursor, ("lease_lost", "charged")
                )
                latest = statistics.latest_event_id(connection)
            self._totals_cursor = max(self._totals_cursor, latest)
            for queue, kind, bucket, number, seconds in durations:
                tally = self._totals.durations[queue, _OUTCOMES[kind]]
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
            with self._store.read() as connection:
                now = self._store.now(connection)
                first = int(now // 60) - THROUGHPUT_MINUTES + 1
                is_stale = self._finishes_read_at < first * 60
                after = (
                    statistics.last_event_before(connection, first * 60)
                    if is_stale
                    else self._finishes_cursor
                )
                new = statistics.finishes_by_minute(connection, after)
                latest = statistics.latest_event_id(connection)
            self._finishes_cursor, self._finishes_read_at = max(after, latest), now
            self._finishes.update({(minute, kind): number for minute, kind, number in new})
            counts = self._finishes = Counter(
                {key: n for key, n in self._finishes.items() if key[0] >= first}
            )
            return [
                Minute(each * 60, counts[each, "completed"] + counts[each, "planned"], counts[each, "failed"])
                for each in range(first, first + THROUGHPUT_MINUTES)
            ]
