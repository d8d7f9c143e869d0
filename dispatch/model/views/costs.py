"""What was spent, as the Python API returns it."""

from dataclasses import dataclass

from dispatch.model.views.base import View


@dataclass(kw_only=True)
class Spend(View):
    # What is known, estimates included. None when work was done and none of its cost is known.
    cost_usd: float | None
    # The part of that which no card reported, and which the store estimated.
    estimated_usd: float
    unknown_cost_attempts: int


@dataclass(kw_only=True)
class RunSpend(Spend):
    run_id: str
    workflow_id: str


@dataclass(kw_only=True)
class RoleSpend(Spend):
    # None for what an earlier release stored without a role.
    role: str | None


@dataclass(kw_only=True)
class ModelSpend(Spend):
    # None for charges that name no model.
    model: str | None


@dataclass(kw_only=True)
class CostReport(Spend):
    """The total, and the same split three ways, dearest first."""

    since: float | None
    until: float | None
    runs: list[RunSpend]
    roles: list[RoleSpend]
    models: list[ModelSpend]
