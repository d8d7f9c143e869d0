"""What can be said before spending, partly from what earlier refinements have left in the store."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from dispatch import format_usd
from workers.meta_harness.refine.plan import Plan, Tasks
from workers.meta_harness.refine.promotion import detectable_gain
from workers.meta_harness.refine.racing import looks
from workers.meta_harness.refine.state import Forecast

# Store-wide records, by namespace and key prefix.
Scan = Callable[[str, str], Iterable[tuple[str, Any]]]
HELD_OUT_USES, PRICES = "refine-held-out", "refine-prices"
# The held-out tasks may cost more than the search tasks did.
RESERVE_MARGIN = 1.1


def forecast(plan: Plan, tasks: Tasks, scan: Scan, price: float | None = None) -> Forecast:
    """`price` is a trial's, if this run has measured it."""
    remembered = [each for _, each in scan(PRICES, f"{plan.setup}/")]
    price = next(
        (each for each in (price, plan.cost_per_trial_usd, *remembered[-1:]) if each is not None), None
    )
    search, confirmation = plan.most_trials(tasks)
    uses = earlier_uses(tasks, scan)
    families = len(set(family_names(plan, tasks)))
    return Forecast(
        max_rounds=plan.max_rounds,
        candidates=plan.candidates,
        search_tasks=len(tasks.search),
        search_trials=search,
        held_out_tasks=len(tasks.held_out),
        distinct_held_out_tasks=families,
        confirmation_trials=confirmation,
        detectable_gain=detectable_gain(
            families,
            plan.confirm_repeats * len(tasks.held_out) // families,
            min_gain=plan.min_gain,
            earlier_uses=len({use["comparison"] for use in uses}),
        ),
        cost_per_trial_usd=price,
        estimated_cost_usd=None if price is None else price * (search + confirmation),
        set_aside_usd=None if price is None else price * confirmation * RESERVE_MARGIN,
        held_out_used_by=list(dict.fromkeys(use["run_id"] for use in uses)),
    )


def budget_problem(plan: Plan, expected: Forecast, budget_usd: float | None) -> str | None:
    """Why the budget cannot pay for the baseline, a first look at one round, and the confirmation."""
    if budget_usd is None or expected.cost_per_trial_usd is None or expected.set_aside_usd is None:
        return None
    tasks = expected.search_tasks + plan.candidates * looks(expected.search_tasks)[0]
    least = tasks * plan.search_repeats * expected.cost_per_trial_usd + expected.set_aside_usd
    if budget_usd >= least or math.isnan(budget_usd):
        return None
    return (
        f"a budget of {format_usd(budget_usd)} is too small:"
        f" the confirmation needs {format_usd(expected.set_aside_usd)} of it,"
        f" and the shortest search brings that to {format_usd(least)}"
    )


def earlier_uses(tasks: Tasks, scan: Scan) -> list[dict[str, Any]]:
    held_out = tasks.held_out_hashes
    return [use for _, use in scan(HELD_OUT_USES, "") if not held_out.isdisjoint(use["tasks"])]


def family_names(plan: Plan, tasks: Tasks) -> list[str]:
    """For each held-out task, the unit that it counts towards. Copies of a task go with the first."""
    families: dict[str, str] = {}
    return [
        families.setdefault(tasks.identities.of(task), repr(task[plan.cluster_by or "id"]))
        for task in tasks.held_out
    ]
