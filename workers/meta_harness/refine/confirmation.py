"""Runs the finalist and the baseline on the held-out tasks, and has the store remember that those are used."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from dispatch import digest
from workers.evaluation.results.scoring import are_too_many_missing
from workers.evaluation.suite import Suite
from workers.meta_harness.refine import forecast
from workers.meta_harness.refine.bench import Bench, Tally
from workers.meta_harness.refine.plan import Plan, Tasks
from workers.meta_harness.refine.promotion import confirm
from workers.meta_harness.refine.state import BASELINE, Candidate, Refinement
from workers.stats.estimates import ROUNDING


def confirm_finalist(bench: Bench, plan: Plan, suite: Suite, tasks: Tasks, state: Refinement) -> None:
    """Leaves the evidence and the verdict in `state`."""
    journal = bench.journal
    arms = [state.candidate(BASELINE), state.candidate(state.finalist)]
    uses = _HeldOutUses(bench, plan, suite, tasks, arms)
    earlier_uses = journal.once("held-out", uses.note)
    journal.say("confirming", f"Confirming {state.finalist} on {len(bench.tasks):,} held-out tasks.")
    bench.run(arms, len(bench.tasks), lambda tallies: _require_scores(bench, tallies))
    earlier_uses += journal.once("held-out-again", uses.note_second_chance)

    numbers = [bench.numbers(arm.id) for arm in arms]
    families: dict[str, list[int]] = defaultdict(list)
    for index, family in enumerate(forecast.family_names(plan, tasks)):
        if not math.isnan(numbers[0][index] + numbers[1][index]):
            families[family].append(index)

    def by_family(by_task: Sequence[float]) -> list[float]:
        return [fmean(by_task[index] for index in members) for members in families.values()]

    baseline, finalist = map(by_family, numbers)
    evidence = confirm(
        baseline, finalist, min_gain=plan.min_gain, earlier_uses=earlier_uses, largest=bench.scale.width
    )
    if evidence.verdict == "improved" and bench.scale.lowest is None:
        before, after = (fmean(by_family(bench.tallies[arm.id].crashes)) for arm in arms)
        if after > before + ROUNDING:
            evidence.verdict, evidence.rests_on_crashes = "inconclusive", True
    state.evidence, state.verdict = evidence, evidence.verdict
    state.spending["confirmation"] = bench.spending
    if left_out := len(bench.tasks) - sum(map(len, families.values())):
        journal.warn(state, "left-out", f"{left_out:,} held-out tasks are left out, as one side has no score")


def _require_scores(bench: Bench, tallies: Mapping[str, Tally]) -> None:
    for name, tally in tallies.items():
        if reason := bench.lacks_scores(tally):
            raise bench.no_verdict(f"{name} cannot be measured on the held-out tasks: {reason}")
    unpaired = sum(None in pair for pair in zip(*(tally.scores for tally in tallies.values()), strict=True))
    if are_too_many_missing(unpaired, len(bench.tasks)):
        raise bench.no_verdict(
            f"{unpaired:,} of the {len(bench.tasks):,} held-out tasks lack a score on one side"
        )


class _HeldOutUses:
    """Each comparison on the same tasks is another chance of a lucky result. A rehearsal or a replay is none."""

    def __init__(
        self, bench: Bench, plan: Plan, suite: Suite, tasks: Tasks, arms: Sequence[Candidate]
    ) -> None:
        self._bench, self._card, self._tasks = bench, bench.card, tasks
        roles = (suite.acting_role, suite.judging_role)
        trials: list[Any] = [*map(self._card.fingerprint, roles), bench.repeats]
        self._comparison = digest(
            [[arm.hash for arm in arms], trials, plan.reuse or self._card.idempotency_key]
        )

    def note(self) -> int:
        """How many other comparisons have been made on these tasks."""
        if self._card.mode != "live":
            return 0
        others = {use["comparison"] for use in self._earlier()} - {self._comparison}
        self._put(self._comparison, [self._card.run_id, self._card.path])
        return len(others)

    def note_second_chance(self) -> int:
        """1 if this comparison has been made before, and was not answered by the same trials again."""
        card = self._card
        is_repeated = any(
            use["comparison"] == self._comparison and use["run_id"] != card.run_id for use in self._earlier()
        )
        if (
            card.mode != "live"
            or not is_repeated
            or not any(each.fresh for each in self._bench.tallies.values())
        ):
            return 0
        self._put(digest([self._comparison, card.run_id]), [card.run_id, card.path, "again"])
        return 1

    def _earlier(self) -> list[dict[str, Any]]:
        return forecast.earlier_uses(self._tasks, self._bench.journal.shared)

    def _put(self, comparison: str, key: list[str]) -> None:
        use = {
            "run_id": self._card.run_id,
            "comparison": comparison,
            "tasks": sorted(self._tasks.held_out_hashes),
        }
        self._card.records(forecast.HELD_OUT_USES, shared=True).put(digest(key), use)
