"""Tunes parameters: Kernaut's fixed Halton trials first, then trials that follow from the results so far."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.records import CandidateBundle, EvaluationRecord, KernelFailure
from workers.kernels.results.verdicts import TrialReport, TuningReport
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tuning.proposals import proposals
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


def run_trial(
    candidate: CandidateBundle, score: ScoreFunction, method: Method, tuned_paths: int
) -> TuningTrial:
    try:
        evaluation = score(candidate)
    except KernelFailure as failure:
        return TuningTrial(method, candidate.parameters, None, str(failure), -math.inf)
    complexity_penalty = 0.001 * math.log1p(tuned_paths)
    return TuningTrial(
        method, candidate.parameters, evaluation, None, evaluation.selection_score - complexity_penalty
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
    """`budget` trials that ignore results, then up to `adaptive` more.

    Without a space, each float is tuned in a range around its value, and that range may move.

    If `score` fits the amplitude, a parameter that only scales the kernel cannot change the score.
    """
    sensitivity = Sensitivity(candidate, executor, x)
    default_ranges = _ranges_outside(space or {}, candidate.parameters)
    effects = sensitivity.effects(space or {}) | sensitivity.effects(default_ranges)
    distant_ranges = {}
    for path, spec in default_ranges.items():
        if distant := sensitivity.range_with_more_effect(path, spec):
            distant_ranges[path] = distant
            # A parameter that seemed to do nothing has only started in the wrong range.
            if effects[path] != "shape":
                default_ranges[path] = distant
                effects[path] = "shape"
    unused = [path for path, effect in effects.items() if effect == "none"]
    only_scale = [path for path, effect in effects.items() if effect == "scale" and fits_amplitude]
    active = [path for path in effects if path not in (*unused, *only_scale)]
    if space is None:
        floats = [path for path, spec in default_ranges.items() if spec.type == "float" and path in active]
        ranges = {path: default_ranges[path] for path in floats[:MAX_PATHS]}
    else:
        ranges = dict(space)

    search = _ParameterSearch(candidate, score, ranges, active, np.random.default_rng(seed))
    if space is None:
        for path in sorted(ranges.keys() & distant_ranges.keys()):
            search.move_range_if_better(path, distant_ranges[path])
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


def _ranges_outside(space: Mapping[str, ParameterSpec], parameters: Parameters) -> dict[str, ParameterSpec]:
    """A range for each number that the space does not cover."""
    ranges = {}
    for path, spec in islice(ranges_around(parameters).items(), _PROBED_NUMBERS):
        is_covered = any(f"{path}.".startswith(f"{given}.") for given in space)
        if not is_covered:
            ranges[path] = spec
    return ranges


class _ParameterSearch:
    """The trials so far, and the ways to add to them. A `unit` is a position in a range, from 0 to 1."""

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
        if max(self._try_moving(best, coordinate, unit).score for unit in (0, 0.5, 1)) > best.score:
            self.space[path] = spec

    def try_halton_points(self, budget: int) -> None:
        start = self._candidate.parameters
        chosen = coordinates(self.space, start)
        if not chosen:
            return
        # The initial trial was the first of the budget.
        for index in range(1, budget):
            self._try("halton", setting_at(start, chosen, halton_point(index, chosen, self.space)))

    def try_adaptively(self, count: int) -> None:
        active = self._active_coordinates()
        if not active:
            return
        for _ in range(count):
            tried = np.array([[each.unit_in(trial.parameters) for each in active] for trial in self.trials])
            scores = np.array([trial.score for trial in self.trials])
            for point in proposals(tried, scores, self._rng):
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
            if unit == edge or self._try_moving(best, coordinate, edge).score > best.score:
                found.append((coordinate, edge))
        return found

    def widen(self) -> bool:
        """Follows each value that is best at an edge outwards, and moves its range there. False if there is none."""
        edges = self.best_edges()
        for coordinate, edge in edges:
            self._step_outwards(coordinate, edge)
            self.space[coordinate.path] = coordinate.spec.around(coordinate.value_in(self._best.parameters))
        return bool(edges)

    def _step_outwards(self, coordinate: Coordinate, edge: int) -> None:
        step = _OUTWARD_STEP if edge else -_OUTWARD_STEP
        last_gain = 0.0
        for count in range(1, _MOST_OUTWARD_STEPS + 1):
            best = self._best
            gain = self._try_moving(best, coordinate, edge + count * step).score - best.score
            # A small gain ends the walk only if it is also shrinking, as a growing one may lead to a peak.
            if gain <= 0 or gain < min(_LEAST_GAIN, last_gain):
                return
            last_gain = gain

    def _try_moving(self, trial: TuningTrial, coordinate: Coordinate, unit: float) -> TuningTrial:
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
