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
# Likelihoods that differ by less than this share may be in another order when they are computed exactly.
_NEAR_TIE = 1e-4
# The noise over the largest eigenvalue of the rest, as powers of e. Below the first, rounding decides the likelihood.
_LOG_NOISE_RATIOS = range(-28, 12)


@dataclass(frozen=True)
class Fit:
    amplitude: float
    noise: float
    # The negative log likelihood.
    nll: float
    condition_number: float


class Regression:
    """One Gram matrix and its targets.

    K is reduced once to a tridiagonal T = QᵀKQ. As Qᵀ(aK + sI)Q = aT + sI, the likelihood of any amplitude and noise
    then costs O(n). That is the first half of an eigendecomposition, and needs no eigenvectors.
    """

    def __init__(self, gram: Array, y: Array) -> None:
        """`gram` covers the training points and then any points to predict at."""
        self._gram = gram
        self._y = y
        size = len(y)
        # With y as the first column, the first reflection turns it into a multiple of the first axis.
        bordered = np.zeros((size + 1, size + 1), order="F")
        bordered[1:, 0] = y
        _symmetrise(gram[:size, :size], into=bordered[1:, 1:])
        workspace = int(lapack.dsytrd_lwork(size + 1, lower=1)[0])
        _, diagonal, off_diagonal, _, _ = lapack.dsytrd(bordered, lower=1, lwork=workspace, overwrite_a=1)
        if not (np.isfinite(diagonal).all() and np.isfinite(off_diagonal).all()):
            raise KernelFailure("its Gram matrix, or the targets, are too large to fit")
        self._diagonal = diagonal[1:]
        # LAPACK's wrappers want one off-diagonal entry even where a 1 by 1 matrix has none.
        self._off_diagonal = off_diagonal[1:] if size > 1 else np.zeros(1)
        self._target = np.zeros(size)
        self._target[0] = off_diagonal[0]
        self._eigenvalues = lapack.dsterf(self._diagonal, self._off_diagonal)[0]

    def best_on_grid(self, amplitudes: Sequence[float], noises: Sequence[float]) -> Fit:
        """The first cell of least negative log likelihood, as a Cholesky factorisation of every cell would find it."""
        cells = list(product(amplitudes, noises))
        # The tridiagonal form gives a quick estimate for each well-conditioned cell. Only the cells that come close
        # to the best, and those without an estimate, are then factorised.
        estimates = {cell: self._nll(*cell) for cell in cells if self._condition(*cell) < _NEAR_SINGULAR}
        best = min(estimates.values(), default=math.inf)
        threshold = best + _NEAR_TIE * max(1, abs(best))
        contenders = [cell for cell in cells if estimates.get(cell, best) <= threshold]
        exact = {cell: self._exact_nll(*cell) for cell in contenders}
        winner = min(exact, key=lambda cell: exact[cell])
        nll = exact[winner]
        if not math.isfinite(nll):
            raise KernelFailure(
                "no noise on the grid gives a positive definite covariance and a finite likelihood"
            )
        return Fit(*winner, nll, self._condition(*winner))

    def best_continuous(self, noise: float | None = None) -> Fit | None:
        """The amplitude of greatest likelihood, and the noise too unless it is given. None if there is none."""
        size = len(self._y)
        largest = max(float(self._eigenvalues[-1]), 0) or 1

        def fit_at(log_ratio: float) -> Fit:
            ratio = largest * math.exp(log_ratio)
            quadratic, log_determinant = self._terms(1, ratio)
            # For a given ratio of noise to amplitude, the best amplitude has a closed form.
            amplitude = noise / ratio if noise else quadratic / size
            if not 0 < amplitude < math.inf:
                return Fit(1, 1, math.inf, math.inf)
            nll = (quadratic / amplitude + log_determinant + size * (math.log(amplitude) + _LOG_TWO_PI)) / 2
            return Fit(amplitude, noise or amplitude * ratio, nll, self._condition(1, ratio))

        # The likelihood may have several peaks, so a scan comes first.
        start = min(_LOG_NOISE_RATIOS, key=lambda each: fit_at(each).nll)
        around = (max(start - 1, _LOG_NOISE_RATIOS[0]), start + 1)
        with np.errstate(all="ignore"):
            refined = minimize_scalar(lambda each: fit_at(each).nll, bounds=around, method="bounded").x
        best = min(fit_at(start), fit_at(float(refined)), key=lambda fit: fit.nll)
        return best if math.isfinite(best.nll) else None

    def predict(self, amplitude: float, noise: float) -> tuple[Array, Array]:
        """The mean and the variance, noise included, at the points after the training points."""
        return Posterior(self._gram, self._y, amplitude, noise).predict(self._gram)

    def _terms(self, amplitude: float, noise: float) -> tuple[float, float]:
        """yᵀC⁻¹y and log det C."""
        pivots, _, solution, failed = lapack.dptsv(
            amplitude * self._diagonal + noise, amplitude * self._off_diagonal, self._target
        )
        if failed:
            return math.inf, math.inf
        return float(self._target[0]) * float(solution[0]), float(np.log(pivots).sum())

    def _nll(self, amplitude: float, noise: float) -> float:
        return (sum(self._terms(amplitude, noise)) + len(self._y) * _LOG_TWO_PI) / 2

    def _exact_nll(self, amplitude: float, noise: float) -> float:
        try:
            return Posterior(self._gram, self._y, amplitude, noise).nll()
        except KernelFailure:
            return math.inf

    def _condition(self, amplitude: float, noise: float) -> float:
        least = amplitude * float(self._eigenvalues[0]) + noise
        largest = amplitude * float(self._eigenvalues[-1]) + noise
        return largest / least if least > 0 else math.inf


class Posterior:
    """The training points' covariance at one amplitude and noise, factorised once."""

    def __init__(self, gram: Array, y: Array, amplitude: float, noise: float) -> None:
        """`gram` starts with the training points. Raises KernelFailure."""
        self._y = y
        self._amplitude = amplitude
        self._noise = noise
        size = len(y)
        covariance = np.empty((size, size), order="F")
        _symmetrise(gram[:size, :size], into=covariance)
        covariance *= amplitude
        covariance[np.diag_indices_from(covariance)] += noise
        self._factor, failed = lapack.dpotrf(covariance, lower=1, overwrite_a=1)
        if failed:
            raise KernelFailure(f"its covariance is not positive definite at noise {noise:g}")

    def nll(self) -> float:
        whitened = _solve(self._factor, self._y)
        with np.errstate(all="ignore"):
            half_log_determinant = np.log(np.diag(self._factor)).sum()
            nll = float((whitened @ whitened + len(whitened) * _LOG_TWO_PI) / 2 + half_log_determinant)
        return math.inf if math.isnan(nll) else nll

    def predict(self, gram: Array) -> tuple[Array, Array]:
        """The mean and the variance, noise included, at the points of `gram` after the training points."""
        size = len(self._y)
        with np.errstate(all="ignore"):
            cross = _solve(self._factor, self._amplitude * gram[:size, size:])
            mean = cross.T @ _solve(self._factor, self._y)
            variance = self._amplitude * np.diag(gram)[size:] - np.einsum("ij,ij->j", cross, cross)
        if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
            raise KernelFailure("its predictions are not finite")
        return mean, np.maximum(variance, 0) + self._noise

    def leave_one_out(self) -> tuple[Array, Array]:
        """The mean and the variance at each training point, given all the others."""
        inverse = lapack.dtrtri(self._factor, lower=1)[0]
        precision = np.einsum("ij,ij->j", inverse, inverse)
        return self._y - inverse.T @ (inverse @ self._y) / precision, 1 / precision


def normal_density(z: Array) -> Array:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def expected_improvement(mean: Array, variance: Array, best: float) -> Array:
    deviation = np.sqrt(variance)
    z = (mean - best) / deviation
    improvement: Array = np.maximum(deviation * (z * ndtr(z) + normal_density(z)), 0)
    return improvement


def _symmetrise(matrix: Array, into: Array) -> None:
    with np.errstate(all="ignore"):
        np.add(matrix, matrix.T, out=into)
    into /= 2


def _solve(factor: Array, right: Array) -> Array:
    solution: Array = solve_triangular(factor, right, lower=True, check_finite=False)
    return solution
