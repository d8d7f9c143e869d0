"""Limits and budgets. They decide whether an attempt may begin, and never hold back a poll or a stop."""

import math
import sys
from collections import Counter
from typing import Any, TypedDict

from sqlalchemy import and_, bindparam, func, select

from dispatch.model.money import format_usd
from dispatch.model.plan import role_name
from dispatch.store.moves import pacing
from dispatch.store.rows import CardGroup
from dispatch.store.statements import PreparedStatement
from dispatch.store.tables import cards
from dispatch.store.transaction import Transaction

_PERMITS_HELD = PreparedStatement(select(func.count()).where(cards.c.permit == bindparam("name")))
_RESERVED = (
    select(cards.c.line_id, func.sum(cards.c.reserved_usd))
    .where(cards.c.run_id == bindparam("run_id"), cards.c.reserved_usd.is_not(None))
    .group_by(cards.c.line_id)
)
# Ten cards of 0.1 USD fit a budget of 1 USD, whatever floating point says.
ROUNDING_USD = 1e-9
_NO_LIMIT = sys.maxsize


class Holds(TypedDict, total=False):
    """The columns in which a card holds the room that it was given."""

    permit: str
    reserved_usd: float | None


class Admission:
    """The room that is left, within one transaction."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._permits: dict[str, int] = {}
        self._next_start: dict[str, float] = {}
        # By run and then by card group, the USD that cards in flight have reserved.
        self._reserved: dict[str, Counter[int]] = {}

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
        if group.concurrency or not group.limit_name.startswith(group.run_id):
            self._permits[group.limit_name] = self._permits_held(group) + 1
            holds["permit"] = group.limit_name
        if group.per_minute:
            self._next_start[group.limit_name] = self._next_start_time(group) + pacing.interval(
                group.per_minute
            )
        if self._is_budgeted(group):
            estimate = self._estimate(group)
            # A card of unknown cost takes all that is left, so it runs alone.
            reserved: Any = self._unreserved(group) if estimate is None else estimate
            self._reservations(group)[group.id] += reserved
            holds["reserved_usd"] = reserved or None
        return holds

    def close(self, groups: list[CardGroup]) -> None:
        for name, next_start_at in self._next_start.items():
            pacing.set_pace(self._transaction, name, next_start_at=next_start_at)
        for group in groups:
            if not group.to_admit or self._room_in_budget(group) >= 1:
                continue
            # A card in flight may hand back part of what it reserved. With none, only a new budget can help.
            if not any(self._reservations(group).values()):
                self._wait_for_budget(group)

    def _room_in_flight(self, group: CardGroup) -> int:
        return group.concurrency - self._permits_held(group) if group.concurrency else _NO_LIMIT

    def _permits_held(self, group: CardGroup) -> int:
        if group.limit_name not in self._permits:
            self._transaction.flush()
            rows = _PERMITS_HELD.rows(self._transaction.connection, name=group.limit_name)
            self._permits[group.limit_name] = rows[0][0]
        return self._permits[group.limit_name]

    def _room_in_rate(self, group: CardGroup) -> int:
        if not group.per_minute:
            return _NO_LIMIT
        lead = self._transaction.now + pacing.BURST_SECONDS - self._next_start_time(group)
        return math.floor(lead / pacing.interval(group.per_minute)) + 1

    def _next_start_time(self, group: CardGroup) -> float:
        return max(self._next_start.get(group.limit_name, group.next_start_at or 0), self._transaction.now)

    def _room_in_budget(self, group: CardGroup) -> int:
        if not self._is_budgeted(group):
            return _NO_LIMIT
        estimate = self._estimate(group)
        if estimate == 0:
            return _NO_LIMIT
        if estimate is not None:
            return math.floor((self._unreserved(group) + ROUNDING_USD) / estimate)
        # While a role's cost is unknown, one of its cards runs alone to find it out.
        is_first = not self._stayed_unknown(group) and not self._reservations(group)[group.id]
        return int(is_first and self._unreserved(group) > ROUNDING_USD)

    def _is_budgeted(self, group: CardGroup) -> bool:
        return group.paid and self._transaction.run(group.run_id).budget_usd is not None

    def _estimate(self, group: CardGroup) -> float | None:
        observed = self._transaction.run(group.run_id).highest_costs.get(group.role)
        return max((cost for cost in (group.cost_per_card_usd, observed) if cost is not None), default=None)

    def _stayed_unknown(self, group: CardGroup) -> bool:
        return (
            self._estimate(group) is None and group.role in self._transaction.run(group.run_id).highest_costs
        )

    def _unreserved(self, group: CardGroup) -> float:
        run = self._transaction.run(group.run_id)
        return (run.budget_usd or 0) - run.cost_usd - self._reservations(group).total()

    def _reservations(self, group: CardGroup) -> Counter[int]:
        if group.run_id not in self._reserved:
            self._transaction.flush()
            found = self._transaction.connection.execute(_RESERVED, {"run_id": group.run_id})
            self._reserved[group.run_id] = Counter(dict(found.all()))
        return self._reserved[group.run_id]

    def _wait_for_budget(self, group: CardGroup) -> None:
        run = self._transaction.run(group.run_id)
        message = f"{format_usd(run.cost_usd)} of the budget of {format_usd(run.budget_usd)} is spent"
        if estimate := self._estimate(group):
            message += f", and a card may cost {format_usd(estimate)}"
        if self._stayed_unknown(group):
            message = (
                f'the cost of role "{role_name(group.role)}" is unknown, so the budget cannot be kept.'
                " Give it cost_per_card_usd, or have it call charge()."
                " Setting the budget again lets one more attempt run"
            )
        wait = {"message": message, "cost_unknown": self._stayed_unknown(group)}
        queued = and_(cards.c.line_id == group.id, cards.c.claim_as == "to_admit")
        self._transaction.move_all(
            queued, "waiting", detail={"for": "budget"}, waiting_for="budget", wait=wait
        )
