"""Limits and budgets. They decide whether an attempt may begin, and never hold back a poll or a stop."""

import math
import sys
from collections import Counter
from typing import Any

from sqlalchemy import and_, bindparam, func, select

from dispatch.model.money import format_usd
from dispatch.model.plan import role_name
from dispatch.store import pacing
from dispatch.store.ledger import Ledger
from dispatch.store.prepared import Prepared
from dispatch.store.rows import LineRow
from dispatch.store.tables import cards

_PERMITS_HELD = Prepared(select(func.count()).where(cards.c.permit == bindparam("name")))
_RESERVED = (
    select(cards.c.line_id, func.sum(cards.c.reserved_usd))
    .where(cards.c.run_id == bindparam("run_id"), cards.c.reserved_usd.is_not(None))
    .group_by(cards.c.line_id)
)
# Ten cards of 0.1 USD fit a budget of 1 USD, whatever floating point says.
ROUNDING_USD = 1e-9
_NO_LIMIT = sys.maxsize


class Admission:
    """The room that is left, within one transaction."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._permits: dict[str, int] = {}
        self._next_start: dict[str, float] = {}
        self._reserved: dict[str, Counter[int]] = {}

    def room(self, line: LineRow) -> int:
        """How many of the line's cards could begin now."""
        if (line.held_until or 0) > self._ledger.now:
            return 0
        return max(0, min(self._room_in_flight(line), self._room_in_rate(line), self._room_in_budget(line)))

    def admit(self, line: LineRow) -> dict[str, Any]:
        """Take room for one card, and return what the card must hold for it."""
        holds: dict[str, Any] = {}
        # A role without a number of its own still counts against those that share its limit's name.
        if line.concurrency or not line.limit_name.startswith(line.run_id):
            self._permits[line.limit_name] = self._permits_held(line) + 1
            holds["permit"] = line.limit_name
        if line.per_minute:
            self._next_start[line.limit_name] = self._start_slot(line) + pacing.interval(line.per_minute)
        if self._is_budgeted(line):
            estimate = self._estimate(line)
            # A card of unknown cost takes all that is left, so it runs alone.
            reserved: Any = self._unreserved(line) if estimate is None else estimate
            self._reservations(line)[line.id] += reserved
            holds["reserved_usd"] = reserved or None
        return holds

    def close(self, lines: list[LineRow]) -> None:
        for name, next_start_at in self._next_start.items():
            pacing.set_pace(self._ledger, name, next_start_at=next_start_at)
        for line in lines:
            # With nothing reserved, no card in flight can hand room back.
            if (
                line.to_admit
                and self._room_in_budget(line) < 1
                and not any(self._reservations(line).values())
            ):
                self._wait_for_budget(line)

    def _room_in_flight(self, line: LineRow) -> int:
        return line.concurrency - self._permits_held(line) if line.concurrency else _NO_LIMIT

    def _permits_held(self, line: LineRow) -> int:
        if line.limit_name not in self._permits:
            self._ledger.flush()
            ((self._permits[line.limit_name],),) = _PERMITS_HELD.rows(
                self._ledger.connection, name=line.limit_name
            )
        return self._permits[line.limit_name]

    def _room_in_rate(self, line: LineRow) -> int:
        if not line.per_minute:
            return _NO_LIMIT
        lead = self._ledger.now + pacing.BURST_SECONDS - self._start_slot(line)
        return math.floor(lead / pacing.interval(line.per_minute)) + 1

    def _start_slot(self, line: LineRow) -> float:
        return max(self._next_start.get(line.limit_name, line.next_start_at or 0), self._ledger.now)

    def _room_in_budget(self, line: LineRow) -> int:
        if not self._is_budgeted(line):
            return _NO_LIMIT
        estimate = self._estimate(line)
        if estimate == 0:
            return _NO_LIMIT
        if estimate is not None:
            return math.floor((self._unreserved(line) + ROUNDING_USD) / estimate)
        is_first = not self._stayed_unknown(line) and not self._reservations(line)[line.id]
        return int(is_first and self._unreserved(line) > ROUNDING_USD)

    def _is_budgeted(self, line: LineRow) -> bool:
        return line.paid and self._ledger.run(line.run_id).budget_usd is not None

    def _estimate(self, line: LineRow) -> float | None:
        observed = self._ledger.run(line.run_id).highest_costs.get(line.role)
        return max((cost for cost in (line.cost_per_card_usd, observed) if cost is not None), default=None)

    def _stayed_unknown(self, line: LineRow) -> bool:
        return self._estimate(line) is None and line.role in self._ledger.run(line.run_id).highest_costs

    def _unreserved(self, line: LineRow) -> float:
        run = self._ledger.run(line.run_id)
        return (run.budget_usd or 0) - run.cost_usd - self._reservations(line).total()

    def _reservations(self, line: LineRow) -> Counter[int]:
        if line.run_id not in self._reserved:
            self._ledger.flush()
            found = self._ledger.connection.execute(_RESERVED, {"run_id": line.run_id})
            self._reserved[line.run_id] = Counter(dict(found.all()))
        return self._reserved[line.run_id]

    def _wait_for_budget(self, line: LineRow) -> None:
        run = self._ledger.run(line.run_id)
        message = f"{format_usd(run.cost_usd)} of the budget of {format_usd(run.budget_usd)} is spent"
        if estimate := self._estimate(line):
            message += f", and a card may cost {format_usd(estimate)}"
        if self._stayed_unknown(line):
            message = (
                f'the cost of role "{role_name(line.role)}" is unknown, so the budget cannot be kept.'
                " Give it cost_per_card_usd, or have it call charge()."
                " Setting the budget again lets one more attempt run"
            )
        wait = {"message": message, "cost_unknown": self._stayed_unknown(line)}
        queued = and_(cards.c.line_id == line.id, cards.c.claim_as == "to_admit")
        self._ledger.move_all(queued, "waiting", detail={"for": "budget"}, waiting_for="budget", wait=wait)
