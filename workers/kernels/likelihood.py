"""Scores a kernel by the marginal likelihood of a dataset."""

import time
from collections.abc import Sequence

import numpy as np

from workers.kernels.datasets import Dataset
from workers.kernels.executor import KernelExecutor
from workers.kernels.gp import Regression
from workers.kernels.plots import Plot, curve_plot, scatter_plot
from workers.kernels.records import CandidateBundle, EvaluationRecord

NOISE_GRID = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1)


class GaussianProcessEvaluator:
    """The log marginal likelihood of the centred targets, at the best noise variance of a grid.

    A plot of one input goes on for `ahead`, in that input's units, past the last point.
    """

    def __init__(
        self, executor: KernelExecutor, noise_grid: Sequence[float] = NOISE_GRID, ahead: float = 0
    ) -> None:
        self._executor = executor
        self._noise_grid = tuple(noise_grid)
        self._ahead = ahead

    @property
    def cache_key(self) -> object:
        return ["likelihood", self._noise_grid, self._ahead]

    def evaluate(self, candidate: CandidateBundle, dataset: Dataset) -> EvaluationRecord:
        x, y = dataset.arrays()
        started = time.monotonic()
        regression = Regression(self._executor.gram(candidate, x), y - y.mean())
        fit = regression.best_on_grid([1.0], self._noise_grid)
        runtime = time.monotonic() - started
        free = regression.best_continuous()
        return EvaluationRecord(
            candidate_id=candidate.candidate_id,
            score=-fit.nll,
            negative_log_likelihood=fit.nll,
            runtime_seconds=runtime,
            jitter=fit.noise,
            condition_number=fit.condition_number,
            metadata={"noise": fit.noise, "n": len(y), "dimension": dataset.dimension},
            fitted={"score": -free.nll, "noise": free.noise, "amplitude": free.amplitude} if free else None,
        )

    def plot(self, candidate: CandidateBundle, dataset: Dataset, evaluation: EvaluationRecord) -> Plot:
        x, y = dataset.arrays()
        noise, centre = evaluation.metadata["noise"], y.mean()
        if dataset.dimension > 1:
            mean, variance = Regression(self._executor.gram(candidate, x), y - centre).leave_one_out(1, noise)
            return scatter_plot(
                "Each point, predicted from the others", dataset.y_name, y, mean + centre, variance
            )
        grid = np.linspace(x.min(), x.max() + self._ahead, min(max(2 * len(x), 200), 1000))
        gram = self._executor.gram(candidate, np.vstack([x, grid[:, None]]))
        mean, variance = Regression(gram, y - centre).predict(1, noise)
        labels = next(iter(dataset.x_names), "x"), dataset.y_name
        return curve_plot(
            "Forecast" if self._ahead else "Fit", labels, (x[:, 0], y), grid, mean + centre, variance
        )
