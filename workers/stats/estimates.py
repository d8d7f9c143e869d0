"""The estimators. docs/benchmarks.md gives their measured coverage."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from workers.stats.scales import Scale

# Differences smaller than this are floating point's, not the agents'.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Mean:
    # The value needs one task with a score, and the standard error needs two.
    value: float | None
    standard_error: float | None
    tasks: int


@dataclass(frozen=True)
class Difference:
    """A mean difference and its two-sided interval. Fewer than two tasks give no interval."""

    tasks: int
    mean: float | None
    standard_error: float | None
    low: float | None
    high: float | None
    confidence: float

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.low is None or self.high is None:
            return None
        return self.low, self.high

    @property
    def verdict(self) -> Literal["better", "worse", "inconclusive"]:
        if self.low is not None and self.low > 0:
            return "better"
        if self.high is not None and self.high < 0:
            return "worse"
        return "inconclusive"


def clustered_mean(scores_by_task: Iterable[Sequence[float]]) -> Mean:
    """The mean of all scores, with the cluster-robust standard error."""
    tasks = [(math.fsum(scores), len(scores)) for scores in scores_by_task if scores]
    if not tasks:
        return Mean(None, None, 0)
    runs = sum(count for _, count in tasks)
    mean = math.fsum(total for total, _ in tasks) / runs
    if len(tasks) == 1:
        return Mean(mean, None, 1)
    spread = math.hypot(*(total - count * mean for total, count in tasks))
    return Mean(mean, spread * math.sqrt(len(tasks) / (len(tasks) - 1)) / runs, len(tasks))


def mean_interval(mean: Mean, scale: Scale, confidence: float = 0.95) -> tuple[float, float] | None:
    """On a scale with both ends, Wilson's interval for as many passes and fails as would give this standard error.

    Unlike Student's, it stays within the scale, and does not shrink to nothing when every task passes.
    """
    if mean.value is None or mean.standard_error is None:
        return None
    t = _t_quantile(mean.tasks - 1, confidence)
    if scale.lowest is None or not scale.width:
        return mean.value - t * mean.standard_error, mean.value + t * mean.standard_error
    share = (mean.value - scale.lowest) / scale.width
    error = mean.standard_error / scale.width
    size = share * (1 - share) / error**2 if error > ROUNDING else mean.tasks
    weight = t**2 / size
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * max(share * (1 - share), 0) + weight**2 / 4) / (1 + weight)
    low, high = max(centre - margin, 0), min(centre + margin, 1)
    return scale.lowest + low * scale.width, scale.lowest + high * scale.width


def paired_difference(
    before: Mapping[str, Sequence[float]],
    after: Mapping[str, Sequence[float]],
    confidence: float = 0.95,
    *,
    largest: float | None = None,
) -> Difference:
    """`after` minus `before`, from each task's scores. Only tasks that were scored in both count.

    `largest` is the largest difference that the scale allows, if that is known. No interval goes past it.
    """
    pairs = [(fmean(before[task]), fmean(after[task])) for task in before if before[task] and after.get(task)]
    seen = [score for pair in pairs for score in pair]
    score_range = largest or max(1.0, max(seen, default=0) - min(seen, default=0))
    found = mean_difference([new - old for old, new in pairs], confidence, score_range=score_range)
    if largest is None or found.interval is None:
        return found
    low, high = found.interval
    return replace(found, low=max(low, -largest), high=min(high, largest))


def mean_difference(
    differences: Sequence[float], confidence: float = 0.95, *, score_range: float = 1.0
) -> Difference:
    """Student's t interval over one difference per task. A one-sided 5% test is `low > 0` at confidence 0.9."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, not {confidence}")
    tasks = len(differences)
    estimate = clustered_mean([difference] for difference in differences)
    mean, error = estimate.value, estimate.standard_error
    if mean is None or error is None:
        return Difference(tasks, mean, None, None, None, confidence)
    if error > ROUNDING:
        margin = _t_quantile(tasks - 1, confidence) * error
    else:
        # Tasks that all agree show no spread, which is no proof that there is none. `unseen` is the share of
        # all tasks that could differ and still have been missed. For a gain, this equals the sign test.
        unseen = 1 - ((1 - confidence) / 2) ** (1 / tasks)
        margin = unseen * (2 * abs(mean) if abs(mean) > ROUNDING else score_range)
    return Difference(tasks, mean, error, mean - margin, mean + margin, confidence)


def _t_quantile(degrees: int, confidence: float) -> float:
    # SciPy is slow to import, and a command that only reads results has no need of it.
    from scipy.special import stdtrit

    return float(stdtrit(degrees, (1 + confidence) / 2))
