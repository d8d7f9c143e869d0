"""What was spent, and what a dry run would cost, as the Python API returns them."""

from pydantic import BaseModel

from dispatch.model.money import format_usd


class Spend(BaseModel):
    # What is known, estimates included. None when work was done and none of its cost is known.
    cost_usd: float | None
    # The part of that which no card reported, and which the store estimated.
    estimated_usd: float
    unknown_cost_attempts: int


class RunSpend(Spend):
    run_id: str
    workflow_id: str


class RoleSpend(Spend):
    # None for what an earlier release stored without a role.
    role: str | None


class ModelSpend(Spend):
    # None for charges that name no model.
    model: str | None


class CostReport(Spend):
    """The total, and the same split three ways, dearest first."""

    since: float | None
    until: float | None
    runs: list[RunSpend]
    roles: list[RoleSpend]
    models: list[ModelSpend]


class Forecast(BaseModel):
    """What a run's planned cards would cost live, at one attempt each. None of it has been spent."""

    # None when something is left out and nothing is priced.
    usd: float | None
    priced_cards: int
    # What `usd` leaves out, in a phrase each.
    not_counted: list[str]

    @property
    def amount(self) -> str:
        is_partial = self.usd is not None and self.not_counted
        return f"at least {format_usd(self.usd)}" if is_partial else format_usd(self.usd)

    def __str__(self) -> str:
        left_out = (f"  Not counted: {each}" for each in self.not_counted)
        return "\n".join([f"Forecast if run live: {self.amount}", *left_out])
