"""Runs the finalist and the baseline on the held-out tasks, and has the store remember that those are used."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

from dispatch import digest
from workers.meta_harness.refine import forecast
from workers.meta_harness.refine.bench import Bench
from workers.meta_harness.refine.plan import Plan, Tasks, content_hash
from workers.meta_harness.refine.promotion import confirm
from workers.meta_harness.refine.state import BASELINE, Refinement
from workers.pipelines.suite import Suite


def confirm_finalist(bench: Bench, plan: Plan, suite: Suite, tasks: Tasks, state: Refinement) -> None:
    """Leaves the evidence and the verdict in `state`."""
    card, journal = bench.card, bench.journal
    arms = [state.candidate(BASELINE), state.candidate(state.finalist)]

    def note_use() -> int:
        """How many other comparisons have been made on these tasks. A rehearsal or a replay is none."""
        if card.mode != "live":
            return 0
        # The same comparison again is answered by the same trials, so it is no second chance.
        trials: list[Any] = [*map(card.fingerprint, (suite.acting_role, suite.judging_role)), bench.repeats]
        comparison = digest([[arm.hash for arm in arms], trials, plan.reuse or card.idempotency_key])
        others = {use["comparison"] for use in forecast.earlier_uses(tasks, journal.shared)} - {comparison}
        use = {
            "run_id": card.run_id,
            "comparison": comparison,
            "tasks": list(map(content_hash, bench.tasks)),
        }
        card.records(forecast.HELD_OUT_USES, shared=True).put(digest([card.run_id, card.path]), use)
        return len(others)

    earlier_uses = journal.once("held-out", note_use)
    journal.say("confirming", f"Confirming {state.finalist} on {len(bench.tasks):,} held-out tasks.")
    bench.run(arms, len(bench.tasks))
    families: dict[str, list[tuple[float, float]]] = defaultdict(list)
    scores = (bench.tallies[arm.id].numbers for arm in arms)
    for family, before, after in zip(forecast.family_names(plan, tasks), *scores, strict=True):
        if not math.isnan(before + after):
            families[family].append((before, after))
    baseline, finalist = (
        [fmean(pair[arm] for pair in pairs) for pairs in families.values()] for arm in (0, 1)
    )
    state.evidence = confirm(baseline, finalist, min_gain=plan.min_gain, earlier_uses=earlier_uses)
    state.verdict = state.evidence.verdict
    state.spending["confirmation"] = bench.spending
    if left_out := len(bench.tasks) - sum(map(len, families.values())):
        journal.warn(
            state, "left-out", f"{left_out:,} held-out tasks are left out, as their trials were lost"
        )
