"""What it would take for a run's budget to let its cards start."""

from dataclasses import dataclass

from dispatch.model.wording.money import ROUNDING_USD, rounded_usd


@dataclass(frozen=True)
class BudgetNeed:
    """Of the paid cards that are ready or wait for the budget."""

    cards: int
    spent_usd: float
    # What the cheapest may cost. None if the cost of some is unknown, as one of those may then start with any rest.
    cheapest_usd: float | None
    # What all of them may cost, if that is known.
    total_usd: float | None

    @property
    def least_budget_usd(self) -> float:
        return rounded_usd(self.spent_usd + (self.cheapest_usd or 0))

    @property
    def whole_budget_usd(self) -> float | None:
        return None if self.total_usd is None else rounded_usd(self.spent_usd + self.total_usd)

    def starts_a_card(self, budget_usd: float) -> bool:
        if self.cheapest_usd is None:
            return budget_usd > self.spent_usd + ROUNDING_USD
        return self.cheapest_usd == 0 or budget_usd + ROUNDING_USD >= self.least_budget_usd

    def covers_all(self, budget_usd: float) -> bool:
        """As far as is known."""
        return not self.total_usd or budget_usd + ROUNDING_USD >= self.spent_usd + self.total_usd


def estimate_of(declared_usd: float | None, observed_usd: float | None) -> float | None:
    """What a card may cost, by its role's `cost_per_card_usd` and by the dearest attempt so far."""
    return max((cost for cost in (declared_usd, observed_usd) if cost is not None), default=None)
