"""How often refinement promotes, rightly and wrongly, and how many trials racing saves.

A seeded simulation that calls the product's own `race` and `confirm`. A baseline that passes 50% of the time
meets 16 candidates on 200 pass/fail search tasks, one attempt each. The chance of a pass is logistic in the
candidate's level + the task's difficulty (normal, sd 2) + noise for that candidate and task (normal, sd 0.7).
The finalist, if there is one, is confirmed on 200 fresh tasks with the default number of repeats.

The candidates' true gaps to the baseline, in points: equal, all 0; worse, uniform in -6..0; mixed, normal with
mean -1 and sd 3; +5 and +10, one such winner among worse ones. Exhaustive evaluation sees the same trials as
the race, all 3,400 of them, and picks the highest mean.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from workers.meta_harness.refine.promotion import CONFIRM_REPEATS, confirm
from workers.stats.racing import Scores, race

CASES = ("equal", "worse", "mixed", "+5", "+10")
CANDIDATES, TASKS, STUDIES = 16, 200, 2000
_DIFFICULTY_SD, _NOISE_SD = 2.0, 0.7

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Rates:
    """Shares of the studies, and of exhaustive evaluation's trials."""

    trials_saved: float
    race_picks_best: float
    exhaustive_picks_best: float
    promotes_best: float
    # A candidate that is truly no better than the baseline.
    promotes_wrongly: float
    highest_mean_promotes_wrongly: float


def simulate(case: str, studies: int = STUDIES) -> Rates:
    random = np.random.default_rng([0, CASES.index(case)])
    return Rates(*np.mean([_study(_gaps(case, random), random) for _ in range(studies)], axis=0))


def _study(gaps: Floats, random: np.random.Generator) -> list[float]:
    levels = np.interp(0.5 + gaps / 100, _PASS_RATES, _LEVELS)
    scores = _trials(levels, 1, random)
    used = {"0": TASKS}

    def measure(names: Sequence[str], tasks: int) -> Scores:
        used.update({name: max(used.get(name, 0), tasks) for name in names})
        return {name: scores[int(name), :tasks] for name in names}

    finalist = int(race("0", [str(number) for number in range(1, len(gaps))], TASKS, measure).winner)
    is_promoted = (
        finalist != 0
        and confirm(*_trials(levels[[0, finalist]], CONFIRM_REPEATS, random)).verdict == "improved"
    )
    best, highest = int(gaps.argmax()), int(scores.mean(axis=1).argmax())
    return [
        1 - sum(used.values()) / scores.size,
        finalist == best,
        highest == best,
        is_promoted and finalist == best,
        is_promoted and gaps[finalist] <= 0,
        highest != 0 and gaps[highest] <= 0,
    ]


def _gaps(case: str, random: np.random.Generator) -> Floats:
    """The baseline's, and then each candidate's."""
    gaps = random.normal(-1, 3, CANDIDATES) if case == "mixed" else random.uniform(-6, 0, CANDIDATES)
    if case == "equal":
        gaps[:] = 0
    elif case.startswith("+"):
        gaps[random.integers(CANDIDATES)] = int(case)
    return np.concatenate([[0], gaps])


def _trials(levels: Floats, repeats: int, random: np.random.Generator) -> Floats:
    """Each candidate's mean score on each of a fresh set of tasks."""
    difficulty = random.normal(0, _DIFFICULTY_SD, TASKS)
    noise = random.normal(0, _NOISE_SD, (len(levels), TASKS))
    return random.binomial(repeats, expit(levels[:, None] + difficulty + noise)) / repeats


def _pass_rates(levels: Floats) -> Floats:
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    return expit(levels[:, None] + np.hypot(_DIFFICULTY_SD, _NOISE_SD) * points) @ weights / weights.sum()


_LEVELS = np.linspace(-2, 2, 401)
_PASS_RATES = _pass_rates(_LEVELS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="100 studies per case instead of 2,000")
    studies = 100 if parser.parse_args().quick else STUDIES
    results = [vars(simulate(case, studies)) for case in CASES]
    print(f"{f'{studies:,} studies per case':30}" + "".join(f"{case:>8}" for case in CASES))
    for name in results[0]:
        print(f"{name.replace('_', ' '):30}" + "".join(f"{rates[name]:8.1%}" for rates in results))


if __name__ == "__main__":
    main()
