"""The built-in `dispatch.baselines`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import minimize

from workers.kernels.arrays import Array
from workers.kernels.baselines.families import Family, centred_linear, families_for
from workers.kernels.data.datasets import Dataset, require_varying_target
from workers.kernels.evaluators.likelihood import GaussianProcessEvaluator
from workers.kernels.maths.trees import leaf
from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.tasks import Task

# This seed and these values are Kernaut's, so that the reference kernels get the same ids as there.
_SEED = 20260821
_LENGTHSCALES = (0.1, 0.25, 0.5, 1.0)
_RADIAL = ("rbf", "matern32", "matern52")

# A trial's time grows with the cube of its rows, and this many settle a few lengthscales.
_MOST_ROWS_IN_A_TRIAL = 600
_MOST_TRIALS = 400
# How far a value may move from its start, as a power of e.
_REACH = 9
_LEAST_GAIN = 1e-5
_DIGITS = 7

ScoreFunction = Callable[[CandidateBundle], float]


def standard(task: Task) -> list[CandidateBundle]:
    """`standard`: one kernel of each known family, with its lengthscales and periods fitted to the task."""
    x, y = task.dataset.arrays()
    policy = task.verification_policy
    # A kernel with a value for each input would fail if it were verified in other dimensions too.
    has_fixed_dimension = policy is None or policy.dimensions == (task.dataset.dimension,)
    families = families_for(x, y, per_input=has_fixed_dimension)
    linear = Family("linear", lambda _: leaf("linear"), [[]]).with_variance()
    evaluator = task.evaluator
    if not isinstance(evaluator, GaussianProcessEvaluator):

        def score(candidate: CandidateBundle) -> float:
            return task.trial_evaluator.evaluate(candidate, task.dataset).score

        return [_fit(family, score).best for family in [linear, *map(Family.with_variance, families)]]
    rows = _rows_for_trials(task.dataset, standardised=not evaluator.fixed_noises)
    fitted = [_fit_without_overfitting(family, evaluator, rows) for family in families]
    if has_fixed_dimension:
        return [centred_linear(x), *fitted]
    return [_fit_without_overfitting(linear, evaluator, rows), *fitted]


def _fit_without_overfitting(
    family: Family, likelihood: GaussianProcessEvaluator, rows: Dataset
) -> CandidateBundle:
    """More values always raise a likelihood, even on noise. They are kept only if they gain more than they cost."""

    def score(candidate: CandidateBundle) -> float:
        return likelihood.fit(candidate, rows).score

    full = _fit(family, score)
    if family.simpler is None:
        return full.best
    simple = _fit(family.simpler, score)
    # The cost is that of the Bayesian information criterion, or of Akaike's where shrinkage has done part of the job.
    cost_of_a_value = 1 if family.shrinkage else math.log(len(rows.y)) / 2
    cost = cost_of_a_value * (len(full.best_values) - len(simple.best_values))
    return full.best if full.best_score - cost > simple.best_score else simple.best


def _rows_for_trials(dataset: Dataset, *, standardised: bool) -> Dataset:
    require_varying_target(dataset)
    x, y = dataset.arrays()
    if standardised:
        # Rounded, so that a target gives exactly the same trials in any unit.
        y = ((y - y.mean()) / y.std()).round(6)
    # The extremes stay in, so that a target that is mostly one value does not become constant.
    sample = np.random.default_rng(_SEED).permutation(len(y))[:_MOST_ROWS_IN_A_TRIAL]
    rows = np.union1d(sample, [y.argmin(), y.argmax()])
    return Dataset(x=x[rows].tolist(), y=y[rows].tolist())


@dataclass
class _FamilyFit:
    """Scores settings of one family, and keeps the best."""

    family: Family
    score: ScoreFunction
    best_values: Array
    best_score: float = -math.inf

    def run(self, values: Array, penalty: float = 0) -> float:
        try:
            score = self.score(self._candidate(values)) - penalty
        except KernelFailure:
            return -math.inf
        if score > self.best_score:
            self.best_values = values
            self.best_score = score
        return score

    @property
    def best(self) -> CandidateBundle:
        return self._candidate(self.best_values)

    def _candidate(self, values: Array) -> CandidateBundle:
        rounded = [float(f"{value:.{_DIGITS}g}") for value in values]
        return CandidateBundle.from_tree(f"baseline_{self.family.name}", self.family.tree(rounded))


def _fit(family: Family, score: ScoreFunction) -> _FamilyFit:
    """Tries every start, and climbs from the best. If none can be scored, the first counts as the best."""
    starts = np.array(family.starts)
    trials = _FamilyFit(family, score, starts[0])
    for values in starts:
        trials.run(values)
    start = trials.best_values
    start_score = trials.best_score
    # Each gradient costs one trial for each value, so with very many values the budget allows no climb.
    if start_score == -math.inf or len(start) > _MOST_TRIALS // 4:
        return trials
    steps = np.array(family.steps or [1.0] * len(start))

    def loss(moves: Array) -> float:
        penalty = family.shrinkage * float(np.sum((moves - moves.mean()) ** 2))
        gain = trials.run(start * np.exp(steps * moves), penalty) - start_score
        # The optimiser needs a finite value to turn back from.
        return -gain if math.isfinite(gain) else abs(start_score) + 1

    minimize(
        loss,
        np.zeros(len(start)),
        method="L-BFGS-B",
        bounds=[(-_REACH, _REACH)] * len(start),
        options={"eps": 1e-3, "ftol": _LEAST_GAIN, "gtol": 1e-3, "maxfun": _MOST_TRIALS, "maxls": 8},
    )
    return trials


def references(task: Task) -> list[CandidateBundle]:
    """`references`: 54 fixed kernels for inputs between 0 and 1."""
    return [
        CandidateBundle.from_tree(f"meta_{name}".replace(".", "_"), tree) for name, tree in _reference_trees()
    ]


def _reference_trees() -> Iterator[tuple[str, dict[str, Any]]]:
    for kind, lengthscale in product(_RADIAL, _LENGTHSCALES):
        yield f"{kind}_ls{lengthscale}", leaf(kind, lengthscale=lengthscale)
    yield "linear", leaf("linear")
    for lengthscale, period in product(_LENGTHSCALES[1:], (0.25, 0.5, 1.0, 2.0)):
        yield f"periodic_ls{lengthscale}_p{period}", leaf("periodic", lengthscale=lengthscale, period=period)
    for lengthscale, alpha in product(_LENGTHSCALES[1:], (0.5, 1.0, 4.0)):
        yield f"rq_ls{lengthscale}_a{alpha}", leaf("rq", lengthscale=lengthscale, alpha=alpha)
    patterns = {
        "uniform0.25": 0.25,
        "uniform1": 1.0,
        "ramp_up": {"mode": "geometric_ramp", "min": 0.25, "max": 4.0},
        "ramp_down": {"mode": "geometric_ramp", "min": 4.0, "max": 0.25},
    }
    for kind, (label, lengthscales) in product(_RADIAL, patterns.items()):
        yield f"ard_{kind}_{label}", leaf(f"ard_{kind}", lengthscales=lengthscales)
    rng = np.random.default_rng(_SEED)
    for start in range(8):
        weights = rng.uniform(0.5, 2, 4).tolist()
        means = rng.uniform(-2.5, 2.5, 4).tolist()
        scales = (10 ** rng.uniform(-1.75, -0.25, 4)).tolist()
        yield f"sm_start{start:02}", leaf("spectral_mixture", weights=weights, means=means, scales=scales)
