"""The one test that decides a promotion: the finalist against the baseline, on tasks that neither was chosen on."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from workers.stats import paired_difference
from workers.stats.estimates import ROUNDING

Verdict = Literal["improved", "inconclusive", "no_gain"]

# Of all the confirmations on the same held-out tasks together. Most tasks are used once, so the first gets the most.
ERROR_RATE = 0.05
_FIRST_ERROR_RATE = 0.035
CONFIRM_REPEATS = 3
_POWER = 0.8
# The variance of one task's paired difference, for pass/fail scores near 50%: the part that is the task's
# own, and the part that repeats average away.
_TASK_VARIANCE, _TRIAL_VARIANCE = 0.02, 0.30


class HeldOutEvidence(BaseModel):
    verdict: Verdict
    baseline: float
    finalist: float
    difference: float
    # None when there are too few tasks to have one.
    interval: tuple[float, float] | None
    confidence: float
    tasks: int
    better: int
    worse: int
    # How many tasks had to get better, whatever the interval says.
    better_needed: int
    # Whether a gain would vanish if a crash counted for less, on a scale whose lowest score is not known.
    rests_on_crashes: bool = False


def confirm(
    baseline: Sequence[float],
    finalist: Sequence[float],
    *,
    min_gain: float = 0.0,
    earlier_uses: int = 0,
    largest: float | None = None,
) -> HeldOutEvidence:
    """Judge mean scores, paired by task or family. A pair with a NaN, which is a lost trial, is left out.

    `largest` is the largest difference that the scale allows, if that is known.
    """
    pairs = np.array([baseline, finalist], dtype=float)
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    differences = pairs[1] - pairs[0]
    gain = float(differences.mean())
    better = int((differences > ROUNDING).sum())
    worse = int((differences < -ROUNDING).sum())
    error_rate = _error_rate(earlier_uses)
    before, after = ({str(task): [score] for task, score in enumerate(arm)} for arm in pairs.tolist())
    interval = paired_difference(before, after, 1 - error_rate, largest=largest).interval
    verdict: Verdict = "inconclusive"
    if gain <= ROUNDING or (interval and interval[1] <= min_gain):
        verdict = "no_gain"
    elif interval and interval[0] > min_gain and better >= _fewest_wins(error_rate):
        verdict = "improved"
    return HeldOutEvidence(
        verdict=verdict,
        baseline=float(pairs[0].mean()),
        finalist=float(pairs[1].mean()),
        difference=gain,
        interval=interval,
        confidence=1 - error_rate,
        tasks=len(differences),
        better=better,
        worse=worse,
        better_needed=_fewest_wins(error_rate),
    )


def detectable_gain(
    tasks: int, repeats: int, *, min_gain: float = 0.0, earlier_uses: int = 0
) -> float | None:
    """The true gain that `confirm` finds four times in five. None if these tasks can confirm no gain at all."""
    error_rate = _error_rate(earlier_uses)
    if tasks < _fewest_wins(error_rate):
        return None
    # SciPy takes half a second to import, and the board's view needs only this module's types.
    from scipy.special import ndtri, stdtrit

    error = math.sqrt((_TASK_VARIANCE + _TRIAL_VARIANCE / repeats) / tasks)
    errors_needed = float(stdtrit(tasks - 1, 1 - error_rate / 2) + ndtri(_POWER))
    return max(min_gain + errors_needed * error, _fewest_wins(error_rate) / tasks)


def _error_rate(earlier_uses: int) -> float:
    """Each finalist that is tried on the same tasks is another chance of a lucky result, and spends some error."""
    if earlier_uses == 0:
        return _FIRST_ERROR_RATE
    # 1/2 + 1/6 + 1/12 + ... adds up to 1.
    return (ERROR_RATE - _FIRST_ERROR_RATE) / (earlier_uses * (earlier_uses + 1))


def _fewest_wins(error_rate: float) -> int:
    """Four wins among many ties pass a t test, but four heads in a row are not rare."""
    return math.ceil(math.log2(2 / error_rate))
