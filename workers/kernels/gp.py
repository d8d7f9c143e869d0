"""Exact Gaussian-process regression with covariance C = amplitude * K + noise * I."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import minimize_scalar
from scipy.special import ndtr

from workers.kernels.arrays import Array
from workers.kernels.records import KernelFailure

_LOG_TWO_PI = math.log(2 * math.pi)
# Past this condition number, two ways of factorising no longer agree on a likelihood, or that there is one.
_NEAR_SINGULAR = 1e11
_NEAR_TIE = 1e-4
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Fit:
    amplitude: float
    noise: float
    nll: float
    condition_number: float


class Regression:
    """One Gram matrix and its targets.

    K is reduced once to a tridiagonal T = QᵀKQ. As Qᵀ(aK + sI)Q = aT + sI, the likelihood of any amplitude and noise
    then costs O(n). That is the first half of an eigendecomposition, and needs no eigenvectors.
    """

    def __init__(self, gram: Array, y: Array) -> None:
        """`gram` covers the training points and then any points to predict at."""
        self._gram, self._y, size = gram, y, len(y)
        # With y as the first column, the first reflection turns it into a multiple of the first axis.
        bordered = np.zeros((size + 1, size + 1), order="F")
        bordered[1:, 0] = y
        self._symmetrise_into(bordered[1:, 1:])
        workspace = int(lapack.dsytrd_lwork(size + 1, lower=1)[0])
        _, diagonal, beside, _, _ = lapack.dsytrd(bordered, lower=1, lwork=workspace, overwrite_a=1)
        if not (np.isfinite(diagonal).all() and np.isfinite(beside).all()):
            raise KernelFailure("its Gram matrix, or the targets, are too large to fit")
        # LAPACK's wrappers want one off-diagonal entry even where a 1 by 1 matrix has none.
        self._diagonal, self._beside = diagonal[1:], beside[1:] if size > 1 else np.zeros(1)
        self._target = np.zeros(size)
        self._target[0] = beside[0]
        self._eigenvalues = lapack.dsterf(self._diagonal, self._beside)[0]

    def best_on_grid(self, amplitudes: Sequence[float], noises: Sequence[float]) -> Fit:
        """The first cell of least negative log likelihood, as a Cholesky factorisation of every cell would find it."""
        cells = list(product(amplitudes, noises))
        sure = {cell: self._nll(*cell) for cell in cells if self._condition(*cell) < _NEAR_SINGULAR}
        best = min(sure.values(), default=math.inf)
        in_doubt = [cell for cell in cells if sure.get(cell, best) <= best + _NEAR_TIE * max(1, abs(best))]
        nll, winner = min(((self._exact_nll(*cell), cell) for cell in in_doubt), key=lambda each: each[0])
        if not math.isfinite(nll):
            raise KernelFailure(
                "no noise on the grid gives a positive definite covariance and a finite likelihood"
            )
        return Fit(*winner, nll, self._condition(*winner))

    def best_continuous(self) -> Fit | None:
        """The amplitude and noise of greatest likelihood. None if the targets or the kernel are all zero."""
        size, largest = len(self._y), float(self._eigenvalues[-1])
        if largest <= 0 or not self._target[0]:
            return None

        def profiled(log_ratio: float) -> tuple[float, float]:
            """For a ratio of noise to amplitude, the best amplitude has a closed form."""
            quadratic, log_determinant = self._terms(1, largest * math.exp(log_ratio))
            if not 0 < (amplitude := quadratic / size) < math.inf:
                return math.inf, 1
            return (size * (1 + math.log(amplitude) + _LOG_TWO_PI) + log_determinant) / 2, amplitude

        # The likelihood may have several peaks, so a scan comes first.
        scan = range(-28, 12)
        start = min(scan, key=lambda each: profiled(each)[0])
        with np.errstate(all="ignore"):
            around = (max(start - 1, scan[0]), start + 1)
            refined = float(
                minimize_scalar(lambda each: profiled(each)[0], bounds=around, method="bounded").x
            )
        (nll, amplitude), log_ratio = min((profiled(each), each) for each in (start, refined))
        noise = amplitude * largest * math.exp(log_ratio)
        return Fit(amplitude, noise, nll, self._condition(amplitude, noise)) if math.isfinite(nll) else None

    def predict(self, amplitude: float, noise: float) -> tuple[Array, Array]:
        """The mean and the variance, noise included, at the points after the training points."""
        size, factor = len(self._y), self._factor(amplitude, noise)
        with np.errstate(all="ignore"):
            cross = _solve(factor, amplitude * self._gram[:size, size:])
            mean = cross.T @ _solve(factor, self._y)
            variance = amplitude * np.diag(self._gram)[size:] + noise - np.einsum("ij,ij->j", cross, cross)
        if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
            raise KernelFailure("its predictions are not finite")
        return mean, np.maximum(variance, _LEAST_VARIANCE)

    def leave_one_out(self, amplitude: float, noise: float) -> tuple[Array, Array]:
        """The mean and the variance at each training point, given all the others."""
        inverse = lapack.dtrtri(self._factor(amplitude, noise), lower=1, overwrite_c=1)[0]
        precision = np.einsum("ij,ij->j", inverse, inverse)
        return self._y - inverse.T @ (inverse @ self._y) / precision, 1 / precision

    def _terms(self, amplitude: float, noise: float) -> tuple[float, float]:
        """yᵀC⁻¹y and log det C."""
        pivots, _, solution, failed = lapack.dptsv(
            amplitude * self._diagonal + noise, amplitude * self._beside, self._target
        )
        if failed:
            return math.inf, math.inf
        return float(self._target[0]) * float(solution[0]), float(np.log(pivots).sum())

    def _nll(self, amplitude: float, noise: float) -> float:
        return (sum(self._terms(amplitude, noise)) + len(self._y) * _LOG_TWO_PI) / 2

    def _exact_nll(self, amplitude: float, noise: float) -> float:
        try:
            factor = self._factor(amplitude, noise)
        except KernelFailure:
            return math.inf
        whitened = _solve(factor, self._y)
        with np.errstate(all="ignore"):
            nll = float(
                (whitened @ whitened + len(whitened) * _LOG_TWO_PI) / 2 + np.log(np.diag(factor)).sum()
            )
        return math.inf if math.isnan(nll) else nll

    def _condition(self, amplitude: float, noise: float) -> float:
        least, largest = (amplitude * float(self._eigenvalues[end]) + noise for end in (0, -1))
        return largest / least if least > 0 else math.inf

    def _factor(self, amplitude: float, noise: float) -> Array:
        covariance = np.empty((len(self._y),) * 2, order="F")
        self._symmetrise_into(covariance)
        covariance *= amplitude
        covariance[np.diag_indices_from(covariance)] += noise
        factor: Array
        factor, failed = lapack.dpotrf(covariance, lower=1, overwrite_a=1)
        if failed:
            raise KernelFailure(f"its covariance is not positive definite at noise {noise:g}")
        return factor

    def _symmetrise_into(self, target: Array) -> None:
        training = self._gram[: len(self._y), : len(self._y)]
        with np.errstate(all="ignore"):
            np.add(training, training.T, out=target)
        target /= 2


def normal_density(z: Array) -> Array:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def expected_improvement(mean: Array, variance: Array, best: float) -> Array:
    deviation = np.sqrt(variance)
    z = (mean - best) / deviation
    improvement: Array = np.maximum(deviation * (z * ndtr(z) + normal_density(z)), 0)
    return improvement


def _solve(factor: Array, right: Array) -> Array:
    solution: Array = solve_triangular(factor, right, lower=True, check_finite=False)
    return solution
