"""How far a kernel is, as a function, from the known ones."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.maths.trees import leaf
from workers.kernels.records import CandidateBundle
from workers.kernels.sandbox.executor import KernelExecutor

# Each band's name, after the distance at which it ends.
_BANDS = ((0.03, "duplicate"), (0.08, "near_reference"), (0.15, "distinct"))


def fingerprint(candidate: CandidateBundle, executor: KernelExecutor) -> Array:
    """Its Gram matrices on three fixed probes, centred and of norm one. Raises KernelFailure."""
    rng = np.random.default_rng(31415)
    probes = [rng.uniform(size=(16, dimension)) for dimension in (2, 5, 8)]
    return np.array([_normalised(executor.gram(candidate, points)) for points in probes])


def nearest(own: Array, discoveries: Iterable[tuple[str, Array]] = ()) -> tuple[float, str]:
    """The distance to the nearest reference kernel or discovery, and its name."""
    return min(
        (float(np.linalg.norm(own - other, axis=(1, 2)).mean()), name)
        for name, other in (*_references(), *discoveries)
    )


def band(distance: float) -> str:
    return next((name for below, name in _BANDS if distance < below), "strongly_distinct")


def _normalised(gram: Array) -> Array:
    """Centred and scaled to norm one, so that neither an added constant nor an amplitude counts as new."""
    with np.errstate(all="ignore"):
        centred: Array = gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean()
        norm = np.linalg.norm(centred)
    return centred / norm if 1e-12 <= norm < np.inf else np.zeros_like(centred)


@cache
def _references() -> list[tuple[str, Array]]:
    trees = {
        f"{kind}({lengthscale:g})": leaf(kind, lengthscale=lengthscale)
        for kind in ("rbf", "matern32", "matern52")
        for lengthscale in (0.1, 0.25, 0.5, 1)
    }
    trees["matern32(0.25) + rbf(1)"] = {
        "op": "sum",
        "children": [leaf("matern32", lengthscale=0.25), leaf("rbf", lengthscale=1)],
    }
    product = {
        "op": "product",
        "children": [leaf("matern52", lengthscale=0.5), leaf("matern32", lengthscale=0.25)],
    }
    trees["matern52(0.5) * matern32(0.25) + matern52(1)"] = {
        "op": "sum",
        "children": [product, leaf("matern52", lengthscale=1)],
    }
    executor = KernelExecutor()
    return [
        (name, fingerprint(CandidateBundle.from_tree("reference", tree), executor))
        for name, tree in trees.items()
    ]
