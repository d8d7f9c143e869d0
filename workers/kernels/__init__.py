"""Verifies, scores, tunes and discovers Gaussian-process kernels. docs/workers/kernels.md is the manual.

These are the names for extensions. They are imported on first use, so that commands start without SciPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workers.kernels.datasets import Dataset
    from workers.kernels.episodes import Episode, EpisodeEvaluator
    from workers.kernels.executor import KernelExecutor
    from workers.kernels.likelihood import GaussianProcessEvaluator
    from workers.kernels.policies import Limits, NoveltyPolicy, VerificationPolicy
    from workers.kernels.records import CandidateBundle, EvaluationRecord, KernelFailure
    from workers.kernels.regressor import KernelRegressor
    from workers.kernels.search.local import run_task
    from workers.kernels.tasks import Task

_HOMES = {
    "datasets": "Dataset",
    "episodes": "Episode EpisodeEvaluator",
    "executor": "KernelExecutor",
    "likelihood": "GaussianProcessEvaluator",
    "policies": "Limits NoveltyPolicy VerificationPolicy",
    "records": "CandidateBundle EvaluationRecord KernelFailure",
    "regressor": "KernelRegressor",
    "search.local": "run_task",
    "tasks": "Task",
}

__all__ = [
    "CandidateBundle",
    "Dataset",
    "Episode",
    "EpisodeEvaluator",
    "EvaluationRecord",
    "GaussianProcessEvaluator",
    "KernelExecutor",
    "KernelFailure",
    "KernelRegressor",
    "Limits",
    "NoveltyPolicy",
    "Task",
    "VerificationPolicy",
    "run_task",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
