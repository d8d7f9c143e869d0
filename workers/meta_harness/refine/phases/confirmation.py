"""Runs the finalist and the baseline on the held-out tasks, and has the store remember that those are used."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from dispatch import digest
from workers.evaluation.results.scoring import are_too_many_missing
from workers.evaluation.suite import Suite
from workers.meta_harness.refine.candidates.scorer import Batch, CandidateScorer, no_verdict
from workers.meta_harness.refine.planning.forecast import HELD_OUT_USES, HeldOutUse, earlier_uses
from workers.meta_harness.refine.planning.plan import RefinementPlan, RefinementTasks
from workers.meta_harness.refine.promotion import confirm
from workers.meta_harness.refine.state import BASELINE, Candidate, Refinement
from workers.stats.estimates import ROUNDING


def confirm_finalist(
    scorer: CandidateScorer, plan: RefinementPlan, suite: Suite, tasks: RefinementTasks, state: Refinement
) -> None:
    """Leaves the evidence and the verdict in `state`."""
    journal = scorer.journal
    arms = [state.candidate(BASELINE), state.best]
    uses = _HeldOutUses(scorer, plan, suite, tasks, arms)
    use_count = journal.once("held-out", uses.record)
    journal.say("confirming", f"Confirming {state.finalist} on {len(scorer.tasks):,} held-out tasks.")
    scorer.run(arms, len(scorer.tasks), lambda batch: _require_scores(scorer, batch))
    use_count += journal.once("held-out-again", lambda: uses.record_repetition(use_count))

    baseline, finalist = scorer.scores_of(BASELINE), scorer.scores_of(state.finalist)
    clusters = _scored_clusters(tasks.clusters(plan.cluster_by), baseline, finalist)
    evidence = confirm(
        _cluster_means(clusters, baseline),
        _cluster_means(clusters, finalist),
        min_gain=plan.min_gain,
        earlier_uses=use_count,
        largest=scorer.scale.width,
    )
    # If the lowest score is not known, what a crash counts as is a guess, and a gain must not rest on that.
    if evidence.verdict == "improved" and scorer.scale.lowest is None:
        before, after = (fmean(_cluster_means(clusters, scorer.totals[arm.id].crashes)) for arm in arms)
        if after > before + ROUNDING:
            evidence.verdict = "inconclusive"
            evidence.rests_on_crashes = True
    state.evidence = evidence
    state.verdict = evidence.verdict
    state.spending["confirmation"] = scorer.spending
    if left_out := len(scorer.tasks) - sum(map(len, clusters)):
        journal.warn(state, "left-out", f"{left_out:,} held-out tasks are left out, as one side has no score")


def _scored_clusters(
    cluster_names: Sequence[str], baseline: Sequence[float], finalist: Sequence[float]
) -> list[list[int]]:
    """For each cluster, the positions of its tasks that both sides have a score on."""
    clusters = defaultdict(list)
    for index, name in enumerate(cluster_names):
        if not (math.isnan(baseline[index]) or math.isnan(finalist[index])):
            clusters[name].append(index)
    return list(clusters.values())


def _cluster_means(clusters: list[list[int]], by_task: Sequence[float]) -> list[float]:
    return [fmean(by_task[index] for index in members) for members in clusters]


def _require_scores(scorer: CandidateScorer, batch: Batch) -> None:
    for name, totals in batch.items():
        if reason := scorer.why_unscored(totals):
            raise no_verdict(scorer.card, f"{name} cannot be measured on the held-out tasks: {reason}")
    pairs = zip(*(totals.scores for totals in batch.values()), strict=True)
    unpaired = sum(None in pair for pair in pairs)
    if are_too_many_missing(unpaired, len(scorer.tasks)):
        reason = f"{unpaired:,} of the {len(scorer.tasks):,} held-out tasks lack a score on one side"
        raise no_verdict(scorer.card, reason)


class _HeldOutUses:
    """Each comparison on the same tasks is another chance of a lucky result. A rehearsal or a replay is none."""

    def __init__(
        self,
        scorer: CandidateScorer,
        plan: RefinementPlan,
        suite: Suite,
        tasks: RefinementTasks,
        arms: Sequence[Candidate],
    ) -> None:
        self._scorer = scorer
        self._card = card = scorer.card
        self._tasks = tasks
        setup = [card.fingerprint(suite.acting_role), card.fingerprint(suite.judging_role), scorer.repeats]
        # Without reuse, each card draws new trials, and so makes a comparison of its own.
        draw = True if plan.reuse else card.idempotency_key
        self._comparison = digest([[arm.hash for arm in arms], setup, draw])

    def record(self) -> int:
        """Records this comparison, and returns how many others have been made on these tasks."""
        if self._card.mode != "live":
            return 0
        self._put(self._comparison, [self._card.run_id, self._card.path])
        return self._count_others()

    def record_repetition(self, counted: int) -> int:
        """Records one more use if another run has made this comparison with other trials.

        Returns how many uses that adds to the `counted` ones.
        """
        card = self._card
        is_repeated = any(
            use["comparison"] == self._comparison and use["run_id"] != card.run_id for use in self._earlier()
        )
        has_new_trials = any(totals.fresh for totals in self._scorer.totals.values())
        if not (card.mode == "live" and is_repeated and has_new_trials):
            return 0
        self._put(digest([self._comparison, card.run_id]), [card.run_id, card.path, "again"])
        return self._count_others() - counted

    def _count_others(self) -> int:
        """Called after the use is recorded, so that two confirmations at once cannot both be the first."""
        return len({use["comparison"] for use in self._earlier()}) - 1

    def _earlier(self) -> list[HeldOutUse]:
        return earlier_uses(self._tasks, self._scorer.journal.scan_shared)

    def _put(self, comparison: str, key: list[str]) -> None:
        use = HeldOutUse(
            run_id=self._card.run_id, comparison=comparison, tasks=sorted(self._tasks.held_out_hashes)
        )
        self._card.records(HELD_OUT_USES, shared=True).put(digest(key), use)
