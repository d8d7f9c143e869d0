"""Compare and refine harnesses from Python. docs/reference/meta-harness.md is the manual.

Names are imported on first use, so that `dispatch --help` starts quickly.
"""

from typing import TYPE_CHECKING

from dispatch.lazy import lazy_exports

if TYPE_CHECKING:
    from workers.meta_harness.refine.proposers.request import ProposalRequest as ProposalRequest
    from workers.meta_harness.study.evaluator import evaluate_harness_candidate as evaluate_harness_candidate
    from workers.meta_harness.study.fleet_evaluator import FleetEvaluator as FleetEvaluator
    from workers.meta_harness.study.loop import (
        run_harness_study as run_harness_study,
        run_meta_harness as run_meta_harness,
    )
    from workers.meta_harness.study.records import TrialRecord as TrialRecord
    from workers.meta_harness.study.results import (
        HarnessCandidate as HarnessCandidate,
        HarnessCandidateTrials as HarnessCandidateTrials,
        HarnessStudyResult as HarnessStudyResult,
        MetaHarnessResult as MetaHarnessResult,
        MetaHarnessRound as MetaHarnessRound,
    )
else:
    __getattr__ = lazy_exports(__name__)
