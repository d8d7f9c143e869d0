"""The task `black-box`: model test functions whose inputs are hidden behind a random warp."""

import hashlib
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from scipy.special import expit, logit

from dispatch import parse
from workers.kernels.arrays import Array
from workers.kernels.data.datasets import Dataset
from workers.kernels.evaluators.episodes import (
    AMPLITUDES,
    NOISES,
    Episode,
    EpisodeEvaluator,
    Split,
    deviation_of,
    episode_seed,
)
from workers.kernels.maths.regression import Regression, expected_improvement
from workers.kernels.policies import VerificationPolicy
from workers.kernels.records import CandidateBundle, EvaluationRecord, KernelFailure
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tasks import Task, objectives
from workers.kernels.tasks.options import BlackBoxOptions

_TEST_POINTS = 32
_STEPS = 8
_POOL_POINTS = 128
_FAILED_REGRET = _STEPS + 1.0
_CONTEXT = (
    "Find one kernel that serves Bayesian optimisation across unknown functions of 2 to 8 inputs in [0, 1]. "
    "Inputs may be warped, coupled or irrelevant, and there are only 12 to 24 training points. Targets are "
    "standardised, and amplitude and noise are fitted. The score is minus the mean CRPS on held-out points. "
    "The kernel must work in any dimension."
)


class _Problem:
    """An objective behind idle, permuted, reflected, bent and coupled inputs."""

    def __init__(self, objective: objectives.Objective, seed: int) -> None:
        rng = np.random.default_rng(seed)
        used = len(objective.box)
        self.objective = objective
        self.name = f"{objective.name}:seed-{seed}"
        idle = min(int(rng.integers(0, 3)), 8 - used)
        self.dimension = used + idle
        order = rng.permutation(used)
        self._reflected = rng.integers(0, 2, used).astype(bool)
        self._powers = rng.uniform(0.75, 1.25, used)
        self._columns = rng.choice(self.dimension, used, replace=False)[order]
        self._couplings = rng.uniform(-1.5, 1.5, used - 1)

    def __call__(self, x: Array) -> Array:
        unit = x[:, self._columns]
        unit = np.where(self._reflected, 1 - unit, unit) ** self._powers
        for column, coupling in enumerate(self._couplings, start=1):
            unit[:, column] = expit(logit(unit[:, column]) + coupling * (unit[:, column - 1] - 0.5))
        return self.objective.reward(unit)

    def rng(self, purpose: str) -> np.random.Generator:
        hashed = hashlib.sha256(f"{self.name}|{purpose}".encode()).digest()
        return np.random.default_rng(int.from_bytes(hashed[:8]))

    def episode(self) -> Episode:
        count = 8 + 2 * self.dimension
        x = self.rng("predictive").uniform(size=(count + _TEST_POINTS, self.dimension))
        y = self(x)
        y = (y - y[:count].mean()) / deviation_of(y[:count])
        return Episode(self.name, x[:count], y[:count], x[count:], y[count:])


class _RegretEvaluator(EpisodeEvaluator):
    """Adds a short Bayesian optimisation of one problem of each family, as `metadata["bo"]`. The score is the same."""

    def __init__(self, executor: KernelExecutor, episodes: Sequence[Episode], split: Split) -> None:
        super().__init__(executor, episodes, split)
        self._problems = _problems(split, 1)

    @property
    def cache_key(self) -> object:
        return ["regret", super().cache_key]

    def evaluate(self, candidate: CandidateBundle, dataset: Dataset | None = None) -> EvaluationRecord:
        record = super().evaluate(candidate, dataset)
        traces, failures = [], []
        for problem in self._problems:
            try:
                traces.append(self._regrets(candidate, problem))
            except KernelFailure as failure:
                traces.append([_FAILED_REGRET])
                failures.append(
                    {"task": problem.name, "error": str(failure), "out_of_time": failure.out_of_time}
                )
        regret = {
            "regret_auc": fmean(map(fmean, traces)),
            "final_regret": fmean(trace[-1] for trace in traces),
            "failures": failures,
        }
        return record.model_copy(update={"metadata": record.metadata | {"bo": regret}})

    def _regrets(self, candidate: CandidateBundle, problem: _Problem) -> list[float]:
        """After each step, the share of the first gap to the optimum that is left."""
        rng = problem.rng("bo")
        optimum = -problem.objective.minimum
        x = rng.uniform(size=(4 + 2 * problem.dimension, problem.dimension))
        y = problem(x)
        first_gap = max(optimum - y.max(), 1e-8)
        regrets = []
        for _ in range(_STEPS):
            pool = rng.uniform(size=(_POOL_POINTS, problem.dimension))
            standardised = (y - y.mean()) / deviation_of(y)
            regression = Regression(self._executor.gram(candidate, np.vstack([x, pool])), standardised)
            fit = regression.best_on_grid(AMPLITUDES, NOISES)
            improvement = expected_improvement(
                *regression.predict(fit.amplitude, fit.noise), standardised.max()
            )
            x = np.vstack([x, pool[improvement.argmax()]])
            y = np.append(y, problem(x[-1:]))
            regrets.append(float(max(optimum - y.max(), 0) / first_gap))
        return regrets


def make_task(executor: KernelExecutor, options: dict[str, Any]) -> Task:
    chosen = parse(BlackBoxOptions, options, "options")
    episodes = [problem.episode() for problem in _problems(chosen.split, chosen.episodes)]
    predictive = EpisodeEvaluator(executor, episodes, chosen.split)
    return Task(
        Dataset(x=episodes[0].x_train.tolist(), y=episodes[0].y_train.tolist()),
        _CONTEXT,
        _RegretEvaluator(executor, episodes, chosen.split) if chosen.regret else predictive,
        VerificationPolicy(trials=2, contract_trials=1, input_dimensions=(2, 5, 6, 8)),
        chosen.novelty_policy,
        parameter_evaluator=predictive,
    )


def _problems(split: Split, count: int) -> list[_Problem]:
    families = objectives.TEST if split == "test" else objectives.TRAINING
    return [
        _Problem(objective, episode_seed(split, family, number))
        for family, objective in enumerate(families)
        for number in range(count)
    ]
