"""Predictions from Python, in scikit-learn's manner. scikit-learn itself is not needed."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from dispatch import BadInput, Run, parse, unknown_name
from workers.kernels.arrays import Array
from workers.kernels.baselines.fitting import standard
from workers.kernels.candidates.files import parse_candidate, read_candidate
from workers.kernels.data.columns import Column, infer_column
from workers.kernels.data.datasets import Dataset
from workers.kernels.data.new_rows import points_of_frame
from workers.kernels.data.tables import DataTable
from workers.kernels.evaluators.fitted import FittedKernel
from workers.kernels.evaluators.likelihood import GaussianProcessEvaluator
from workers.kernels.policies import VerificationPolicy
from workers.kernels.prediction.winner import winner_of
from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tasks import Task
from workers.kernels.verification.checks import verify

Kernel = CandidateBundle | Mapping[str, Any] | str | PathLike[str]


class NotFitted(BadInput, ValueError, AttributeError):
    """Of the same built-in types as scikit-learn's NotFittedError."""


class KernelRegressor:
    """A Gaussian process whose kernel is a candidate, a candidate's file, or else the best standard baseline.

    `fit` finds the mean, the amplitude and, unless `noise` gives its variance, the noise. X is a 2-D array or a data
    frame, whose dates and text are encoded as a table's are.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        noise: float | Sequence[float] | None = None,
        executor: KernelExecutor | None = None,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.executor = executor

    @classmethod
    def from_run(
        cls,
        run: Run,
        *,
        stage: str | None = None,
        candidate: str | None = None,
        executor: KernelExecutor | None = None,
        allow_unsandboxed: bool = False,
    ) -> Self:
        """The run's best kernel, or the one with this name or id, fitted to all rows of the run's data.

        If the run keeps no rows, as with the task black-box, it still has to be fitted.
        """
        winner = winner_of(run, stage, candidate)
        if not allow_unsandboxed:
            winner.require_its_sandbox(executor or KernelExecutor())
        model = cls(winner.candidate, executor=executor)
        if (data := winner.training_data()) is None:
            return model
        return model.set_params(noise=data.fixed_noises or None).fit_dataset(data.dataset)

    def fit(self, X: Any, y: Any) -> Self:
        targets = _numbers(y, "y")
        if targets.ndim == 2 and targets.shape[1] == 1:
            targets = targets[:, 0]
        if not _is_frame(X):
            return self.fit_dataset(_dataset(_numbers(X, "X").tolist(), targets))
        table = DataTable.of_frame(X)
        table.require_no_gaps(table.names)
        columns = [
            infer_column(table.cells(name), advice="encode or drop the column") for name in table.names
        ]
        return self.fit_dataset(_dataset(table.encode(columns), targets, columns))

    def fit_dataset(self, dataset: Dataset) -> Self:
        """Raises KernelFailure if the kernel is not valid, or cannot be fitted."""
        executor = self.executor or KernelExecutor()
        noises = [] if self.noise is None else np.atleast_1d(self.noise).tolist()
        if not all(noise > 0 for noise in noises):
            raise BadInput("noise is a variance, and should be above zero")
        evaluator = GaussianProcessEvaluator(executor, noises)
        if self.kernel is None:
            self._fitted = _best_baseline(evaluator, dataset)
        else:
            self._fitted = evaluator.fit(_verified(self.kernel, executor, dataset.dimension), dataset)
        self.dataset_ = dataset
        self.training_rows_ = len(self._fitted.y)
        self.kernel_ = self._fitted.candidate
        self.mean_ = self._fitted.mean
        self.amplitude_ = self._fitted.amplitude
        self.noise_ = self._fitted.noise
        self.log_marginal_likelihood_value_ = self._fitted.score
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The means, or the means and the standard deviations of new observations, noise included."""
        if not hasattr(self, "dataset_"):
            raise NotFitted("this KernelRegressor is not fitted yet: call fit first")
        mean, deviation = self.predict_points(self._points(X))
        return (mean, deviation) if return_std else mean

    def predict_points(self, points: Array) -> tuple[Array, Array]:
        """For inputs that are encoded already."""
        return self._fitted.predict(points)

    def score(self, X: Any, y: Any) -> float:
        """R², the share of the targets' variance that the predictions explain."""
        truth = _numbers(y, "y").reshape(-1)
        predicted = self.predict(X)
        if len(truth) != len(predicted):
            raise BadInput(f"X has {len(predicted)} rows, but y has {len(truth)}")
        return float(1 - np.mean((truth - predicted) ** 2) / truth.var())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"kernel": self.kernel, "noise": self.noise, "executor": self.executor}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if name not in self.get_params():
                raise BadInput(unknown_name("parameter", name, self.get_params()))
            setattr(self, name, value)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())

    def _points(self, X: Any) -> Array:
        dataset = self.dataset_
        if _is_frame(X):
            points = np.array(points_of_frame(X, dataset))
        elif all(column.is_plain for column in dataset.columns):
            points = _numbers(X, "X")
        else:
            raise BadInput("X should be a data frame, as the training data's columns were encoded")
        if points.ndim == 1 and dataset.dimension == 1:
            points = points[:, None]
        if points.ndim != 2 or points.shape[1] != dataset.dimension:
            raise BadInput(
                f"X should have rows of {dataset.dimension} inputs, and has the shape {points.shape}"
            )
        return points


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def _numbers(values: Any, name: str) -> Array:
    try:
        given = np.asarray(values)
        # Dates and durations count in days, whatever their array's own unit.
        if given.dtype.kind == "M":
            given = given - np.datetime64("1970-01-01")
        if given.dtype.kind == "m":
            given = given / np.timedelta64(1, "D")
        numbers = given.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise BadInput(f"{name} should hold numbers, in rows of one length: {error}") from None
    if not np.isfinite(numbers).all():
        first_row = np.argwhere(~np.isfinite(numbers))[0][0]
        raise BadInput(f"{name} holds NaN or infinity, first in row {first_row}")
    return numbers


def _dataset(x: Any, y: Array, columns: Sequence[Column] = ()) -> Dataset:
    return parse(Dataset, {"x": x, "y": y.tolist(), "columns": list(columns)}, "the data")


def _verified(kernel: Kernel, executor: KernelExecutor, dimension: int) -> CandidateBundle:
    if isinstance(kernel, CandidateBundle):
        candidate = kernel
    elif isinstance(kernel, Mapping):
        candidate = parse_candidate(dict(kernel), "the kernel")
    elif isinstance(kernel, str | PathLike):
        candidate = read_candidate(Path(kernel))
    else:
        raise BadInput(
            f"the kernel should be a candidate's file, a dict or a CandidateBundle, not {kernel!r:.80}"
        )
    evidence = verify(candidate, executor, VerificationPolicy(input_dimension=dimension))
    if evidence.failure and not evidence.can_be_scored:
        raise KernelFailure(f"{candidate.name} fails {evidence.failure.name}: {evidence.failure.detail}")
    return candidate


def _best_baseline(evaluator: GaussianProcessEvaluator, dataset: Dataset) -> FittedKernel:
    fits = []
    for candidate in standard(Task(dataset, "Regression.", evaluator)):
        try:
            fits.append(evaluator.fit(candidate, dataset))
        except KernelFailure:
            continue
    if not fits:
        raise KernelFailure("no baseline can be fitted to this data")
    return max(fits, key=lambda fitted: fitted.score)
