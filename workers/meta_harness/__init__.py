"""Compare and refine harnesses from Python. docs/workers/meta-harness.md is the manual.

Names are imported on first use, so that `dispatch --help` starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workers.meta_harness.refine.evaluator import FleetEvaluator
    from workers.meta_harness.refine.proposers.request import ProposalRequest
    from workers.meta_harness.study.evaluating import evaluate_harness_candidate
    from workers.meta_harness.study.loop import run_harness_study, run_meta_harness
    from workers.meta_harness.study.records import TrialRecord
    from workers.meta_harness.study.results import (
        HarnessCandidate,
        HarnessCandidateTrials,
        HarnessStudyResult,
        MetaHarnessResult,
        MetaHarnessRound,
    )

_HOMES = {
    "refine.evaluator": "FleetEvaluator",
    "refine.proposers.request": "ProposalRequest",
    "study.evaluating": "evaluate_harness_candidate",
    "study.loop": "run_harness_study run_meta_harness",
    "study.records": "TrialRecord",
    "study.results": "HarnessCandidate HarnessCandidateTrials HarnessStudyResult MetaHarnessResult"
    " MetaHarnessRound",
}

__all__ = [
    "FleetEvaluator",
    "HarnessCandidate",
    "HarnessCandidateTrials",
    "HarnessStudyResult",
    "MetaHarnessResult",
    "MetaHarnessRound",
    "ProposalRequest",
    "TrialRecord",
    "evaluate_harness_candidate",
    "run_harness_study",
    "run_meta_harness",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    homes = [module for module, names in _HOMES.items() if name in names.split()]
    if not homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{homes[0]}"), name)
