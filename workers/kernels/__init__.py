"""Verifies, scores, tunes and discovers Gaussian-process kernels. docs/reference/kernels.md is the manual.

These are the names for extensions. They are imported on first use, so that commands start without SciPy.
"""

from typing import TYPE_CHECKING

from dispatch.lazy import lazy_exports

if TYPE_CHECKING:
    from workers.kernels.data.datasets import Dataset as Dataset
    from workers.kernels.evaluators.episodes import Episode as Episode, EpisodeEvaluator as EpisodeEvaluator
    from workers.kernels.evaluators.likelihood import GaussianProcessEvaluator as GaussianProcessEvaluator
    from workers.kernels.policies import (
        Limits as Limits,
        NoveltyPolicy as NoveltyPolicy,
        VerificationPolicy as VerificationPolicy,
    )
    from workers.kernels.prediction.regressor import KernelRegressor as KernelRegressor
    from workers.kernels.records import (
        CandidateBundle as CandidateBundle,
        EvaluationRecord as EvaluationRecord,
        KernelFailure as KernelFailure,
    )
    from workers.kernels.sandbox.executor import KernelExecutor as KernelExecutor
    from workers.kernels.search.local import run_task as run_task
    from workers.kernels.tasks import Task as Task
else:
    __getattr__ = lazy_exports(__name__)
