"""The task `forecast`: predict the continuation of evenly spaced series."""

from typing import Any

import numpy as np

from dispatch import parse
from workers.kernels.data.datasets import Dataset, is_constant
from workers.kernels.evaluators.episodes import Episode, EpisodeEvaluator, episode_seed
from workers.kernels.policies import VerificationPolicy
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tasks import Task
from workers.kernels.tasks.options import ForecastOptions


def make_task(executor: KernelExecutor, options: dict[str, Any]) -> Task:
    chosen = parse(ForecastOptions, options, "options")
    datasets = chosen.read()
    series = {name: dataset.y for name, dataset in datasets.items()}
    episodes = [
        _episode(name, values, episode_seed(chosen.split, family, number), chosen)
        for family, (name, values) in enumerate(series.items())
        for number in range(chosen.episodes)
    ]
    lengths = ", ".join(str(len(values)) for values in series.values())
    context = (
        f"Find a kernel that forecasts time series {chosen.horizon} steps ahead. The series have {lengths} values. "
        "The one input is time, with each whole series spread evenly over [0, 1]. An episode trains on the start of "
        "a series, which may be reversed and has a little noise added. Targets are standardised, and amplitude and "
        "noise are fitted. The score is minus the mean CRPS of the forecasts."
    )
    notes = [f"{name}: {note}" for name, dataset in datasets.items() for note in dataset.notes]
    first, *others = datasets.values()
    return Task(
        Dataset(x=episodes[0].x_train.tolist(), y=episodes[0].y_train.tolist(), notes=notes),
        context,
        EpisodeEvaluator(executor, episodes, chosen.split),
        VerificationPolicy(trials=2, contract_trials=1, input_dimensions=(1, 2, 4, 8)),
        chosen.novelty_policy,
        # Without a column of times, new rows could not say where they lie.
        training_data=first if first.columns and not others else None,
    )


def _episode(family: str, series: list[float], seed: int, options: ForecastOptions) -> Episode:
    rng = np.random.default_rng(seed)
    count = int(rng.integers(options.min_train_points, len(series) - options.horizon + 1))
    is_reversed = rng.integers(0, 2)
    values = np.array(series[::-1] if is_reversed else series)
    training = values[:count]
    # A series may start flat, as a count does before the first case. The whole series then gives the scale.
    deviation = float(values.std() if is_constant(training.tolist()) else training.std())
    noise = rng.normal(0, rng.uniform(0, 0.04) * deviation, count)
    x = np.linspace(0, 1, len(values))[:, None]
    centred = values - training.mean()
    test = slice(count, count + options.horizon)
    return Episode(
        f"{family}:seed-{seed}",
        x[:count],
        (centred[:count] + noise) / deviation,
        x[test],
        centred[test] / deviation,
    )
