"""Tunes parameters: Kernaut's fixed Halton trials first, then trials that follow from the results so far."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.maths.regression import Regression, expected_improvement
from workers.kernels.records import CandidateBundle, EvaluationRecord, KernelFailure
from workers.kernels.results.verdicts import TrialReport, TuningReport
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tuning.sensitivity import Sensitivity
from workers.kernels.tuning.space import (
    MAX_PATHS,
    Coordinate,
    Parameters,
    ParameterSpec,
    coordinates,
    halton_point,
    ranges_around,
    setting_at,
)

Method = Literal["initial", "halton", "adaptive", "edge", "manual"]
ScoreFunction = Callable[[CandidateBundle], EvaluationRecord]

_PROBED_NUMBERS = 100
# As shares of a range's width.
_NEAR_EDGE = 0.1
_OUTWARD_STEP = 0.25
_MOST_OUTWARD_STEPS = 24
_MOST_WIDENINGS = 3
_LEAST_GAIN = 1e-3
_PROPOSALS = 300
_STEP_SIZES = (0.02, 0.06, 0.15, 0.4)
_LENGTHSCALES = (0.15, 0.3, 0.6, 1.2)


@dataclass(frozen=True)
class TuningTrial:
    method: Method
    parameters: Parameters
    # None if it failed.
    evaluation: EvaluationRecord | None
    error: str | None
    # The selection score, less a little for each path that is tuned.
    score: float

    def report(self) -> TrialReport:
        return {
            "method": self.method,
            "score": self.evaluation.score if self.evaluation else None,
            "trial_score": self.score if self.evaluation else None,
            "parameters": self.parameters,
            "error": self.error,
        }


@dataclass(frozen=True)
class Tuning:
    trials: list[TuningTrial]
    space: Mapping[str, ParameterSpec]
    # Changing these did not change the Gram matrix.
    unused: list[str]
    # These only multiply it, which a fitted amplitude undoes.
    only_scale: list[str]
    # Numbers that matter, but that the space leaves out.
    not_tuned: list[str]
    # "lower" or "upper", for each path whose best value is that end of its range.
    at_edge: dict[str, str]

    @property
    def best_first(self) -> list[TuningTrial]:
        return sorted((trial for trial in self.trials if trial.evaluation), key=lambda trial: -trial.score)

    def report(self) -> TuningReport:
        trials = [trial.report() for trial in self.trials]
        fixed = [trial.evaluation for trial in self.trials if trial.method in ("initial", "halton")]
        return {
            "initial_score": trials[0]["score"],
            "halton_score": max((evaluation.score for evaluation in fixed if evaluation), default=None),
            "unused_parameters": self.unused,
            "scale_parameters": self.only_scale,
            "not_tuned": self.not_tuned,
            "at_edge": self.at_edge,
            "space": {path: spec.model_dump(exclude_defaults=True) for path, spec in self.space.items()},
            "trials": trials,
        }


def run_trial(candidate: CandidateBundle, score: ScoreFunction, method: Method, paths: int) -> TuningTrial:
    try:
        evaluation = score(candidate)
    except KernelFailure as failure:
        return TuningTrial(method, candidate.parameters, None, str(failure), -math.inf)
    return TuningTrial(
        method, candidate.parameters, evaluation, None, evaluation.selection_score - 0.001 * math.log1p(paths)
    )


def tune(
    candidate: CandidateBundle,
    space: Mapping[str, ParameterSpec] | None,
    score: ScoreFunction,
    executor: KernelExecutor,
    x: Array,
    *,
    budget: int,
    adaptive: int,
    seed: int = 0,
    fits_amplitude: bool = False,
) -> Tuning:
    """`budget` trials that ignore results, then up to `adaptive` more. Without a space, each fraction is tuned.

    If `score` fits the amplitude, a parameter that only scales the kernel cannot change the score.
    """
    sensitivity = Sensitivity(candidate, executor, x)
    numbers = {
        path: spec
        for path, spec in islice(ranges_around(candidate.parameters).items(), _PROBED_NUMBERS)
        if not any(f"{path}.".startswith(f"{given}.") for given in space or ())
    }
    effects = sensitivity.effects(space or {}) | sensitivity.effects(numbers)
    elsewhere = {}
    for path, spec in numbers.items():
        if moved := sensitivity.range_with_more_effect(path, spec):
            elsewhere[path] = moved
            if effects[path] != "shape":
                numbers[path], effects[path] = moved, "shape"
    unused = [path for path, effect in effects.items() if effect == "none"]
    only_scale = [path for path, effect in effects.items() if effect == "scale" and fits_amplitude]
    active = [path for path in effects if path not in (*unused, *only_scale)]
    fractions = [path for path, spec in numbers.items() if spec.type == "float" and path in active]
    ranges = {path: numbers[path] for path in fractions[:MAX_PATHS]} if space is None else dict(space)

    search = _Search(candidate, score, ranges, active, np.random.default_rng(seed))
    if space is None:
        for path in sorted(ranges.keys() & elsewhere.keys()):
            search.move_range_if_better(path, elsewhere[path])
    search.try_halton_points(budget)
    search.try_adaptively(adaptive)
    if space is None:
        for _ in range(_MOST_WIDENINGS):
            if not search.widen():
                break
            search.try_adaptively(adaptive)
    at_edge = {coordinate.path: "upper" if edge else "lower" for coordinate, edge in search.best_edges()}
    not_tuned = [path for path in active if path not in ranges]
    return Tuning(search.trials, search.space, unused, only_scale, not_tuned, at_edge)


class _Search:
    def __init__(
        self,
        candidate: CandidateBundle,
        score: ScoreFunction,
        space: dict[str, ParameterSpec],
        active_paths: Sequence[str],
        rng: np.random.Generator,
    ) -> None:
        self.space = space
        self.trials: list[TuningTrial] = []
        self._candidate = candidate
        self._score = score
        self._active_paths = active_paths
        self._rng = rng
        self._try("initial", candidate.parameters)

    def move_range_if_better(self, path: str, spec: ParameterSpec) -> None:
        best = self._best
        (coordinate,) = coordinates({path: spec}, best.parameters)
        if max(self._move(best, coordinate, unit).score for unit in (0, 0.5, 1)) > best.score:
            self.space[path] = spec

    def try_halton_points(self, budget: int) -> None:
        start = self._candidate.parameters
        chosen = coordinates(self.space, start)
        for index in range(1, budget if chosen else 1):
            self._try("halton", setting_at(start, chosen, halton_point(index, chosen, self.space)))

    def try_adaptively(self, count: int) -> None:
        active = self._active_coordinates()
        for _ in range(count if active else 0):
            tried = np.array([[each.unit_in(trial.parameters) for each in active] for trial in self.trials])
            for point in _proposals(tried, np.array([trial.score for trial in self.trials]), self._rng):
                parameters = setting_at(self._candidate.parameters, active, point.tolist())
                # With whole numbers and choices, many points are one setting.
                if self._trial_of(parameters) is None:
                    self._try("adaptive", parameters)
                    break

    def best_edges(self) -> list[tuple[Coordinate, int]]:
        """The coordinates that score best at an end of their range, which is 0 or 1. Ends near the best are tried."""
        found = []
        for coordinate in self._active_coordinates():
            best = self._best
            unit = coordinate.unit_in(best.parameters)
            edge = round(unit)
            is_near = coordinate.spec.type != "categorical" and abs(unit - edge) <= _NEAR_EDGE
            if not (best.evaluation and is_near):
                continue
            if unit == edge or self._move(best, coordinate, edge).score > best.score:
                found.append((coordinate, edge))
        return found

    def widen(self) -> bool:
        """Follows each value that is best at an edge outwards, and moves its range there. False if there is none."""
        edges = self.best_edges()
        for coordinate, edge in edges:
            self._follow(coordinate, edge)
            self.space[coordinate.path] = coordinate.spec.around(coordinate.value_in(self._best.parameters))
        return bool(edges)

    def _follow(self, coordinate: Coordinate, edge: int) -> None:
        step, last_gain = _OUTWARD_STEP if edge else -_OUTWARD_STEP, 0.0
        for count in range(1, _MOST_OUTWARD_STEPS + 1):
            best = self._best
            gain = self._move(best, coordinate, edge + count * step).score - best.score
            # Gains that are small but growing are the foot of a hill.
            if gain <= 0 or gain < min(_LEAST_GAIN, last_gain):
                return
            last_gain = gain

    def _move(self, trial: TuningTrial, coordinate: Coordinate, unit: float) -> TuningTrial:
        parameters = setting_at(trial.parameters, [coordinate], [unit])
        return self._trial_of(parameters) or self._try("edge", parameters)

    def _try(self, method: Method, parameters: Parameters) -> TuningTrial:
        trial = run_trial(self._candidate.with_parameters(parameters), self._score, method, len(self.space))
        self.trials.append(trial)
        return trial

    def _trial_of(self, parameters: Parameters) -> TuningTrial | None:
        return next((trial for trial in self.trials if trial.parameters == parameters), None)

    def _active_coordinates(self) -> list[Coordinate]:
        everything = coordinates(self.space, self._candidate.parameters)
        return [each for each in everything if each.path in self._active_paths]

    @property
    def _best(self) -> TuningTrial:
        return max(self.trials, key=lambda trial: trial.score)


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
