"""`Run.statistics`: overviews that stay small however many cards a run has."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dispatch.board.backend import Backend
from dispatch.board.moves.signals import workers_objections
from dispatch.model.budgets import BudgetNeed
from dispatch.model.contract.card import Signal
from dispatch.model.errors import BadInput
from dispatch.model.names import role_name
from dispatch.model.security.scrub import REPLACED, replaced_in_result
from dispatch.model.states import RETRIED, UNFINISHED
from dispatch.model.views.base import View
from dispatch.model.views.cards import CardView, Error, Event
from dispatch.store import budgets, records
from dispatch.store.queries import card_queries, event_queries, run_queries, statistics
from dispatch.store.sql.database import Connection

OUTCOME_OF_EVENT = {
    "completed": "completed",
    "planned": "planned",
    "failed": "failed",
    "attempt_failed": "failed",
    "cancelled": "cancelled",
}
_SHOWN_WARNINGS = 5


@dataclass(kw_only=True)
class SampledCard(CardView):
    # What tells the children of a fan-out apart.
    item: Any


@dataclass
class Sample:
    """How many cards are in a state, and a few of them."""

    total: int = 0
    cards: list[SampledCard] = field(default_factory=list)


@dataclass(kw_only=True)
class Attempt(View):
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
    signals: list[Event] = field(default_factory=list)


class RunStatistics:
    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend = backend
        self._store = backend.store
        self._run_id = run_id

    def revision(self) -> int:
        """A number that grows whenever a card of the run moves."""
        with self._store.read() as connection:
            return statistics.latest_event_id(connection, self._run_id)

    def warnings(self) -> list[str]:
        """Those of `Run.poll`, without reading the stages."""
        with self._store.read() as connection:
            return replaced_secret_warnings(connection, self._run_id)

    def parameters(self) -> dict[str, Any]:
        with self._store.read() as connection:
            return run_queries.parameters_of(connection, self._run_id)

    def stages_with_errors(self) -> list[CardView]:
        with self._store.read() as connection:
            return card_queries.stages_with_errors(connection, self._run_id)

    def by_state(self, size: int) -> dict[str, Sample]:
        """Up to `size` cards of each state: the oldest or, of finished ones, the stages and the newest."""
        with self._store.read() as connection:
            counts = run_queries.run_summary(connection, self._run_id).counts
            ids = {
                state: statistics.sample_of_state(
                    connection, self._run_id, state, size, newest=state not in UNFINISHED
                )
                for state in counts
            }
            views = self._views(connection, [each for some in ids.values() for each in some])
        return {state: Sample(counts[state], [views[each] for each in ids[state]]) for state in counts}

    def by_role(self, size: int) -> dict[str | None, dict[str, Sample]]:
        """The first `size` cards of each role and state. Gates and reports have the role None."""
        with self._store.read() as connection:
            groups = statistics.group_samples(connection, self._run_id, size)
            views = self._views(connection, [card_id for group in groups for card_id in group.first_ids])
        samples: dict[str | None, dict[str, Sample]] = {}
        for group in groups:
            by_state = samples.setdefault(role_name(group.role_key), {})
            sample = by_state.setdefault(group.state, Sample())
            sample.total += group.total
            sample.cards += [views[card_id] for card_id in group.first_ids]
            del sample.cards[size:]
        return samples

    def awaiting_people(self, size: int) -> Sample:
        """The cards that ask something of a person. One stands for all that the budget holds back."""
        with self._store.read() as connection:
            views = self._views(connection, statistics.cards_awaiting_people(connection, self._run_id, size))
            return Sample(statistics.people_awaited(connection, self._run_id), list(views.values()))

    def attempts(self, of: Collection[CardView]) -> dict[str, list[Attempt]]:
        """Each card's attempts, by its path."""
        kinds = ["started", "charged", "lease_lost", "signalled", *OUTCOME_OF_EVENT]
        with self._store.read() as connection:
            events = event_queries.events_of_kinds(connection, [card.cursor for card in of], kinds)
        attempts: dict[str, list[Attempt]] = {card.stage: [] for card in of}
        for event in events:
            _add_to_attempts(attempts[str(event.stage)], event)
        return attempts

    def ancestors(self, stage: str) -> list[str]:
        """The paths of the cards above this one, from its stage down."""
        with self._store.read() as connection:
            return card_queries.paths_above(connection, self._run_id, stage)

    def with_items(self, cards: Sequence[CardView]) -> list[SampledCard]:
        with self._store.read() as connection:
            rows = card_queries.cards_with_ids(connection, [card.cursor for card in cards])
        items = {row.id: row.spec.get("item") for row in rows}
        return [SampledCard(**dict(card), item=items.get(card.cursor)) for card in cards]

    def stage_settings(self, card: CardView) -> dict[str, Any]:
        """A gate's own settings, such as `revise`."""
        with self._store.read() as connection:
            spec, _ = card_queries.spec_and_handle(connection, card.cursor)
        return spec.get("stage", {})

    def retry_that_works(self, card: CardView | None = None) -> Literal["plain", "errors"] | None:
        """The plainest retry of the run, or of one card, that would reopen anything."""
        with self._store.read() as connection:
            if card is not None:
                if card_queries.card_at(connection, self._run_id, card.stage).kept_as == "outdated":
                    return None
                if card.state in RETRIED:
                    return "plain"
                if not card.children:
                    return None
            below = card.cursor if card else 0
            if statistics.can_reopen(connection, self._run_id, below, errors=False):
                return "plain"
            return "errors" if statistics.can_reopen(connection, self._run_id, below, errors=True) else None

    def can_rerun(self) -> bool:
        """Whether the run came from a registered workflow, or from files that are on this machine."""
        with self._store.read() as connection:
            origin = run_queries.origin_of(connection, self._run_id)
        has_files = origin.map_files is not None and Path(origin.workflow_file or "").is_file()
        return has_files or origin.registered is not None

    def budget_need(self) -> BudgetNeed | None:
        with self._store.read() as connection:
            return budgets.need_of(connection, self._run_id)

    def can_revise(self, card: CardView) -> bool:
        """Whether the waiting card's worker takes a request for changes. True if it cannot be loaded here."""
        with self._store.read() as connection:
            row = card_queries.card_at(connection, self._run_id, card.stage)
            # It may have been answered since it was read.
            if row.waiting_for != "approval":
                return False
            try:
                return not workers_objections(connection, row, Signal("needs_changes", by="", note="..."))
            except BadInput:
                return True

    def waits_for_known_cost(self, card: CardView) -> bool:
        """Whether the budget holds the card back because its cost is unknown, which only edited files can mend."""
        with self._store.read() as connection:
            row = card_queries.card_at(connection, self._run_id, card.stage)
        return bool(row.wait and row.wait.get("cost_unknown"))

    def log_tail(self, stage: str | None, characters: int) -> int:
        """The `after` with which `Run.logs` gives at least the last `characters`; 0 if that is the whole log."""
        with self._store.read() as connection:
            card_id = None if stage is None else card_queries.find_card(connection, self._run_id, stage)
            return statistics.log_tail_cursor(connection, self._run_id, card_id, characters)

    def _views(self, connection: Connection, ids: Sequence[int]) -> dict[int, SampledCard]:
        rows = card_queries.cards_with_ids(connection, ids)
        views = self._backend.explainer(connection).explained(rows)
        return {
            row.id: SampledCard(**dict(view), item=row.spec.get("item"))
            for row, view in zip(rows, views, strict=True)
        }


def replaced_secret_warnings(connection: Connection, run_id: str) -> list[str]:
    page = records.scan_records(connection, run_id, REPLACED, "", 0)
    warnings = [replaced_in_result(path, variables) for _, path, variables in page[:_SHOWN_WARNINGS]]
    if len(page) > _SHOWN_WARNINGS:
        warnings.append("secrets are replaced in more results too. Each card's log says so.")
    return warnings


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
    elif event.kind in OUTCOME_OF_EVENT and latest.outcome is None:
        latest.outcome = OUTCOME_OF_EVENT[event.kind]
        latest.ended_at = event.at
        latest.error = Error.from_stored(event.detail) if "code" in event.detail else None
