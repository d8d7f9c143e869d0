"""The task `dataset`: explain one set of points."""

from typing import Any

from dispatch import parse
from workers.kernels.executor import KernelExecutor
from workers.kernels.likelihood import NOISE_GRID, GaussianProcessEvaluator
from workers.kernels.tasks import Task
from workers.kernels.tasks.options import DatasetOptions


def make_task(executor: KernelExecutor, options: dict[str, Any]) -> Task:
    chosen = parse(DatasetOptions, options, "options")
    dataset = chosen.read()
    x, y = dataset.arrays()
    noises = chosen.noise or NOISE_GRID
    ranges = ", ".join(f"[{column.min():.4g}, {column.max():.4g}]" for column in x.T[:32])
    context = (
        f"Find a kernel for a regression dataset of {len(y)} points in {dataset.dimension} dimensions. "
        f"The inputs are not rescaled, and range over {ranges}. "
        f"The targets are centred, and have standard deviation {y.std():.4g}. "
        f"The score is the log marginal likelihood at the best noise variance of {', '.join(map(str, noises))}. "
        "No amplitude is fitted, so the kernel must carry the scale of the targets."
    )
    evaluator = GaussianProcessEvaluator(executor, noises, chosen.ahead)
    return Task(dataset, context, evaluator, novelty_policy=chosen.novelty_policy)
