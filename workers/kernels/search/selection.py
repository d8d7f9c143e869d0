"""What a search ranks by: the plain score on a dataset, and on episodes the gain over baselines."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from workers.kernels.policies import NoveltyPolicy
from workers.kernels.records import EvaluationRecord


def judged(
    record: EvaluationRecord,
    baselines: Sequence[EvaluationRecord],
    novelty: float | None,
    policy: NoveltyPolicy | None,
) -> EvaluationRecord:
    """The record with its novelty penalty and its selection score."""
    if not isinstance(record.metadata.get("tasks"), list):
        return record.model_copy(update={"metadata": {"selection_score": record.score} | record.metadata})
    penalty = policy.penalty * max(0, 1 - (novelty or 0) / policy.minimum_distance) if policy else 0.0
    added: dict[str, Any] = {"novelty_penalty": penalty, "selection_score": record.score - penalty}
    if gains := _gains_by_family(record, baselines):
        gain = fmean(each for family in gains.values() for each in family)
        quality = gain
        if "bo" in record.metadata:
            area, final = (
                _regret_gain(record, baselines, figure) for figure in ("regret_auc", "final_regret")
            )
            quality = 0.55 * gain + 0.30 * area + 0.10 * final + 0.05 * min(map(fmean, gains.values()))
        instability = 0.01 * max(0, math.log10(min(max(record.condition_number, 1), 1e300)) - 4)
        # A clear gain excuses a likeness to known kernels.
        excused = min(max(5 * gain, 0), 1)
        added |= {"selection_score": quality - instability - penalty * (1 - excused), "mean_crps_gain": gain}
    return record.model_copy(update={"score": record.score - penalty, "metadata": record.metadata | added})


def _crps_by_episode(record: EvaluationRecord) -> dict[str, float]:
    return {
        str(each["task"]): each["crps"]
        for each in record.metadata.get("tasks") or ()
        if isinstance(each, dict) and each.keys() >= {"task", "crps"}
    }


def _gains_by_family(
    record: EvaluationRecord, baselines: Sequence[EvaluationRecord]
) -> dict[str, list[float]]:
    others = [_crps_by_episode(baseline) for baseline in baselines]
    gains = defaultdict(list)
    for episode, crps in _crps_by_episode(record).items():
        if (best := min((other[episode] for other in others if episode in other), default=0)) > 0:
            gains[episode.partition(":")[0]].append((best - crps) / best)
    return gains


def _regret_gain(record: EvaluationRecord, baselines: Sequence[EvaluationRecord], figure: str) -> float:
    own = record.metadata["bo"][figure]
    best = min((each.metadata["bo"][figure] for each in baselines if "bo" in each.metadata), default=own)
    return float((best - own) / max(best, 1e-12))
