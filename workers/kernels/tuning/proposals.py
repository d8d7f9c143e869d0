"""Where tuning should look next, by Bayesian optimisation over the unit cube."""

import math

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.maths.regression import Regression, expected_improvement
from workers.kernels.maths.trees import leaf
from workers.kernels.records import CandidateBundle
from workers.kernels.sandbox.executor import KernelExecutor

_POINTS_NEAR_BEST = 300
_POINTS_ANYWHERE = 50
_STEP_SIZES = (0.02, 0.06, 0.15, 0.4)
# The grid on which the Gaussian process of the scores is fitted.
_LENGTHSCALES = (0.15, 0.3, 0.6, 1.2)
_AMPLITUDES = (1, 3, 10)
_NOISES = (1e-4, 1e-2, 1e-1)


def proposals(tried: Array, scores: Array, rng: np.random.Generator) -> Array:
    """Random points, with the greatest expected improvement first. A failed trial scores minus infinity."""
    pool = _random_points(tried[scores.argmax()], rng)
    targets = _surrogate_targets(scores)
    if targets is None:
        return pool

    def regression(lengthscale: float, points: Array) -> Regression:
        tree = leaf("matern52", lengthscale=lengthscale * math.sqrt(tried.shape[1]))
        gram = KernelExecutor().gram(CandidateBundle.from_tree("surrogate", tree), points)
        return Regression(gram, targets)

    fits = {each: regression(each, tried).best_on_grid(_AMPLITUDES, _NOISES) for each in _LENGTHSCALES}
    lengthscale = min(fits, key=lambda each: fits[each].nll)
    fit = fits[lengthscale]
    mean, variance = regression(lengthscale, np.vstack([tried, pool])).predict(fit.amplitude, fit.noise)
    noiseless_variance = np.maximum(variance - fit.noise, 1e-12)
    improvement = expected_improvement(mean, noiseless_variance, targets.max())
    return pool[np.argsort(-improvement)]


def _random_points(best: Array, rng: np.random.Generator) -> Array:
    step_sizes = rng.choice(_STEP_SIZES, (_POINTS_NEAR_BEST, 1))
    steps = step_sizes * rng.normal(size=(_POINTS_NEAR_BEST, len(best)))
    anywhere = rng.uniform(size=(_POINTS_ANYWHERE, len(best)))
    return np.vstack([anywhere, (best + steps).clip(0, 1)])


def _surrogate_targets(scores: Array) -> Array | None:
    """The scores on a standardised, logarithmic scale. None if no two trials have different scores."""
    succeeded = np.isfinite(scores)
    if not succeeded.any():
        return None
    gaps = scores.max() - scores
    if not gaps[succeeded].any():
        return None
    gaps[~succeeded] = gaps[succeeded].max()
    # Poor settings score worse by orders of magnitude, and without the logarithm they would be all that is modelled.
    merit = -np.log(gaps + np.quantile(gaps[gaps > 0], 0.25))
    standardised: Array = (merit - merit.mean()) / merit.std()
    return standardised
