"""What can be said before spending, partly from what earlier refinements have left in the store."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from dispatch import format_budget, format_usd, rounded_up_usd
from workers.meta_harness.refine.planning.plan import RefinementPlan, RefinementTasks, most_trials
from workers.meta_harness.refine.promotion import detectable_gain
from workers.meta_harness.refine.state import Forecast
from workers.stats.racing import comparison_points

# Reads the records that all runs share, given a namespace and the start of their keys.
Scan = Callable[[str, str], Iterable[tuple[str, Any]]]
# The two namespaces: of each HeldOutUse, and of what a trial has cost, by the plan's `setup`.
HELD_OUT_USES = "refine-held-out"
PRICES = "refine-prices"
# The held-out tasks may cost more than the search tasks did.
RESERVE_MARGIN = 1.1


class HeldOutUse(TypedDict):
    """A finalist has been tried on these tasks."""

    run_id: str
    # A digest of the two candidates and of how they were run.
    comparison: str
    # The tasks' hashes.
    tasks: list[str]


def forecast(
    plan: RefinementPlan, tasks: RefinementTasks, scan: Scan, price: float | None = None
) -> Forecast:
    """`price` is a trial's, if this run has measured it."""
    if price is None:
        price = _expected_price(plan, scan)
    search, confirmation = most_trials(plan, tasks)
    uses = earlier_uses(tasks, scan)
    clusters = len(set(tasks.clusters(plan.cluster_by)))
    return Forecast(
        max_rounds=plan.max_rounds,
        candidates=plan.candidates,
        search_tasks=len(tasks.search),
        search_trials=search,
        held_out_tasks=len(tasks.held_out),
        distinct_held_out_tasks=clusters,
        confirmation_trials=confirmation,
        detectable_gain=detectable_gain(
            tasks=clusters,
            repeats=plan.confirm_repeats * len(tasks.held_out) // clusters,
            min_gain=plan.min_gain,
            earlier_uses=len({use["comparison"] for use in uses}),
        ),
        cost_per_trial_usd=price,
        estimated_cost_usd=None if price is None else price * (search + confirmation),
        set_aside_usd=None if price is None else price * confirmation * RESERVE_MARGIN,
        held_out_used_by=list(dict.fromkeys(use["run_id"] for use in uses)),
    )


def _expected_price(plan: RefinementPlan, scan: Scan) -> float | None:
    """What the config says that a trial costs, or else what the latest run with the same setup measured."""
    if plan.cost_per_trial_usd is not None:
        return plan.cost_per_trial_usd
    measured: list[float] = [price for _, price in scan(PRICES, f"{plan.setup}/")]
    return measured[-1] if measured else None


def budget_problem(plan: RefinementPlan, expected: Forecast, budget_usd: float | None) -> str | None:
    """Why the budget cannot pay for the baseline, the start of one round, and the confirmation."""
    if budget_usd is None or expected.cost_per_trial_usd is None or expected.set_aside_usd is None:
        return None
    tasks = expected.search_tasks + plan.candidates * comparison_points(expected.search_tasks)[0]
    least = tasks * plan.search_repeats * expected.cost_per_trial_usd + expected.set_aside_usd
    if budget_usd >= least or math.isnan(budget_usd):
        return None
    return (
        f"a budget of {format_budget(budget_usd)} is too small:"
        f" the confirmation needs {format_usd(expected.set_aside_usd)} of it,"
        f" and the shortest search brings that to {format_usd(rounded_up_usd(least))}"
    )


def earlier_uses(tasks: RefinementTasks, scan: Scan) -> list[HeldOutUse]:
    held_out = tasks.held_out_hashes
    return [use for _, use in scan(HELD_OUT_USES, "") if not held_out.isdisjoint(use["tasks"])]
