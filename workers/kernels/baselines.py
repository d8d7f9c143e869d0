"""The built-in `dispatch.baselines`. Their names, grids and seeds are Kernaut's, and so are their ids."""

import math
from collections.abc import Iterator
from itertools import groupby, product
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from workers.kernels.arrays import Array
from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.tasks import Task

_SEED = 20260821
_LENGTHSCALES = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0)
_VARIANCES = (0.1, 0.3, 1.0, 3.0)
_RADIAL = ("rbf", "matern32", "matern52")


def best_of_grid(task: Task) -> list[CandidateBundle]:
    """`standard`: of 156 fixed settings of eight families, the best of each family."""

    def score(candidate: CandidateBundle) -> float:
        try:
            return (task.parameter_evaluator or task.evaluator).evaluate(candidate, task.dataset).score
        except KernelFailure:
            return -math.inf

    families = groupby(grid(task.dataset.arrays()[0]), lambda candidate: candidate.name)
    return [max(settings, key=score) for _, settings in families]


def grid(x: Array) -> list[CandidateBundle]:
    return [CandidateBundle.from_tree(f"baseline_{tree['kind']}", tree) for tree in _grid_trees(x)]


def references(task: Task) -> list[CandidateBundle]:
    """`references`: 54 fixed kernels for inputs between 0 and 1."""
    return [
        CandidateBundle.from_tree(f"meta_{name}".replace(".", "_"), tree) for name, tree in _reference_trees()
    ]


def _leaf(kind: str, variance: float = 1.0, **fields: Any) -> dict[str, Any]:
    return {"op": "base", "kind": kind, "variance": variance, **fields}


def _mixture(rng: np.random.Generator) -> dict[str, Any]:
    return _leaf(
        "spectral_mixture", weights=rng.uniform(0.5, 2, 4).tolist(), means=rng.uniform(-2.5, 2.5, 4).tolist()
    )


def _grid_trees(x: Array) -> Iterator[dict[str, Any]]:
    yield from (_leaf("linear", variance) for variance in _VARIANCES)
    for kind in (*_RADIAL, "periodic", "rq"):
        for lengthscale, variance in product(_LENGTHSCALES, _VARIANCES):
            yield _leaf(kind, variance, lengthscale=lengthscale)
        if kind == "periodic":
            for period, lengthscale in product((0.25, 0.5, 1.0, 2.0), _LENGTHSCALES[:4]):
                yield _leaf(kind, lengthscale=lengthscale, period=period)
    for alpha, lengthscale in product((0.5, 2.0), _LENGTHSCALES[:3]):
        yield _leaf("rq", lengthscale=lengthscale, alpha=alpha)
    rng, typical = np.random.default_rng(_SEED), _median_distance(x)
    for _ in range(8):
        scales = np.exp(rng.normal(math.log(typical), 0.75, 4))
        yield _mixture(rng) | {"scales": scales.tolist()}
    for features in (16, 256):
        yield _leaf("rff", features=features, lengthscale=typical, seed=int(rng.integers(0, 1_000_000)))


def _median_distance(x: Array) -> float:
    distances = pdist(x)
    apart = distances[distances > 1e-12]
    return float(np.median(apart, overwrite_input=True)) if apart.size else 1.0


def _reference_trees() -> Iterator[tuple[str, dict[str, Any]]]:
    for kind, lengthscale in product(_RADIAL, _LENGTHSCALES[:4]):
        yield f"{kind}_ls{lengthscale}", _leaf(kind, lengthscale=lengthscale)
    yield "linear", _leaf("linear")
    for lengthscale, period in product(_LENGTHSCALES[1:4], (0.25, 0.5, 1.0, 2.0)):
        yield f"periodic_ls{lengthscale}_p{period}", _leaf("periodic", lengthscale=lengthscale, period=period)
    for lengthscale, alpha in product(_LENGTHSCALES[1:4], (0.5, 1.0, 4.0)):
        yield f"rq_ls{lengthscale}_a{alpha}", _leaf("rq", lengthscale=lengthscale, alpha=alpha)
    patterns = {
        "uniform0.25": 0.25,
        "uniform1": 1.0,
        "ramp_up": {"mode": "geometric_ramp", "min": 0.25, "max": 4.0},
        "ramp_down": {"mode": "geometric_ramp", "min": 4.0, "max": 0.25},
    }
    for kind, (label, lengthscales) in product(_RADIAL, patterns.items()):
        yield f"ard_{kind}_{label}", _leaf(f"ard_{kind}", lengthscales=lengthscales)
    rng = np.random.default_rng(_SEED)
    for start in range(8):
        yield f"sm_start{start:02}", _mixture(rng) | {"scales": (10 ** rng.uniform(-1.75, -0.25, 4)).tolist()}
