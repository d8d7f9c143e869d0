"""`Board.costs`: spend by run, role and model."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from dispatch.model.times import Period
from dispatch.model.views.costs import CostReport, ModelSpend, RoleSpend, RunSpend
from dispatch.model.wording.money import known_usd, rounded_usd
from dispatch.store.queries.spending import Entry

K = TypeVar("K", bound=Hashable)


def cost_report(entries: Sequence[Entry], period: Period) -> CostReport:
    by_run = _split(entries, lambda entry: (entry.run_id, entry.workflow_id))
    return CostReport(
        **_spend(entries),
        since=period.since,
        until=period.until,
        runs=[RunSpend(run_id=run_id, workflow_id=name, **spend) for (run_id, name), spend in by_run],
        roles=[RoleSpend(role=role, **spend) for role, spend in _split(entries, lambda entry: entry.role)],
        models=[
            ModelSpend(model=name, **spend) for name, spend in _split(entries, lambda entry: entry.model)
        ],
    )


def _split(entries: Sequence[Entry], key_of: Callable[[Entry], K]) -> list[tuple[K, dict[str, Any]]]:
    """Dearest first."""
    groups = defaultdict(list)
    for entry in entries:
        groups[key_of(entry)].append(entry)
    spends = [(key, _spend(group)) for key, group in groups.items()]
    return sorted(spends, key=lambda each: (-(each[1]["cost_usd"] or 0), str(each[0])))


def _spend(entries: Sequence[Entry]) -> dict[str, Any]:
    """The fields of a Spend."""
    known = math.fsum(entry.usd for entry in entries)
    estimated = math.fsum(entry.usd for entry in entries if entry.is_estimated)
    unknown = sum(entry.unknown_attempts for entry in entries)
    return {
        "cost_usd": known_usd(known, has_unknown=unknown > 0),
        "estimated_usd": rounded_usd(estimated),
        "unknown_cost_attempts": unknown,
    }
