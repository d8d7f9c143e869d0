"""Finds out, from small Gram matrices, whether a parameter has any effect."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tuning.space import Parameters, ParameterSpec, coordinates, setting_at

# "scale" means that it only multiplies the whole matrix.
Effect = Literal["none", "scale", "shape"]

_POINTS = 12
_MOST_CHOICES = 20
_LEAST_CHANGE = 1e-10
# Another range is proposed only if the parameter has this many times the effect there.
_FAR_MORE = 100
# The factors by which a range is moved, nearest first. A range spans a factor of 100, so they leave no gaps.
_SHIFTS = [100.0**power for step in range(1, 8) for power in (step, -step)]


class Sensitivity:
    def __init__(self, candidate: CandidateBundle, executor: KernelExecutor, x: Array) -> None:
        self._candidate = candidate
        self._executor = executor
        # Neighbours show a short lengthscale at work, and distant points a long one.
        nearest = np.argsort(np.abs(x - x[0]).sum(axis=1), kind="stable")[:_POINTS]
        self._points = np.vstack([x[nearest], x[:: max(len(x) // _POINTS, 1)]])

    def effects(self, space: Mapping[str, ParameterSpec]) -> dict[str, Effect]:
        if not space:
            return {}
        initial = self._candidate.parameters
        # A parameter may be silenced by another, such as a weight of zero, so a second start moves them all.
        everything = coordinates(space, initial)
        moved = setting_at(initial, everything, [0.7] * len(everything))
        starts = []
        for start in (initial, moved):
            gram = self._gram(start)
            if gram is not None:
                starts.append((start, gram))
        return {path: self._effect(path, spec, starts) for path, spec in sorted(space.items())}

    def range_with_more_effect(self, path: str, spec: ParameterSpec) -> ParameterSpec | None:
        """The nearest range in which the parameter has far more effect, if there is one.

        For example, a lengthscale near 1 does nothing between Unix times.
        """
        if spec.scale != "log" or spec.type != "float":
            return None
        own = self._candidate.parameters
        before = self._gram(own)
        if before is None:
            return None

        def change_across(values: ParameterSpec) -> float:
            grams = [gram for gram in self._grams_across(path, values, own) if gram is not None]
            return max((_change_of_shape(before, gram) for gram in grams), default=0)

        wanted = max(_FAR_MORE * change_across(spec), _LEAST_CHANGE)
        if wanted > 1:
            return None
        changes = {factor: change_across(spec.shifted(factor)) for factor in _SHIFTS}
        most = max(changes.values())
        if most < wanted:
            return None
        return spec.shifted(next(factor for factor, change in changes.items() if change >= most / 10))

    def _effect(self, path: str, spec: ParameterSpec, starts: list[tuple[Parameters, Array]]) -> Effect:
        if not starts:
            # The candidate gave no matrix to compare with, so the parameter has to count as one that matters.
            return "shape"
        effect: Effect = "none"
        for start, before in starts:
            for after in self._grams_across(path, spec, start):
                if after is None or _change_of_shape(before, after) > _LEAST_CHANGE:
                    return "shape"
                if not math.isclose(_size(before), _size(after), rel_tol=_LEAST_CHANGE):
                    effect = "scale"
        return effect

    def _grams_across(self, path: str, spec: ParameterSpec, start: Parameters) -> Iterator[Array | None]:
        own = coordinates({path: spec}, start)
        for unit in [0.4, 0.0, 1.0, *map(spec.unit_of, spec.choices[:_MOST_CHOICES])]:
            yield self._gram(setting_at(start, own, [unit] * len(own)))
        # The values of a list may do together what no one of them does.
        if len(own) > 1:
            yield self._gram(setting_at(start, own, np.linspace(0.2, 0.8, len(own)).tolist()))

    def _gram(self, parameters: Parameters) -> Array | None:
        try:
            return self._executor.gram(self._candidate.with_parameters(parameters), self._points)
        except KernelFailure:
            return None


def _size(gram: Array) -> float:
    return float(np.abs(gram).max())


def _change_of_shape(before: Array, after: Array) -> float:
    return _size(after / (_size(after) or 1) - before / (_size(before) or 1))
