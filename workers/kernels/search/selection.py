"""What a search ranks by: the plain score on a dataset, and on episodes the gain over baselines."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from workers.kernels.policies import NoveltyPolicy
from workers.kernels.records import EvaluationRecord

# With Bayesian optimisation, a kernel's quality is a weighted sum of these gains over the best baselines.
_MEAN_GAIN_WEIGHT = 0.55
_REGRET_AREA_WEIGHT = 0.30
_FINAL_REGRET_WEIGHT = 0.10
_WORST_FAMILY_WEIGHT = 0.05


def with_selection_score(
    record: EvaluationRecord,
    baselines: Sequence[EvaluationRecord],
    novelty: float | None,
    policy: NoveltyPolicy | None,
) -> EvaluationRecord:
    """The record with its novelty penalty and its selection score."""
    has_episodes = isinstance(record.metadata.get("tasks"), list)
    if not has_episodes:
        return record.model_copy(update={"metadata": {"selection_score": record.score} | record.metadata})
    penalty = _novelty_penalty(novelty, policy)
    score = record.score - penalty
    metadata = record.metadata | {"novelty_penalty": penalty, "selection_score": score}
    if gains := _gains_by_family(record, baselines):
        mean_gain = fmean(gain for family in gains.values() for gain in family)
        quality = mean_gain
        # The key "bo" holds the results of Bayesian optimisation with the kernel.
        if "bo" in record.metadata:
            quality = (
                _MEAN_GAIN_WEIGHT * mean_gain
                + _REGRET_AREA_WEIGHT * _regret_gain(record, baselines, "regret_auc")
                + _FINAL_REGRET_WEIGHT * _regret_gain(record, baselines, "final_regret")
                + _WORST_FAMILY_WEIGHT * min(map(fmean, gains.values()))
            )
        # The novelty penalty shrinks as the gain over the baselines grows, and is gone at a gain of 20%.
        waived_share = min(max(5 * mean_gain, 0), 1)
        metadata["selection_score"] = quality - _instability_penalty(record) - penalty * (1 - waived_share)
        metadata["mean_crps_gain"] = mean_gain
    return record.model_copy(update={"score": score, "metadata": metadata})


def _novelty_penalty(distance: float | None, policy: NoveltyPolicy | None) -> float:
    """It is whole for a copy of a known kernel, and falls to nothing at the policy's minimum distance."""
    if policy is None:
        return 0.0
    likeness = max(0, 1 - (distance or 0) / policy.minimum_distance)
    return policy.penalty * likeness


def _instability_penalty(record: EvaluationRecord) -> float:
    """0.01 for each power of ten by which the condition number exceeds 10,000."""
    condition_number = min(max(record.condition_number, 1), 1e300)
    return 0.01 * max(0, math.log10(condition_number) - 4)


def _crps_by_episode(record: EvaluationRecord) -> dict[str, float]:
    return {
        str(each["task"]): each["crps"]
        for each in record.metadata.get("tasks") or ()
        if isinstance(each, dict) and each.keys() >= {"task", "crps"}
    }


def _gains_by_family(
    record: EvaluationRecord, baselines: Sequence[EvaluationRecord]
) -> dict[str, list[float]]:
    """For each episode, by what share the CRPS is below the best baseline's."""
    others = [_crps_by_episode(baseline) for baseline in baselines]
    gains = defaultdict(list)
    for episode, crps in _crps_by_episode(record).items():
        best = min((other[episode] for other in others if episode in other), default=0)
        if best > 0:
            family = episode.partition(":")[0]
            gains[family].append((best - crps) / best)
    return gains


def _regret_gain(record: EvaluationRecord, baselines: Sequence[EvaluationRecord], figure: str) -> float:
    own = record.metadata["bo"][figure]
    best = min((each.metadata["bo"][figure] for each in baselines if "bo" in each.metadata), default=own)
    return float((best - own) / max(best, 1e-12))
