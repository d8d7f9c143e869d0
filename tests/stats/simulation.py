"""How often the 95% interval holds the true difference: python -m tests.stats.simulation

Each study draws fresh tasks. An agent's chance on a task is logistic in its level, the task's difficulty (normal,
sd 2) and noise that belongs to that agent on that task, which makes a task's repeats alike. A run passes with that
chance or, for graded scores, gets a Beta-distributed score around it. The truth comes from quadrature.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from workers.stats import paired_difference

DIFFICULTY_SD = 2.0


@dataclass(frozen=True)
class Case:
    name: str
    tasks: int
    repeats: int
    levels: tuple[float, float] = (0, 0.5)
    noise_sd: float = 0.7
    graded: bool = False
    unscored_share: float = 0


CASES = [
    Case("equal agents", 200, 1, levels=(0, 0)),
    Case("a gain", 200, 3),
    Case("repeats that are much alike", 100, 5, noise_sd=1.5),
    Case("few tasks", 20, 3),
    Case("few tasks, one trial each", 30, 1),
    Case("near the ceiling", 100, 1, levels=(4, 4.5)),
    Case("graded scores", 30, 2, graded=True),
    Case("a tenth of trials unscored", 100, 3, unscored_share=0.1),
]


def true_mean(case, level):
    points, weights = np.polynomial.hermite_e.hermegauss(100)
    spread = np.hypot(DIFFICULTY_SD, case.noise_sd)
    return np.average(expit(level + spread * points), weights=weights)


def true_difference(case):
    before, after = (true_mean(case, level) for level in case.levels)
    return after - before


def coverage(case, studies=4000, seed=0):
    random, truth, covered = np.random.default_rng(seed), true_difference(case), 0
    for _ in range(studies):
        difficulty = random.normal(0, DIFFICULTY_SD, (case.tasks, 1))
        before, after = (draw_scores(case, level + difficulty, random) for level in case.levels)
        found = paired_difference(before, after, largest=1)
        covered += found.low <= truth <= found.high
    return covered / studies


def draw_scores(case, ease, random):
    chance = expit(ease + random.normal(0, case.noise_sd, ease.shape)).repeat(case.repeats, axis=1)
    scores = (
        random.beta(4 * chance, 4 * (1 - chance)) if case.graded else random.random(chance.shape) < chance
    )
    rows = scores.astype(float).tolist()
    if case.unscored_share:
        kept = random.binomial(case.repeats, 1 - case.unscored_share, case.tasks).tolist()
        rows = [row[:count] for row, count in zip(rows, kept, strict=True)]
    return dict(enumerate(rows))


if __name__ == "__main__":
    print("| Case | Tasks x repeats | True difference | Covered |\n|---|---|---|---|")
    for case in CASES:
        print(
            f"| {case.name} | {case.tasks} x {case.repeats} | {true_difference(case):+.3f} | {coverage(case):.1%} |"
        )
