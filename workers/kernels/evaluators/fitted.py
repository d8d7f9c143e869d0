"""A kernel with its training data, mean, amplitude and noise: all that a prediction needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.maths.regression import Posterior
from workers.kernels.plots import DEVIATIONS_FOR_95
from workers.kernels.records import CandidateBundle
from workers.kernels.results.verdicts import Accuracy
from workers.kernels.sandbox.executor import MAX_NEW_POINTS, KernelExecutor

_LEAST_BATCH = 250


@dataclass(frozen=True)
class FittedKernel:
    executor: KernelExecutor
    candidate: CandidateBundle
    x: Array
    y: Array
    # The log marginal likelihood of the targets.
    score: float
    mean: float
    amplitude: float
    noise: float

    @property
    def figures(self) -> dict[str, float]:
        return {"score": self.score, "noise": self.noise, "amplitude": self.amplitude, "mean": self.mean}

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of a new observation at each point. Raises KernelFailure."""
        mean = np.empty(len(x))
        variance = np.empty(len(x))
        # A batch shares its Gram matrix with the training points, so it costs least when it is about as large.
        batch_size = min(max(len(self.x), _LEAST_BATCH), MAX_NEW_POINTS)
        posterior = self._posterior
        for start in range(0, len(x), batch_size):
            batch = slice(start, start + batch_size)
            points = np.vstack([self.x, x[batch]])
            mean[batch], variance[batch] = posterior.predict(self.executor.gram(self.candidate, points))
        return mean + self.mean, np.sqrt(variance)

    def leave_one_out(self) -> tuple[Array, Array]:
        """The mean and the standard deviation at each training point, given all the others."""
        mean, variance = self._posterior.leave_one_out()
        return mean + self.mean, np.sqrt(variance)

    @cached_property
    def _posterior(self) -> Posterior:
        gram = self.executor.gram(self.candidate, self.x)
        return Posterior(gram, self.y - self.mean, self.amplitude, self.noise)


def accuracy(truth: Array, mean: Array, deviation: Array) -> Accuracy:
    errors = np.abs(truth - mean)
    return {
        "rows": len(truth),
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "coverage": float(np.mean(errors <= DEVIATIONS_FOR_95 * deviation)),
    }
