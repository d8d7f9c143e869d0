"""The task `dataset`: explain one set of points."""

from typing import Any

from dispatch import parse
from workers.kernels.data.datasets import Dataset
from workers.kernels.data.dates import date_text
from workers.kernels.evaluators.likelihood import GaussianProcessEvaluator
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tasks import Task
from workers.kernels.tasks.options import DatasetOptions

_DESCRIBED_INPUTS = 32


def make_task(executor: KernelExecutor, options: dict[str, Any]) -> Task:
    chosen = parse(DatasetOptions, options, "options")
    dataset, _ = chosen.read()
    noises = " or ".join(map(str, chosen.noise))
    fitted = (
        f"a fitted amplitude and a noise variance of {noises}" if noises else "amplitude and noise fitted"
    )
    context = (
        f"Find a kernel for a regression dataset of {len(dataset.y)} points in {dataset.dimension} dimensions. "
        f"The inputs are not rescaled, and range over {', '.join(_ranges(dataset))}. "
        f"The targets are centred, and have standard deviation {dataset.arrays()[1].std():.4g}. "
        f"The score is the log marginal likelihood, with {fitted}, so the kernel's overall scale does not matter."
    )
    evaluator = GaussianProcessEvaluator(executor, chosen.noise, chosen.ahead)
    return Task(dataset, context, evaluator, novelty_policy=chosen.novelty_policy)


def _ranges(dataset: Dataset) -> list[str]:
    dated = {column.name for column in dataset.columns if column.kind == "date"}
    names = dataset.x_names or [f"x[{index}]" for index in range(dataset.dimension)]
    ranges = []
    for name, values in zip(names[:_DESCRIBED_INPUTS], dataset.arrays()[0].T, strict=False):
        low, high = values.min(), values.max()
        dates = f" (days since 1970: {date_text(low)} to {date_text(high)})" if name in dated else ""
        ranges.append(f"{name} [{low:.10g}, {high:.10g}]{dates}")
    return ranges
