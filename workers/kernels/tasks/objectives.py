"""The standard test functions of global optimisation, in their minimisation forms. Each takes n by k points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import cos, e, exp, pi, sin, sqrt

from workers.kernels.arrays import Array

_HARTMANN_WEIGHTS = np.array([1, 1.2, 3, 3.2])
_HARTMANN_WIDTHS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


@dataclass(frozen=True)
class Objective:
    function: Callable[[Array], Any]
    box: list[tuple[float, float]]
    minimum: float = 0

    @property
    def name(self) -> str:
        return self.function.__name__

    def reward(self, unit: Array) -> Array:
        """Minus the function, at points of the unit cube."""
        low, high = np.array(self.box).T
        values: Array = -self.function(low + unit * (high - low))
        return values


def branin(x: Array) -> Any:
    a, b = x.T
    return (b - 5.1 / (4 * pi**2) * a**2 + 5 / pi * a - 6) ** 2 + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def ackley(x: Array) -> Any:
    return 20 + e - 20 * exp(-0.2 * sqrt((x**2).mean(1))) - exp(cos(2 * pi * x).mean(1))


def cosine(x: Array) -> Any:
    return (0.1 * cos(5 * pi * x) - x**2).sum(1)


def hartmann(x: Array) -> Any:
    return -exp(-(_HARTMANN_WIDTHS * (x[:, None] - _HARTMANN_CENTRES) ** 2).sum(2)) @ _HARTMANN_WEIGHTS


def levy(x: Array) -> Any:
    w = (x + 3) / 4
    most, last = w[:, :-1], w[:, -1]
    ripples = ((most - 1) ** 2 * (1 + 10 * sin(pi * most + 1) ** 2)).sum(1)
    return sin(pi * w[:, 0]) ** 2 + ripples + (last - 1) ** 2 * (1 + sin(2 * pi * last) ** 2)


def bukin(x: Array) -> Any:
    a, b = x.T
    return 100 * sqrt(abs(b - a**2 / 100)) + abs(a + 10) / 100


def dropwave(x: Array) -> Any:
    squared = (x**2).sum(1)
    return -(1 + cos(12 * sqrt(squared))) / (squared / 2 + 2)


def griewank(x: Array) -> Any:
    return 1 + (x**2).sum(1) / 4000 - cos(x / sqrt(1 + np.arange(x.shape[1]))).prod(1)


def holdertable(x: Array) -> Any:
    a, b = x.T
    return -abs(sin(a) * cos(b)) * exp(abs(1 - np.hypot(a, b) / pi))


def rosenbrock(x: Array) -> Any:
    before, after = x[:, :-1], x[:, 1:]
    return (100 * (after - before**2) ** 2 + (before - 1) ** 2).sum(1)


def rastrigin(x: Array) -> Any:
    return (10 + x**2 - 10 * cos(2 * pi * x)).sum(1)


TRAINING = (
    Objective(branin, [(-5, 10), (0, 15)], 0.39788735772973816),
    Objective(ackley, [(-32.768, 32.768)] * 2),
    Objective(cosine, [(-1, 1)] * 8, -8.8),
    Objective(hartmann, [(0, 1)] * 6, -3.322368011415515),
    Objective(levy, [(-10, 10)] * 6),
)
TEST = (
    Objective(bukin, [(-15, -5), (-3, 3)]),
    Objective(dropwave, [(-5.12, 5.12)] * 2, -1),
    Objective(griewank, [(-600, 600)] * 5),
    Objective(holdertable, [(-10, 10)] * 2, -19.20850256788675),
    Objective(rosenbrock, [(-5, 10)] * 6),
    Objective(rastrigin, [(-5.12, 5.12)] * 6),
)
