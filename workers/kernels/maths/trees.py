"""Closure trees and base kernels. A tree is a candidate's output, so its form and its cost are both checked.

A kernel here is a function from a range of rows and a range of columns to that block of the Gram matrix. However
large the tree, only blocks are ever held beside the matrix itself.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dispatch import misspelling_of, only_describes, unknown_name
from workers.kernels.arrays import Array
from workers.kernels.records import KernelFailure

Kernel = Callable[[slice, slice], Array]
Node = dict[str, Any]

# The fields of each op, and of each kind of base kernel.
_OPS = {
    "base": (),
    "sum": ("children",),
    "product": ("children",),
    "scale": ("weight", "child"),
    "pullback": ("matrix", "child"),
}
_KINDS = {
    "linear": (),
    "rbf": ("lengthscale",),
    "matern32": ("lengthscale",),
    "matern52": ("lengthscale",),
    "rq": ("lengthscale", "alpha"),
    "periodic": ("lengthscale", "period"),
    "spectral_mixture": ("weights", "means", "scales"),
    "rff": ("lengthscale", "features", "seed", "omega", "bias"),
    "ard_rbf": ("lengthscales",),
    "ard_matern32": ("lengthscales",),
    "ard_matern52": ("lengthscales",),
}
_FIELDS_OF_ANY_KIND = {field for fields in _KINDS.values() for field in fields}
_LABELS = ("name", "label", "comment")
_MAX_DEPTH = 100


def leaf(kind: str, variance: float = 1.0, **fields: Any) -> Node:
    return {"op": "base", "kind": kind, "variance": variance, **fields}


def inner_product(features: Array) -> Kernel:
    return lambda rows, columns: features[rows] @ features[columns].T


def scaled(weight: float, kernel: Kernel) -> Kernel:
    return kernel if weight == 1 else lambda rows, columns: weight * kernel(rows, columns)


def combined(operation: np.ufunc, kernels: Iterable[Kernel]) -> Kernel:
    first, *others = kernels

    def block(rows: slice, columns: slice) -> Array:
        total = first(rows, columns)
        for kernel in others:
            operation(total, kernel(rows, columns), out=total)
        return total

    return block


class TreeBuilder:
    """Builds the kernels of one Gram matrix, within an allowance of memory and CPU time."""

    def __init__(self, array_bytes: int, cpu_seconds: int) -> None:
        self._array_bytes = self._bytes_left = array_bytes
        self._cpu_seconds = cpu_seconds
        self._deadline = time.thread_time() + cpu_seconds

    def reserve(self, numbers: int) -> None:
        """Call before making an array whose size the candidate has chosen."""
        self._bytes_left -= 8 * numbers
        if self._bytes_left < 0:
            raise KernelFailure(f"its features need more than the limit of {self._array_bytes:,} bytes")

    def check_time(self) -> None:
        if time.thread_time() > self._deadline:
            message = f"its Gram matrix was stopped at the CPU limit of {self._cpu_seconds} s"
            raise KernelFailure(message, out_of_time=True)

    def tree(self, node: Any, x: Array, depth: int = 0) -> Kernel:
        if not isinstance(node, dict) or "op" not in node:
            raise KernelFailure('each node of a tree must be an object with an "op"')
        if depth > _MAX_DEPTH:
            raise KernelFailure(f"the tree is deeper than the limit of {_MAX_DEPTH} levels")
        op = node["op"]
        if not isinstance(op, str) or op not in _OPS:
            raise KernelFailure(unknown_name("op", f"{op!s:.40}", _OPS))
        if op != "base":
            _refuse_unknown_fields(node, op, _OPS[op])
        match op:
            case "sum" | "product":
                children = node.get("children")
                if not isinstance(children, list) or len(children) < 2:
                    raise KernelFailure(f"a {op} needs a list of two or more children")
                parts = [self.tree(child, x, depth + 1) for child in children]
                return combined(np.add if op == "sum" else np.multiply, parts)
            case "scale":
                weight = _number(node, "weight", None, may_be_zero=True)
                return scaled(weight, self.tree(node.get("child"), x, depth + 1))
            case "pullback":
                matrix = _array(node, "matrix")
                if matrix.ndim != 2 or len(matrix) != x.shape[1]:
                    raise KernelFailure(
                        f"a pullback's matrix needs one row for each of the {x.shape[1]} inputs"
                    )
                self.reserve(len(x) * matrix.shape[1])
                return self.tree(node.get("child"), x @ matrix, depth + 1)
        return self.leaf(node, x)

    def leaf(self, node: Node, x: Array) -> Kernel:
        kernel = scaled(_number(node, "variance", 1, may_be_zero=True), self._base(node, x))

        def block(rows: slice, columns: slice) -> Array:
            self.check_time()
            return kernel(rows, columns)

        return block

    def _base(self, node: Node, x: Array) -> Kernel:
        self.check_time()
        kind = node.get("kind")
        if not isinstance(kind, str) or kind not in _KINDS:
            raise KernelFailure(unknown_name("kind", f"{kind!s:.40}", _KINDS))
        # Tuning may change a leaf's kind, so the fields of other kinds may stay.
        _refuse_unknown_fields(node, kind, ("kind", "variance", *_KINDS[kind]), _FIELDS_OF_ANY_KIND)
        if kind == "linear":
            return inner_product(x)
        lengthscale = _number(node, "lengthscale", 1)
        if kind == "periodic":
            return self._periodic(x, lengthscale, _number(node, "period", 1))
        if kind == "spectral_mixture":
            return self._spectral_mixture(node, x)
        if kind == "rff":
            return inner_product(self._fourier_features(node, x, lengthscale))
        if kind.startswith("ard_"):
            self.reserve(x.size)
            # With each input divided by its own lengthscale, it is the plain kernel at lengthscale 1.
            x = x / _lengthscales(node, x.shape[1])
            kind = kind.removeprefix("ard_")
            lengthscale = 1
        alpha = _number(node, "alpha", 1) if kind == "rq" else 1
        return lambda rows, columns: _radial(
            kind, _squared_distances(x, rows, columns) / lengthscale**2, alpha
        )

    def _periodic(self, x: Array, lengthscale: float, period: float) -> Kernel:
        # On a circle the squared chord is 4 sin² of half the angle, which spares a sine for each pair of points.
        self.reserve(2 * x.size)
        angles = 2 * math.pi / period * np.fmod(x, period)
        circle = np.hstack([np.cos(angles), np.sin(angles)])
        return lambda rows, columns: _radial(
            "rbf", _squared_distances(circle, rows, columns) / lengthscale**2
        )

    def _spectral_mixture(self, node: Node, x: Array) -> Kernel:
        weights = _array(node, "weights").reshape(-1)
        if (weights < 0).any() or weights.sum() <= 0:
            raise KernelFailure("a spectral mixture's weights must not be negative, nor all zero")
        means = _per_component(node, "means", len(weights), x.shape[1])
        scales = _per_component(node, "scales", len(weights), x.shape[1])
        if (scales < 0).any():
            raise KernelFailure("a spectral mixture's scales must not be negative")
        self.reserve(len(weights) * (x.size + 2 * len(x)))

        def component(weight: float, mean: Array, scale: Array) -> Kernel:
            phase = 2 * math.pi * (x @ mean)
            envelope = self.leaf({"kind": "rbf", "variance": weight}, 2 * math.pi * scale * x)
            return combined(
                np.multiply, [envelope, inner_product(np.column_stack([np.cos(phase), np.sin(phase)]))]
            )

        return combined(np.add, map(component, weights.tolist(), means, scales))

    def _fourier_features(self, node: Node, x: Array, lengthscale: float) -> Array:
        count = int(node.get("features", 64))
        seed = int(node.get("seed", 0))
        if count < 1:
            raise KernelFailure("rff needs one or more features")
        if node.get("omega") is None:
            self.reserve(count * (len(x) + x.shape[1]))
            rng = np.random.default_rng(seed)
            omega = rng.normal(size=(count, x.shape[1])) / lengthscale
            bias = rng.uniform(0, 2 * math.pi, count)
        else:
            omega, bias = _array(node, "omega"), _array(node, "bias").reshape(-1)
            if omega.shape != (len(bias), x.shape[1]):
                raise KernelFailure(f"rff needs one row of omega, of {x.shape[1]} numbers, for each bias")
            self.reserve(len(bias) * len(x))
        features: Array = x @ omega.T
        features += bias
        np.cos(features, out=features)
        features *= math.sqrt(2 / len(bias))
        return features


def _refuse_unknown_fields(
    node: Node, name: str, fields: Collection[str], tolerated: Collection[str] = ()
) -> None:
    """A misspelt field would otherwise be scored at its default."""
    absent = [field for field in fields if field not in node]
    for key in node:
        if key in ("op", *fields, *_LABELS) or only_describes(key):
            continue
        if key not in tolerated or misspelling_of(key, absent):
            raise KernelFailure(f"in {name}: {unknown_name('field', f'{key:.40}', fields)}")


def _squared_distances(x: Array, rows: slice, columns: slice) -> Array:
    """They are computed from differences, since expanding the square loses the digits of inputs such as years."""
    squared: Array = cdist(x[rows], x[columns], "sqeuclidean")
    return squared


def _radial(kind: str, squared: Array, alpha: float = 1) -> Array:
    if kind == "rbf":
        return np.exp(-0.5 * squared)
    if kind == "rq":
        return (1 + squared / (2 * alpha)) ** -alpha
    if kind == "matern32":
        z = np.sqrt(3 * squared)
        polynomial = 1 + z
    else:
        z = np.sqrt(5 * squared)
        polynomial = 1 + z + z * z / 3
    values: Array = polynomial * np.exp(-z)
    return values


def _number(node: Node, key: str, default: float | None, *, may_be_zero: bool = False) -> float:
    written: Any = node.get(key, default)
    try:
        value = float(written)
    except (TypeError, ValueError):
        value = math.nan
    is_allowed = value > 0 or (value == 0 and may_be_zero)
    if not (is_allowed and math.isfinite(value)):
        wanted = "zero or more" if may_be_zero else "above zero"
        raise KernelFailure(f'"{key}" must be a finite number, {wanted}, not {written!r:.40}')
    return value


def _array(node: Node, key: str) -> Array:
    try:
        values = np.asarray(node.get(key), np.float64)
    except (TypeError, ValueError):
        values = np.array(math.nan)
    if not np.isfinite(values).all():
        raise KernelFailure(f'"{key}" must be given, as finite numbers in rows of one length')
    return values


def _per_component(node: Node, key: str, components: int, dimension: int) -> Array:
    values = _array(node, key)
    if values.size not in (components, components * dimension):
        raise KernelFailure(f'"{key}" needs one number or {dimension} for each of the {components} weights')
    return np.broadcast_to(values.reshape(components, -1), (components, dimension))


def _lengthscales(node: Node, dimension: int) -> Array:
    ramp = node.get("lengthscales")
    if isinstance(ramp, dict):
        if ramp.get("mode") != "geometric_ramp":
            raise KernelFailure('the only mode of "lengthscales" is geometric_ramp')
        return np.geomspace(
            _number(ramp, "min", None), _number(ramp, "max", None), dimension, dtype=np.float64
        )
    values = _array(node, "lengthscales").reshape(-1)
    if len(values) not in (1, dimension) or (values <= 0).any():
        raise KernelFailure(f'"lengthscales" needs one number or {dimension}, all above zero')
    return values
