"""Scores a kernel by the marginal likelihood of a dataset."""

import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.data.datasets import Dataset, require_varying_target
from workers.kernels.evaluators.fitted import FittedKernel
from workers.kernels.maths.regression import Fit, Regression
from workers.kernels.plots import Plot, curve_plot, scatter_plot
from workers.kernels.records import FITTED_LIKELIHOOD, CandidateBundle, EvaluationRecord, KernelFailure
from workers.kernels.sandbox.executor import KernelExecutor

# Kernaut's noise variances, which suit targets whose variance is about 1.
NOISE_GRID = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1)
# Repeated rows are copies, and not new measurements, if this share of the repeated inputs has only one target.
_SHARE_OF_COPIES = 0.9


class GaussianProcessEvaluator:
    """The log marginal likelihood of the centred targets, with the amplitude and the noise fitted.

    With `noise_grid`, the noise variance is the best of those given. A plot of one input goes on for `ahead`, in
    that input's units, past the last point.
    """

    def __init__(
        self, executor: KernelExecutor, noise_grid: Sequence[float] | None = None, ahead: float = 0
    ) -> None:
        self._executor = executor
        self.fixed_noises = tuple(() if noise_grid is None else noise_grid)
        self._ahead = ahead

    @property
    def cache_key(self) -> object:
        return [FITTED_LIKELIHOOD, self.fixed_noises, self._ahead]

    def evaluate(self, candidate: CandidateBundle, dataset: Dataset) -> EvaluationRecord:
        require_varying_target(dataset)
        started = time.monotonic()
        x, y = self._rows_that_count(dataset)
        regression = self._regression(candidate, x, y)
        fit = self._best_fit(regression)
        runtime = time.monotonic() - started
        copies = len(dataset.y) - len(y)
        if copies:
            # The score on the grid is Kernaut's, which counts every row. The first matrix is freed beforehand.
            del regression
            regression = self._regression(candidate, *dataset.arrays())
        on_grid = None
        with suppress(KernelFailure):
            on_grid = regression.best_on_grid([1.0], self.fixed_noises or NOISE_GRID)
        grid_noise = on_grid.noise if on_grid else None
        return EvaluationRecord(
            candidate_id=candidate.candidate_id,
            score=-fit.nll,
            grid_score=-on_grid.nll if on_grid else None,
            negative_log_likelihood=fit.nll,
            runtime_seconds=runtime,
            jitter=grid_noise,
            condition_number=(on_grid or fit).condition_number,
            metadata={
                "objective": FITTED_LIKELIHOOD,
                "noise": grid_noise,
                "fixed_noises": list(self.fixed_noises),
                "n": len(y),
                "copies": copies,
                "dimension": dataset.dimension,
            },
            fitted=self._fitted(candidate, x, y, fit).figures,
        )

    def fit(self, candidate: CandidateBundle, dataset: Dataset) -> FittedKernel:
        """Raises KernelFailure, and BadInput for a constant target."""
        require_varying_target(dataset)
        x, y = self._rows_that_count(dataset)
        return self._fitted(candidate, x, y, self._best_fit(self._regression(candidate, x, y)))

    def restore(self, candidate: CandidateBundle, dataset: Dataset, record: EvaluationRecord) -> FittedKernel:
        """What `fit` gives, from the figures that `evaluate` found."""
        assert record.fitted is not None
        x, y = self._rows_that_count(dataset)
        return FittedKernel(self._executor, candidate, x, y, **record.fitted)

    def plot(self, candidate: CandidateBundle, dataset: Dataset, evaluation: EvaluationRecord) -> Plot:
        fitted = self.restore(candidate, dataset, evaluation)
        if dataset.dimension > 1:
            title = "Each point, predicted from the others"
            return scatter_plot(title, dataset.y_name, fitted.y, *fitted.leave_one_out())
        x = fitted.x[:, 0]
        grid_points = min(max(2 * len(x), 200), 1000)
        grid = np.linspace(x.min(), x.max() + self._ahead, grid_points)
        mean, deviation = fitted.predict(grid[:, None])
        title = "Forecast" if self._ahead else "Fit"
        x_name = dataset.x_names[0] if dataset.x_names else "x"
        plot = curve_plot(title, (x_name, dataset.y_name), (x, fitted.y), grid, mean, deviation)
        plot["x_is_date"] = any(column.kind == "date" for column in dataset.columns)
        return plot

    def _rows_that_count(self, dataset: Dataset) -> tuple[Array, Array]:
        """A copy of a row counts once. It would otherwise prove that there is no noise at all."""
        x, y = dataset.arrays()
        if self.fixed_noises:
            return x, y
        _, input_of_row, rows_per_input = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        is_repeated = rows_per_input > 1
        if not is_repeated.any():
            return x, y
        _, first_rows = np.unique(np.column_stack([x, y]), axis=0, return_index=True)
        targets_per_input = np.bincount(input_of_row.reshape(-1)[first_rows])
        if np.mean(targets_per_input[is_repeated] == 1) < _SHARE_OF_COPIES:
            return x, y
        first_rows.sort()
        return x[first_rows], y[first_rows]

    def _regression(self, candidate: CandidateBundle, x: Array, y: Array) -> Regression:
        return Regression(self._executor.gram(candidate, x), y - y.mean())

    def _best_fit(self, regression: Regression) -> Fit:
        fits = [regression.best_continuous(noise) for noise in self.fixed_noises or [None]]
        if not any(fits):
            raise KernelFailure("no amplitude and noise give it a finite likelihood")
        return min(filter(None, fits), key=lambda fit: fit.nll)

    def _fitted(self, candidate: CandidateBundle, x: Array, y: Array, fit: Fit) -> FittedKernel:
        return FittedKernel(
            self._executor, candidate, x, y, -fit.nll, float(y.mean()), fit.amplitude, fit.noise
        )
