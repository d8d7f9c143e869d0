"""The eight construction contracts: how a candidate's part becomes a Gram matrix. No candidate's code runs here."""

import math

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.maths.trees import Kernel, TreeBuilder, combined, inner_product, scaled
from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.sandbox.warm import Reply

_DEFAULT_BASE = {"kind": "matern52", "lengthscale": 0.5}
# Small enough for a block and its temporaries to stay in the processor's cache.
_BLOCK_NUMBERS = 1 << 15
_LEAST_BLOCK_ROWS = 16


def assemble(candidate: CandidateBundle, part: Reply, x: Array, builder: TreeBuilder) -> Array:
    if not all(np.isfinite(array).all() for array in part.arrays):
        raise KernelFailure("it returned a value that is not finite (NaN or infinity)")
    if candidate.contract == "unverified":
        shapes = [array.shape for array in part.arrays]
        if shapes != [(len(x), len(x))]:
            raise KernelFailure(f"it must return a {len(x)} by {len(x)} matrix, not {shapes!s:.60}")
        return part.arrays[0]
    try:
        with np.errstate(all="ignore"):
            return _fill(_kernel(candidate, part, x, builder), len(x), builder)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise KernelFailure(f"its result cannot be used: {error!s:.200}") from None


def _kernel(candidate: CandidateBundle, part: Reply, x: Array, builder: TreeBuilder) -> Kernel:
    def base(key: str, points: Array) -> Kernel:
        node = candidate.parameters.get(key, _DEFAULT_BASE)
        if not isinstance(node, dict):
            raise KernelFailure(f'the parameter "{key}" must be an object such as {_DEFAULT_BASE}')
        return builder.leaf(node, points)

    def with_residual(key: str, residual: Kernel) -> Kernel:
        weight = float(candidate.parameters.get("residual_weight", 1))
        if not math.isfinite(weight):
            raise KernelFailure('the parameter "residual_weight" must be finite')
        return combined(np.add, [base(key, x), scaled(weight**2, residual)])

    if candidate.contract == "closure":
        return builder.tree(part.tree, x)
    if candidate.contract == "spectral":
        return inner_product(_spectral_features(part.arrays, x, builder))
    if not part.arrays or any(array.ndim != 2 or len(array) != len(x) for array in part.arrays):
        raise KernelFailure("it must give one vector for each point")
    features = part.arrays[0]
    match candidate.contract:
        case "feature_map":
            return inner_product(features)
        case "residual_feature_map":
            return with_residual("base_kernel", inner_product(features))
        case "additive_feature_map":
            return scaled(1 / x.shape[1], combined(np.add, map(inner_product, part.arrays)))
        case "input_transform":
            return base("base_kernel", features)
    # Only residual_input_transform is left.
    return with_residual("residual_base_kernel", base("base_kernel", features))


def _spectral_features(arrays: list[Array], x: Array, builder: TreeBuilder) -> Array:
    frequencies, weights = arrays
    if weights.ndim != 1 or frequencies.shape != (len(weights), x.shape[1]):
        raise KernelFailure(
            f"it must return m by {x.shape[1]} frequencies and m weights, not {frequencies.shape} and {weights.shape}"
        )
    builder.reserve(2 * len(x) * len(weights))
    phase = x @ frequencies.T
    features = np.empty((len(x), 2, len(weights)))
    np.cos(phase, out=features[:, 0])
    np.sin(phase, out=features[:, 1])
    features *= weights / math.sqrt(max(len(weights), 1))
    return features.reshape(len(x), -1)


def _fill(kernel: Kernel, size: int, builder: TreeBuilder) -> Array:
    """Computes the lower triangle, and mirrors it."""
    gram = np.empty((size, size))
    step = max(_BLOCK_NUMBERS // size, _LEAST_BLOCK_ROWS)
    for start in range(0, size, step):
        builder.check_time()
        rows = slice(start, start + step)
        columns = slice(0, start + step)
        block = kernel(rows, columns)
        if not np.isfinite(block).all():
            raise KernelFailure("its Gram matrix has a value that is not finite (NaN or infinity)")
        gram[rows, columns] = block
        gram[:start, rows] = block[:, :start].T
        # The square on the diagonal was computed in full, and rounding may have left it not quite symmetric.
        square = block[:, start:]
        gram[rows, rows] = square / 2 + square.T / 2
    return gram
