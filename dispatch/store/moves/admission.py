"""Limits and budgets. They decide whether an attempt may begin, and never hold back a poll or a stop."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import func, select

from dispatch.model.budgets import estimate_of
from dispatch.model.names import role_name
from dispatch.model.wording.money import ROUNDING_USD, format_budget, format_usd
from dispatch.store.moves import pacing
from dispatch.store.row_queries import SELECT_GROUPS_AND_RUNS
from dispatch.store.rows import CardGroup
from dispatch.store.sql.statements import CompiledStatement, among, among_parameter
from dispatch.store.tables import cards, lines, paces
from dispatch.store.transaction import Transaction

_PERMITS_HELD = CompiledStatement(
    select(cards.c.permit, func.count())
    .where(among_parameter(cards.c.permit, "names"))
    .group_by(cards.c.permit)
)
_NEXT_STARTS = CompiledStatement(
    select(paces.c.name, paces.c.next_start_at).where(among_parameter(paces.c.name, "names"))
)
_RESERVED = CompiledStatement(
    select(cards.c.run_id, cards.c.line_id, func.sum(cards.c.reserved_usd))
    .where(among_parameter(cards.c.run_id, "run_ids"), cards.c.reserved_usd.is_not(None))
    .group_by(cards.c.run_id, cards.c.line_id)
)
_MOST_CARDS_TO_PARK = 2000
_NO_LIMIT = sys.maxsize


class Holds(TypedDict, total=False):
    """The columns in which a card holds the room that it was given."""

    permit: str
    reserved_usd: float | None


class _Usage(NamedTuple):
    # By limit name.
    permits: Counter[str]
    next_starts: dict[str, float]
    # By run and then by card group, the USD that cards in flight have reserved.
    reserved: dict[str, Counter[int]]


class Admission:
    """The room that is left for some groups. Without `lock` it is a guess, as other nodes may be taking it."""

    def __init__(
        self, transaction: Transaction, groups: Collection[CardGroup], *, lock: bool = False
    ) -> None:
        self._transaction = transaction
        self._read_usage = self._ask_usage([group for group in groups if group.to_admit], lock)
        self._known_usage: _Usage | None = None
        self._paced: set[str] = set()

    def room(self, group: CardGroup) -> int:
        """How many of the group's cards could begin now."""
        if (group.held_until or 0) > self._transaction.now:
            return 0
        return max(
            0, min(self._room_in_flight(group), self._room_in_rate(group), self._room_in_budget(group))
        )

    def admit(self, group: CardGroup) -> Holds:
        """Take room for one card."""
        holds: Holds = {}
        # A role without a number of its own still counts against those that share its limit's name.
        if group.concurrency or not group.has_own_limit:
            self._usage.permits[group.limit_name] += 1
            holds["permit"] = group.limit_name
        if group.per_minute:
            next_start = self._next_start_time(group) + pacing.interval(group.per_minute)
            self._usage.next_starts[group.limit_name] = next_start
            self._paced.add(group.limit_name)
        if self._is_budgeted(group):
            estimate = self._estimate(group)
            # A card of unknown cost takes all that is left, so it runs alone.
            reserved: Any = self._unreserved(group) if estimate is None else estimate
            self._reservations(group)[group.id] += reserved
            holds["reserved_usd"] = reserved or None
        return holds

    def save_paces(self) -> None:
        for name in sorted(self._paced):
            pacing.set_next_start(self._transaction, name, self._usage.next_starts[name])

    def is_out_of_budget(self, group: CardGroup) -> bool:
        if not group.to_admit or self._room_in_budget(group) >= 1:
            return False
        # A card in flight may hand back part of what it reserved. With none, only a new budget can help.
        return not any(self._reservations(group).values())

    def why_out_of_budget(self, group: CardGroup) -> dict[str, Any]:
        run = self._transaction.run(group.run_id)
        message = f"{format_usd(run.cost_usd)} of the budget of {format_budget(run.budget_usd or 0)} is spent"
        if estimate := self._estimate(group):
            message += f", and a card may cost {format_usd(estimate)}"
        if self._stayed_unknown(group):
            message = (
                f'the cost of role "{role_name(group.role)}" is unknown, so the budget cannot be kept.'
                " Give it cost_per_card_usd, or have it call charge()."
                " Setting the budget again lets one more attempt run"
            )
        return {"message": message, "cost_unknown": self._stayed_unknown(group)}

    def _ask_usage(self, groups: list[CardGroup], lock: bool) -> Callable[[], _Usage]:
        connection = self._transaction.connection
        counted = {group.limit_name for group in groups if group.concurrency}
        paced = {group.limit_name for group in groups if group.per_minute}
        budgeted = {group.run_id for group in groups if self._is_budgeted(group)}
        if lock and (names := counted | paced | budgeted):
            self._transaction.lock_limits(names)
        permits = _PERMITS_HELD.ask(connection, names=counted) if counted else list
        next_starts = _NEXT_STARTS.ask(connection, names=paced) if paced else list
        reserved = _RESERVED.ask(connection, run_ids=budgeted) if budgeted else list
        # Costs are read last. A charge that comes in between is then counted twice, and is not missed.
        update_costs = self._transaction.ask_costs(budgeted)

        def read() -> _Usage:
            usage = _Usage(Counter(dict(permits())), dict(next_starts()), defaultdict(Counter))
            for run_id, group_id, usd in reserved():
                usage.reserved[run_id][group_id] = usd
            update_costs()
            return usage

        return read

    # Not a cached_property, for the same reason as `Transaction.now`.
    @property
    def _usage(self) -> _Usage:
        if self._known_usage is None:
            self._known_usage = self._read_usage()
        return self._known_usage

    def _room_in_flight(self, group: CardGroup) -> int:
        return group.concurrency - self._usage.permits[group.limit_name] if group.concurrency else _NO_LIMIT

    def _room_in_rate(self, group: CardGroup) -> int:
        if not group.per_minute:
            return _NO_LIMIT
        lead = self._transaction.now + pacing.BURST_SECONDS - self._next_start_time(group)
        return math.floor(lead / pacing.interval(group.per_minute)) + 1

    def _next_start_time(self, group: CardGroup) -> float:
        return max(self._usage.next_starts.get(group.limit_name, 0), self._transaction.now)

    def _room_in_budget(self, group: CardGroup) -> int:
        if not self._is_budgeted(group):
            return _NO_LIMIT
        unreserved = self._unreserved(group)
        estimate = self._estimate(group)
        if estimate == 0:
            return _NO_LIMIT
        if estimate is not None:
            return math.floor((unreserved + ROUNDING_USD) / estimate)
        # While a role's cost is unknown, one of its cards runs alone to find it out.
        is_first = not self._stayed_unknown(group) and not self._reservations(group)[group.id]
        return int(is_first and unreserved > ROUNDING_USD)

    def _is_budgeted(self, group: CardGroup) -> bool:
        return group.paid and self._transaction.run(group.run_id).budget_usd is not None

    def _estimate(self, group: CardGroup) -> float | None:
        observed = self._transaction.run(group.run_id).highest_costs.get(group.role)
        return estimate_of(group.cost_per_card_usd, observed)

    def _stayed_unknown(self, group: CardGroup) -> bool:
        return (
            self._estimate(group) is None and group.role in self._transaction.run(group.run_id).highest_costs
        )

    def _unreserved(self, group: CardGroup) -> float:
        reserved = self._reservations(group).total()
        run = self._transaction.run(group.run_id)
        return (run.budget_usd or 0) - run.cost_usd - reserved

    def _reservations(self, group: CardGroup) -> Counter[int]:
        return self._usage.reserved[group.run_id]


def wait_for_budget(transaction: Transaction, run_id: str) -> None:
    """Let ready cards that only a new budget could start wait for one. Of a great many, it moves only some."""
    transaction.adopt_groups(
        transaction.connection.execute(SELECT_GROUPS_AND_RUNS.where(lines.c.run_id == run_id)).all()
    )
    groups = [group for group in transaction.groups() if not transaction.run(run_id).is_moving]
    admission = Admission(transaction, groups)
    for group in filter(admission.is_out_of_budget, groups):
        queued = select(cards.c.id).where(cards.c.line_id == group.id, cards.c.claim_as == "to_admit")
        first = queued.order_by(cards.c.ready_at, cards.c.id).limit(_MOST_CARDS_TO_PARK)
        transaction.move_all(
            among(cards.c.id, transaction.connection.scalars(first).all()),
            "waiting",
            detail={"for": "budget"},
            waiting_for="budget",
            wait=admission.why_out_of_budget(group),
        )
