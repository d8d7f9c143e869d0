"""Scores a kernel by how well it predicts points that it was not fitted to."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, TypedDict

import numpy as np
from scipy.special import ndtr

from dispatch import BadInput
from workers.kernels.arrays import Array
from workers.kernels.data.datasets import Dataset
from workers.kernels.maths.regression import Regression, normal_density
from workers.kernels.plots import Plot, curve_plot, scatter_plot
from workers.kernels.records import HELD_OUT_CRPS, CandidateBundle, EvaluationRecord, KernelFailure
from workers.kernels.sandbox.executor import KernelExecutor

Split = Literal["train", "validation", "test"]

AMPLITUDES = (0.1, 0.3, 1.0, 3.0)
NOISES = (1e-4, 1e-3, 1e-2, 1e-1)
_SEED_OFFSETS = {"train": 0, "validation": 10_000, "test": 20_000}


@dataclass(frozen=True)
class Episode:
    """Named FAMILY:ANYTHING. The inputs are n by d, and the targets are standardised."""

    name: str
    x_train: Array
    y_train: Array
    x_test: Array
    y_test: Array


class EpisodeResult(TypedDict):
    """An item of an evaluation's `metadata["tasks"]`. Kernaut calls an episode a task."""

    task: str
    crps: float
    # The mean negative log predictive density.
    nlpd: float
    rmse: float
    train_nll: float
    noise: float
    amplitude: float
    condition_number: float
    # The CRPS with amplitude and noise fitted continuously, instead of picked from the grid.
    fitted_crps: float
    runtime_seconds: float


def episode_seed(split: Split, family: int, episode: int) -> int:
    return _SEED_OFFSETS[split] + 1000 * family + episode


def deviation_of(values: Array) -> float:
    """What to divide by in standardising. Constant values are left as they are."""
    deviation = float(values.std())
    return deviation if deviation >= 1e-8 else 1.0


def mean_crps(mean: Array, variance: Array, truth: Array) -> float:
    """The continuous ranked probability score of normal predictions. Lower is better."""
    deviation = np.sqrt(variance)
    z = (truth - mean) / deviation
    return float(
        np.mean(deviation * (z * (2 * ndtr(z) - 1) + 2 * normal_density(z) - 1 / math.sqrt(math.pi)))
    )


class EpisodeEvaluator:
    """Minus the mean CRPS over the episodes. Amplitude and noise are picked on each one's training points.

    A kernel that fails an episode has no score, because any figure in its place could beat an honest one.
    """

    def __init__(self, executor: KernelExecutor, episodes: Sequence[Episode], split: str = "train") -> None:
        if not episodes:
            raise BadInput("an EpisodeEvaluator needs at least one episode")
        self._executor = executor
        self._episodes = list(episodes)
        self._split = split

    @property
    def cache_key(self) -> object:
        content = hashlib.sha256()
        for each in self._episodes:
            for array in map(np.asarray, (each.x_train, each.y_train, each.x_test, each.y_test)):
                content.update(f"{each.name}{array.shape}".encode() + array.tobytes())
        return ["episodes", self._split, content.hexdigest()]

    def evaluate(self, candidate: CandidateBundle, dataset: Dataset | None = None) -> EvaluationRecord:
        started = time.monotonic()
        results: list[EpisodeResult] = []
        for episode in self._episodes:
            try:
                results.append(self._score_episode(candidate, episode))
            except KernelFailure as failure:
                message = f"it fails the episode {episode.name}: {failure}"
                raise KernelFailure(message, out_of_time=failure.out_of_time) from None

        def mean(figure: Literal["crps", "nlpd", "rmse", "train_nll", "noise", "fitted_crps"]) -> float:
            return fmean(result[figure] for result in results)

        return EvaluationRecord(
            candidate_id=candidate.candidate_id,
            score=-mean("crps"),
            grid_score=-mean("crps"),
            negative_log_likelihood=mean("train_nll"),
            runtime_seconds=time.monotonic() - started,
            jitter=mean("noise"),
            condition_number=max(result["condition_number"] for result in results),
            metadata={
                "objective": HELD_OUT_CRPS,
                "split": self._split,
                "task_count": len(results),
                "successful_tasks": len(results),
                "failed_tasks": 0,
                "mean_crps": mean("crps"),
                "mean_nlpd": mean("nlpd"),
                "mean_rmse": mean("rmse"),
                "failures": [],
                "tasks": results,
            },
            fitted={"score": -mean("fitted_crps")},
        )

    def plot(self, candidate: CandidateBundle, dataset: Dataset, evaluation: EvaluationRecord) -> Plot:
        """Of the first episode."""
        episode = self._episodes[0]
        result: EpisodeResult = evaluation.metadata["tasks"][0]
        mean, variance = self._regression(candidate, episode).predict(result["amplitude"], result["noise"])
        deviation = np.sqrt(variance)
        title = f"Held-out points of {episode.name}"
        label = "y, standardised"
        if episode.x_test.shape[1] > 1:
            return scatter_plot(title, label, episode.y_test, mean, deviation)
        seen = (episode.x_train[:, 0], episode.y_train)
        order = np.argsort(episode.x_test[:, 0])
        x = episode.x_test[order, 0]
        truth = episode.y_test[order]
        return curve_plot(title, ("x", label), seen, x, mean[order], deviation[order], truth)

    def _regression(self, candidate: CandidateBundle, episode: Episode) -> Regression:
        gram = self._executor.gram(candidate, np.vstack([episode.x_train, episode.x_test]))
        return Regression(gram, episode.y_train)

    def _score_episode(self, candidate: CandidateBundle, episode: Episode) -> EpisodeResult:
        started = time.monotonic()
        regression = self._regression(candidate, episode)
        fit = regression.best_on_grid(AMPLITUDES, NOISES)
        mean, variance = regression.predict(fit.amplitude, fit.noise)
        with np.errstate(all="ignore"):
            squared_errors = (episode.y_test - mean) ** 2
            crps = mean_crps(mean, variance, episode.y_test)
            nlpd = float(np.mean(np.log(2 * math.pi * variance) + squared_errors / variance) / 2)
            rmse = math.sqrt(squared_errors.mean())
        if not all(map(math.isfinite, (crps, nlpd, rmse))):
            raise KernelFailure("its prediction errors are not finite")
        return {
            "task": episode.name,
            "crps": crps,
            "nlpd": nlpd,
            "rmse": rmse,
            "train_nll": fit.nll,
            "noise": fit.noise,
            "amplitude": fit.amplitude,
            "condition_number": fit.condition_number,
            "fitted_crps": _fitted_crps(regression, episode.y_test) or crps,
            "runtime_seconds": time.monotonic() - started,
        }


def _fitted_crps(regression: Regression, truth: Array) -> float | None:
    """None if it cannot be had: the continuous fit must not fail an episode that the grid has passed."""
    if (fit := regression.best_continuous()) is None:
        return None
    try:
        return mean_crps(*regression.predict(fit.amplitude, fit.noise), truth)
    except KernelFailure:
        return None
