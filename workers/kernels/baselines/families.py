"""The families of the standard baselines, with starting values that follow from the data's own range."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from workers.kernels.arrays import Array
from workers.kernels.maths.trees import Node, leaf
from workers.kernels.records import CandidateBundle

Values = Sequence[float]

_MOST_POINTS_FOR_DISTANCES = 1000
_RFF = {"features": 256, "seed": 0}
_PERIODS_TRIED = 3
_TREND_DEGREE = 3
# A trend's lengthscale over the data's span. That is about its ratio in the textbook's kernel for Mauna Loa.
_TREND_SPANS = 1.5
# Pulls the lengthscales of standardised inputs towards each other. With few rows, some would otherwise fit noise.
_ARD_SHRINKAGE = 0.25
_CENTRED_LINEAR = """\
import numpy as np

def feature_point(x, parameters):
    return (x - np.array(parameters["centres"])) * np.array(parameters["weights"])
"""


@dataclass(frozen=True)
class Family:
    name: str
    # Makes the kernel from positive values.
    tree: Callable[[Values], Node]
    starts: Sequence[Values]
    # How large a step suits each value, on a logarithmic scale. By default, 1.
    steps: Values = ()
    # The weight of a penalty that pulls the values towards each other.
    shrinkage: float = 0
    # A special case with fewer values.
    simpler: "Family | None" = None

    def with_variance(self) -> "Family":
        """For an evaluator that does not fit the amplitude itself."""

        def tree(values: Values) -> Node:
            return {"op": "scale", "weight": values[-1], "child": self.tree(values[:-1])}

        starts = [[*start, 1.0] for start in self.starts]
        steps = [*self.steps, 1.0] if self.steps else ()
        return replace(self, tree=tree, starts=starts, steps=steps, shrinkage=0)


def families_for(x: Array, y: Array, *, per_input: bool) -> list[Family]:
    """`per_input` allows kernels that work only in the data's own dimension."""
    lengthscales = _lengthscales(x)
    periods = _strongest_periods(x[:, 0], y) if x.shape[1] == 1 else []
    span = lengthscales[-1] / 2
    families = [
        *(_radial(kind, lengthscales) for kind in ("rbf", "matern32", "matern52")),
        Family(
            "rq",
            lambda values: leaf("rq", lengthscale=values[0], alpha=values[1]),
            [[lengthscale, 1.0] for lengthscale in lengthscales],
        ),
        _periodic(periods or [span / 2, 2 * span], span),
        _spectral_mixture(periods or [span / 2, span / 4], lengthscales),
        _radial("rff", lengthscales, **_RFF),
    ]
    if periods:
        families.append(_seasonal(periods, lengthscales))
    if per_input and x.shape[1] > 1:
        families += [_ard(kind, x) for kind in ("ard_rbf", "ard_matern52")]
    return families


def centred_linear(x: Array) -> CandidateBundle:
    """The tree's `linear` passes through the origin, which is far from inputs such as years."""
    centres = x.mean(axis=0)
    weights = 1 / _spreads(x)
    # Verification draws inputs near zero and has an absolute tolerance, so the features must be small there.
    weights /= max(1, float((weights * (1 + np.abs(centres))).max()))
    return CandidateBundle(
        name="baseline_linear",
        contract="feature_map",
        source=_CENTRED_LINEAR,
        parameters={"centres": centres.tolist(), "weights": weights.tolist()},
        origin="baseline",
    )


def _radial(kind: str, lengthscales: Values, **fields: Any) -> Family:
    return Family(
        kind, lambda values: leaf(kind, lengthscale=values[0], **fields), [[each] for each in lengthscales]
    )


def _ard(kind: str, x: Array) -> Family:
    spreads = _spreads(x)
    common = [[lengthscale] for lengthscale in _lengthscales(x / spreads)]

    def tree(values: Values) -> Node:
        return leaf(kind, lengthscales=(values * spreads).tolist())

    starts = [[lengthscale] * len(spreads) for (lengthscale,) in common]
    return Family(kind, tree, starts, shrinkage=_ARD_SHRINKAGE, simpler=Family(kind, tree, common))


def _periodic(periods: Values, span: float) -> Family:
    return Family(
        "periodic",
        lambda values: leaf("periodic", period=values[0], lengthscale=values[1]),
        list(product(periods, (0.3, 1.0, 3.0))),
        steps=[_period_step(periods[0], span), 1],
    )


def _spectral_mixture(periods: Values, lengthscales: Values) -> Family:
    """A smooth part, and two waves."""

    def tree(values: Values) -> Node:
        first_period, second_period, first_weight, second_weight, *decays = values
        return leaf(
            "spectral_mixture",
            weights=[1.0, first_weight, second_weight],
            means=[0.0, 1 / first_period, 1 / second_period],
            scales=[1 / (2 * math.pi * decay) for decay in decays],
        )

    def without_waves(values: Values) -> Node:
        return leaf("spectral_mixture", weights=[1.0], means=[0.0], scales=[1 / (2 * math.pi * values[0])])

    first = periods[0]
    second = periods[1] if len(periods) > 1 else first / 2
    span = lengthscales[-1] / 2
    starts = [
        [first, second, weight, weight / 10, lengthscale, span, span]
        for weight, lengthscale in product((0.01, 1.0), lengthscales[::-2])
    ]
    steps = [_period_step(first, span), _period_step(second, span), *[1.0] * 5]
    simpler = Family("spectral_mixture", without_waves, [[each] for each in lengthscales])
    return Family("spectral_mixture", tree, starts, steps, simpler=simpler)


def _seasonal(periods: Values, lengthscales: Values) -> Family:
    """A trend, irregularities on many scales, and a season whose shape may drift."""
    span = lengthscales[-1] / 2
    # Not fitted: a trend that may bend within the data follows its last few points, and forecasts badly.
    trend = float(f"{_TREND_SPANS * span:.3g}")

    def without_season(values: Values) -> Node:
        irregular, irregular_weight, alpha = values
        parts = [
            leaf("rbf", lengthscale=trend),
            leaf("rq", irregular_weight, lengthscale=irregular, alpha=alpha),
        ]
        return {"op": "sum", "children": parts}

    def tree(values: Values) -> Node:
        period, shape, drift, weight, *others = values
        season = [leaf("periodic", weight, period=period, lengthscale=shape), leaf("rbf", lengthscale=drift)]
        return {
            "op": "sum",
            "children": [*without_season(others)["children"], {"op": "product", "children": season}],
        }

    starts = [
        [period, 1.0, span, weight, period, weight / 10, 0.3]
        for period, weight in product([*periods, 2 * periods[0]], (1e-4, 1e-2, 1.0))
    ]
    simple_starts = [[each, weight, 0.3] for each, weight in product(lengthscales[::2], (1e-3, 1.0))]
    steps = [_period_step(periods[0], span), *[1.0] * 6]
    return Family("seasonal", tree, starts, steps, simpler=Family("seasonal", without_season, simple_starts))


def _period_step(period: float, span: float) -> float:
    """A step shifts the last cycle by a small part of a period, as the likelihood's peak is that narrow."""
    return min(0.1 * period / span, 0.1)


def _spreads(x: Array) -> Array:
    return np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)


def _lengthscales(x: Array) -> list[float]:
    """From about the distance between neighbours to twice the greatest distance, in steps of a factor near 2."""
    distances = pdist(x[:: math.ceil(len(x) / _MOST_POINTS_FOR_DISTANCES)])
    apart = distances[distances > 0]
    if not apart.size:
        return [1.0]
    shortest = float(np.quantile(apart, 1 / len(x)))
    longest = 2 * float(apart.max())
    count = min(math.ceil(math.log2(longest / shortest)) + 1, 16)
    return [float(each) for each in np.geomspace(shortest, longest, count)]


def _strongest_periods(times: Array, y: Array) -> list[float]:
    """The peaks of the spectrum, after a trend is taken out. Each repeats at least twice in the data."""
    distinct, group = np.unique(times, return_inverse=True)
    if len(distinct) < 8:
        return []
    span = float(distinct[-1] - distinct[0])
    positions = (distinct - distinct[0]) / span
    means = np.bincount(group, y) / np.bincount(group)
    cycles, power = _spectrum(positions, means)
    found: list[float] = []
    for _ in range(_PERIODS_TRIED):
        eligible_power = np.where(cycles >= 2, power, 0)
        if not eligible_power.any():
            break
        peak = float(cycles[eligible_power.argmax()])
        found.append(span / _best_fitting_cycles(positions, means, peak))
        # The flanks of this peak must not count as the next one.
        power[np.abs(cycles - peak) < 3] = 0
    return found


def _spectrum(positions: Array, y: Array) -> tuple[Array, Array]:
    """Frequencies, as cycles over the whole series, and the power at each. The positions go from 0 to 1."""
    count = round(min(1 / np.median(np.diff(positions)), 1 << 15)) + 1
    grid = np.linspace(0, 1, count)
    evenly_spaced = np.interp(grid, positions, y)
    trend = np.polynomial.Polynomial.fit(grid, evenly_spaced, _TREND_DEGREE)
    residuals = evenly_spaced - trend(grid)
    # Padding with zeros places each peak between the frequencies that the data alone would resolve.
    padded = 16 * count
    cycles = np.fft.rfftfreq(padded, grid[1])
    # The power is weighted by frequency, or the slow drift that most series have would hide their seasons.
    power = np.abs(np.fft.rfft(residuals, padded)) ** 2 * cycles
    return cycles, power


def _best_fitting_cycles(positions: Array, y: Array, near: float) -> float:
    """With few cycles, the trend and the mirror frequency pull a spectrum's peak aside, but not this fit."""

    def squared_error(cycles: float) -> float:
        phase = 2 * np.pi * cycles * positions
        basis = np.column_stack([np.vander(positions, _TREND_DEGREE + 1), np.sin(phase), np.cos(phase)])
        fitted = basis @ np.linalg.lstsq(basis, y)[0]
        return float(np.sum((y - fitted) ** 2))

    return float(min(near + np.linspace(-0.5, 0.5, 51), key=squared_error))
