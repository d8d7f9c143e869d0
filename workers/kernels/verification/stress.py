"""Inputs that the standard checks never draw: other scales and dimensions, near-equal points, and the data's own."""

from collections.abc import Iterator

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.records import CandidateBundle, Check, KernelFailure
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.verification.checks import PSD_TOLERANCE, defects, failed_check

_POINTS = 32
_SCALES = (1e-4, 1e-2, 1e2, 1e4)
_DIMENSIONS = (1, 3, 8, 32)


def stress(
    candidate: CandidateBundle, executor: KernelExecutor, dimension: int, data: Array | None
) -> list[Check]:
    checks = []
    for name, x in _cases(dimension, data):
        try:
            gram = executor.gram(candidate, x)
        except KernelFailure as failure:
            checks.append(failed_check(name, failure))
            if failure.out_of_time:
                break
            continue
        # The tolerance is relative here, because rounding grows with the entries, and these inputs can make them huge.
        size = max(float(np.abs(gram).max()), 1)
        eigenvalue, asymmetry, _ = defects(gram / size)
        checks.append(
            Check(
                name=name,
                passed=eigenvalue >= -PSD_TOLERANCE and asymmetry <= PSD_TOLERANCE,
                detail=f"least eigenvalue {eigenvalue * size:.3g}, largest asymmetry {asymmetry * size:.3g}",
            )
        )
    return checks


def _cases(dimension: int, data: Array | None) -> Iterator[tuple[str, Array]]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(_POINTS, dimension))
    for scale in _SCALES:
        yield f"scale {scale:g}", scale * x
    for other in _DIMENSIONS:
        yield f"dimension {other}", rng.normal(size=(_POINTS, other))
    yield "duplicates", np.repeat(x[: _POINTS // 2], 2, axis=0)
    yield "clusters", np.repeat(x[:4], _POINTS // 4, axis=0) + 1e-6 * x
    if data is not None:
        low, high = data.min(axis=0), data.max(axis=0)
        between = rng.uniform(size=(_POINTS, data.shape[1]))
        own = data[rng.permutation(len(data))[:_POINTS]]
        yield "data range", np.vstack([low, high, low * (1 - between) + high * between, own])
