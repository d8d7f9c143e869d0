"""The quick ways against the plain formulas."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.stats import multivariate_normal

from tests.kernels.support import leaf, tree
from workers.kernels import KernelExecutor, KernelFailure, Limits
from workers.kernels.evaluators.episodes import AMPLITUDES, NOISES
from workers.kernels.evaluators.likelihood import NOISE_GRID
from workers.kernels.maths.regression import Posterior, Regression

# More points than one block holds.
X = np.random.default_rng(0).normal(size=(230, 2))
TAU = X[:, None] - X
R = np.linalg.norm(TAU, axis=2)
OMEGA, BIAS = np.array([[1.0, 2], [3, -1], [0, 1]]), np.array([0.1, 0.2, 0.3])
WAVES = np.cos(X @ OMEGA.T + BIAS)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (leaf("linear", variance=2), 2 * X @ X.T),
        (leaf("rbf", lengthscale=0.7), np.exp(-(R**2) / 0.98)),
        (leaf("matern32"), (1 + 3**0.5 * R) * np.exp(-(3**0.5) * R)),
        (leaf("matern52", lengthscale=2), (1 + 5**0.5 * R / 2 + 5 * R**2 / 12) * np.exp(-(5**0.5) * R / 2)),
        (leaf("rq", alpha=3, lengthscale=2), (1 + R**2 / 24) ** -3),
        (leaf("periodic", period=0.8, lengthscale=2), np.exp(-(np.sin(np.pi * TAU / 0.8) ** 2).sum(2) / 2)),
        (
            leaf("ard_rbf", lengthscales={"mode": "geometric_ramp", "min": 1, "max": 4}),
            np.exp(-((TAU / [1, 4]) ** 2).sum(2) / 2),
        ),
        (leaf("rff", omega=OMEGA.tolist(), bias=BIAS.tolist()), 2 / 3 * WAVES @ WAVES.T),
        (
            leaf("spectral_mixture", weights=[2], means=[[0.5, -1]], scales=[[0.1, 0.3]]),
            2
            * np.exp(-2 * np.pi**2 * ((TAU * [0.1, 0.3]) ** 2).sum(2))
            * np.cos(2 * np.pi * TAU @ [0.5, -1]),
        ),
        ({"op": "pullback", "matrix": [[1], [0]], "child": leaf("linear")}, np.outer(X[:, 0], X[:, 0])),
        (
            {
                "op": "product",
                "children": [leaf("linear"), {"op": "scale", "weight": 3, "child": leaf("linear")}],
            },
            3 * (X @ X.T) ** 2,
        ),
    ],
)
def test_a_tree_gives_its_formula(executor, node, expected):
    gram = executor.gram(tree(node), X)
    assert np.allclose(gram, expected, rtol=1e-11, atol=1e-12)
    assert np.array_equal(gram, gram.T)


_ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([1, 0.5, 2, "1", "x", 10**400]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["mode", "min", "max"]), inner)
    ),
    max_leaves=5,
)
_FIELDS = "variance lengthscale alpha period weights means scales features seed omega bias lengthscales weight matrix"
_KINDS = "linear rbf matern32 rq periodic spectral_mixture rff ard_matern52 other"
_TREES = st.recursive(
    st.builds(
        lambda kind, fields: leaf(kind, **fields),
        st.sampled_from(_KINDS.split()) | _ANYTHING,
        st.dictionaries(st.sampled_from(_FIELDS.split()), _ANYTHING, max_size=4),
    ),
    lambda inner: st.fixed_dictionaries(
        {"op": st.sampled_from(["sum", "product", "scale", "pullback"]) | _ANYTHING},
        optional={
            "children": st.lists(inner, max_size=3),
            "child": inner,
            "weight": _ANYTHING,
            "matrix": _ANYTHING,
        },
    ),
    max_leaves=3,
)


@settings(max_examples=200)
@given(_TREES)
def test_any_tree_gives_a_kernel_or_a_verdict(node):
    try:
        gram = KernelExecutor().gram(tree(node), X[:4])
    except KernelFailure:
        return
    assert np.linalg.eigvalsh(gram / max(np.abs(gram).max(), 1))[0] > -1e-8


def test_a_tree_cannot_take_the_memory_or_the_time_of_the_trusted_side():
    executor = KernelExecutor(Limits(cpu_seconds=1))
    with pytest.raises(KernelFailure, match="features need more than the limit"):
        executor.gram(tree(leaf("rff", features=10**9)), X)
    with pytest.raises(KernelFailure, match="CPU limit of 1 s"):
        executor.gram(tree({"op": "sum", "children": [leaf("rq", alpha=0.3)] * 20_000}), np.tile(X, (8, 1)))


def cholesky_on_every_cell(gram, y, amplitudes, noises):
    best = (math.inf, None, None)
    for amplitude, noise in itertools.product(amplitudes, noises):
        try:
            factor = np.linalg.cholesky(amplitude * gram + noise * np.eye(len(y)))
        except np.linalg.LinAlgError:
            continue
        z = np.linalg.solve(factor, y)
        nll = z @ z / 2 + np.log(np.diag(factor)).sum() + len(y) / 2 * math.log(2 * math.pi)
        best = (nll, amplitude, noise) if nll < best[0] else best
    return best


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 40), st.integers(-4, 6), st.booleans())
def test_the_grid_search_equals_a_cholesky_factorisation_of_every_cell(
    seed, size, rank, exponent, is_episode
):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, rank)) * 10 ** (exponent / 2)
    gram, y = root @ root.T, root @ rng.normal(size=rank) + 10 ** rng.uniform(-3, 0) * rng.normal(size=size)
    grid = (AMPLITUDES, NOISES) if is_episode else ([1], NOISE_GRID)
    regression = Regression(gram, y)
    fit, (nll, amplitude, noise) = regression.best_on_grid(*grid), cholesky_on_every_cell(gram, y, *grid)

    # Two factorisations of one matrix agree only as far as its condition allows.
    tolerance = max(1e-9, 1e-15 * size * fit.condition_number)
    assert (fit.amplitude, fit.noise, fit.nll) == (amplitude, noise, pytest.approx(nll, tolerance, tolerance))
    if fit.condition_number < 1e9:
        assert fit.condition_number == pytest.approx(
            np.linalg.cond(amplitude * gram + noise * np.eye(size)), 1e-4
        )
        assert regression.best_continuous().nll <= fit.nll + 1e-3


def test_cells_that_are_not_positive_definite_are_skipped():
    gram, y = np.diag([1, -0.05]), np.array([1.0, 0])
    assert Regression(gram, y).best_on_grid([1], NOISE_GRID).noise == 0.1
    with pytest.raises(KernelFailure, match="no noise on the grid"):
        Regression(gram * 10, y).best_on_grid([1], NOISE_GRID)


def test_of_tied_cells_the_first_wins():
    regression = Regression(np.zeros((3, 3)), np.array([1.0, 0, -1]))
    assert regression.best_on_grid(AMPLITUDES, NOISES).amplitude == AMPLITUDES[0]


def test_a_kernel_of_zeros_scores_as_pure_noise():
    y = np.array([1.0, 0, -1])
    fit = Regression(np.zeros((3, 3)), y).best_continuous()
    assert (fit.noise, fit.nll) == pytest.approx(
        (2 / 3, -multivariate_normal(cov=np.eye(3) * 2 / 3).logpdf(y))
    )


def test_at_a_fixed_noise_no_amplitude_does_better():
    gram, y = np.exp(-R[:40, :40]), 30 * X[:40, 0]
    fit = Regression(gram, y).best_continuous(noise=5)
    others = [Posterior(gram, y, factor * fit.amplitude, 5).nll() for factor in (0.99, 1, 1.01)]
    assert (fit.noise, fit.nll) == (5, pytest.approx(min(others)))
    assert min(others) == others[1]


def test_the_continuous_fit_finds_the_amplitude_and_noise_that_made_the_data():
    gram = np.exp(-(R**2) / 0.2)
    y = np.random.default_rng(1).multivariate_normal(np.zeros(len(X)), 40 * gram + 0.5 * np.eye(len(X)))
    fit = Regression(gram, y).best_continuous()
    assert (fit.amplitude, fit.noise) == pytest.approx((40, 0.5), rel=0.35)
    assert fit.nll == pytest.approx(
        -multivariate_normal(cov=fit.amplitude * gram + fit.noise * np.eye(len(X))).logpdf(y)
    )


def test_leaving_one_out_equals_predicting_it_from_the_others():
    gram, y = np.exp(-R[:20, :20]), X[:20, 0]
    together = [each[-1] for each in Posterior(gram, y, 2, 0.1).leave_one_out()]
    assert together == pytest.approx([each[0] for each in Regression(gram, y[:-1]).predict(2, 0.1)])
