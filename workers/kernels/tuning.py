"""Tunes parameters: Kernaut's fixed Halton trials first, then trials that follow from the results so far."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.executor import KernelExecutor
from workers.kernels.gp import Regression, expected_improvement
from workers.kernels.records import CandidateBundle, EvaluationRecord, KernelFailure
from workers.kernels.space import (
    MAX_PATHS,
    Coordinate,
    Parameters,
    ParameterSpec,
    coordinates,
    halton_point,
    ranges_around,
    setting_at,
)

Method = Literal["initial", "halton", "adaptive", "manual"]
Scorer = Callable[[CandidateBundle], EvaluationRecord]

_PROBED_NUMBERS = 100
_PROBE_POINTS = 12
_PROPOSALS = 300
_STEP_SIZES = (0.02, 0.06, 0.15, 0.4)
_LENGTHSCALES = (0.15, 0.3, 0.6, 1.2)


@dataclass(frozen=True)
class Trial:
    method: Method
    parameters: Parameters
    # None if it failed.
    evaluation: EvaluationRecord | None
    error: str | None
    # The selection score, less a little for each path that is tuned.
    score: float


@dataclass(frozen=True)
class Tuning:
    trials: list[Trial]
    space: Mapping[str, ParameterSpec]
    # Changing these did not change the Gram matrix.
    unused: list[str]
    # Numbers that matter, but that the space leaves out.
    not_tuned: list[str]

    @property
    def best_first(self) -> list[Trial]:
        return sorted((trial for trial in self.trials if trial.evaluation), key=lambda trial: -trial.score)


def run_trial(candidate: CandidateBundle, score: Scorer, method: Method, paths: int) -> Trial:
    try:
        evaluation = score(candidate)
    except KernelFailure as failure:
        return Trial(method, candidate.parameters, None, str(failure), -math.inf)
    return Trial(
        method, candidate.parameters, evaluation, None, evaluation.selection_score - 0.001 * math.log1p(paths)
    )


def tune(
    candidate: CandidateBundle,
    space: Mapping[str, ParameterSpec] | None,
    score: Scorer,
    executor: KernelExecutor,
    x: Array,
    *,
    budget: int,
    adaptive: int,
    seed: int = 0,
) -> Tuning:
    """`budget` trials that ignore results, then up to `adaptive` more. Without a space, each fraction is tuned."""
    numbers = {
        path: spec
        for path, spec in islice(ranges_around(candidate.parameters).items(), _PROBED_NUMBERS)
        if not any(f"{path}.".startswith(f"{given}.") for given in space or ())
    }
    unused = [*_unused(candidate, space or {}, executor, x), *_unused(candidate, numbers, executor, x)]
    if space is None:
        fractions = [path for path, spec in numbers.items() if spec.type == "float" and path not in unused]
        space = {path: numbers[path] for path in fractions[:MAX_PATHS]}
    chosen = coordinates(space, candidate.parameters)
    paths = len(space)

    def attempt(method: Method, parameters: Parameters) -> Trial:
        return run_trial(candidate.with_parameters(parameters), score, method, paths)

    points = [halton_point(index, chosen, space) for index in range(1, budget if chosen else 1)]
    trials = [attempt("initial", candidate.parameters)]
    trials += [attempt("halton", setting_at(candidate.parameters, chosen, point)) for point in points]

    used = [each for each in chosen if each.path not in unused]
    tried = np.array([[each.initial for each in chosen], *points])[:, [each in used for each in chosen]]
    rng = np.random.default_rng(seed)
    for _ in range(adaptive if used else 0):
        for point in _proposals(tried, np.array([trial.score for trial in trials]), rng):
            parameters = setting_at(candidate.parameters, used, point.tolist())
            # With whole numbers and choices, many points are one setting.
            if all(parameters != trial.parameters for trial in trials):
                trials.append(attempt("adaptive", parameters))
                tried = np.vstack([tried, point])
                break
    return Tuning(trials, space, unused, [path for path in numbers if path not in (*space, *unused)])


def _unused(
    candidate: CandidateBundle, space: Mapping[str, ParameterSpec], executor: KernelExecutor, x: Array
) -> list[str]:
    # Neighbours show a short lengthscale at work, and distant points a long one.
    probe = np.vstack([x[:_PROBE_POINTS], x[:: max(len(x) // _PROBE_POINTS, 1)]])
    everything = coordinates(space, candidate.parameters)

    def gram(parameters: Parameters) -> Array | None:
        try:
            return executor.gram(candidate.with_parameters(parameters), probe)
        except KernelFailure:
            return None

    def matters(own: Sequence[Coordinate], start: Parameters, before: Array) -> bool:
        units = [0.4, 0.0, 1.0, *(own[0].spec.unit_of(choice) for choice in own[0].spec.choices[:20])]
        changed = (gram(setting_at(start, own, [unit] * len(own))) for unit in units)
        return any(after is None or not np.array_equal(after, before) for after in changed)

    # A parameter may be silenced by another, such as a weight of zero, so the others are moved too.
    starts = [candidate.parameters, setting_at(candidate.parameters, everything, [0.7] * len(everything))]
    working = [(start, before) for start in starts if space and (before := gram(start)) is not None]
    return [
        path
        for path in sorted(space)
        if working
        and (own := [each for each in everything if each.path == path])
        and not any(matters(own, *each) for each in working)
    ]


def _proposals(tried: Array, scores: Array, rng: np.random.Generator) -> Array:
    """Points near the best and anywhere, by expected improvement under a Gaussian process of the scores."""
    dimension = tried.shape[1]
    steps = rng.choice(_STEP_SIZES, (_PROPOSALS, 1)) * rng.normal(size=(_PROPOSALS, dimension))
    pool = np.vstack(
        [rng.uniform(size=(_PROPOSALS // 6, dimension)), (tried[scores.argmax()] + steps).clip(0, 1)]
    )
    if not (worked := np.isfinite(scores)).any() or not (gaps := scores.max() - scores)[worked].any():
        return pool
    # Poor settings score worse by orders of magnitude, and would otherwise be all that the model sees.
    gaps[~worked] = gaps[worked].max()
    merit = -np.log(gaps + np.quantile(gaps[gaps > 0], 0.25))
    merit = (merit - merit.mean()) / merit.std()

    def regression(lengthscale: float, points: Array) -> Regression:
        leaf = {"op": "base", "kind": "matern52", "lengthscale": lengthscale * math.sqrt(dimension)}
        return Regression(KernelExecutor().gram(CandidateBundle.from_tree("surrogate", leaf), points), merit)

    fits = {
        each: regression(each, tried).best_on_grid((1, 3, 10), (1e-4, 1e-2, 1e-1)) for each in _LENGTHSCALES
    }
    lengthscale, fit = min(fits.items(), key=lambda each: each[1].nll)
    mean, variance = regression(lengthscale, np.vstack([tried, pool])).predict(fit.amplitude, fit.noise)
    promise = expected_improvement(mean, np.maximum(variance - fit.noise, 1e-12), merit.max())
    return pool[np.argsort(-promise)]
