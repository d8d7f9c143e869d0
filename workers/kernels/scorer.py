"""Verifying and scoring for one task, without doing anything twice."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dispatch import BadInput, digest
from workers.kernels.arrays import Array
from workers.kernels.cache import MemoryRecords, RecordStore
from workers.kernels.data.datasets import Dataset
from workers.kernels.data.held_out import HeldOutRows
from workers.kernels.evaluators.fitted import accuracy
from workers.kernels.evaluators.likelihood import GaussianProcessEvaluator
from workers.kernels.plots import Plot
from workers.kernels.policies import VerificationPolicy
from workers.kernels.records import CandidateBundle, EvaluationRecord, EvidenceRecord, KernelFailure
from workers.kernels.results.archive import Entry
from workers.kernels.results.verdicts import Accuracy
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.tasks import Evaluator, Task
from workers.kernels.verification import novelty
from workers.kernels.verification.checks import verify
from workers.kernels.verification.stress import stress

# Raise this with any change to a verdict or a figure, so that older results are not reused.
_RULES_VERSION = 2
# With fewer, a setting of a grid is scored about as quickly as its score is stored.
_POINTS_WORTH_STORING = 400


@dataclass
class Scorer:
    """Results are kept by a candidate's content, the dataset, the evaluator, the limits and the isolation.

    They go in `across_runs`. An evaluator with no `cache_key` may have changed since an earlier run, so its results go
    in `within_run`.
    """

    executor: KernelExecutor
    policy: VerificationPolicy
    task: Task | None = None
    across_runs: RecordStore = field(default_factory=MemoryRecords)
    within_run: RecordStore = field(default_factory=MemoryRecords)
    misses: int = 0

    def verify(self, candidate: CandidateBundle, *, stressed: bool = False) -> EvidenceRecord:
        def check() -> tuple[Any, bool]:
            evidence = verify(candidate, self.executor, self.policy)
            # One that fails on the standard inputs may still be sound on the data's, which is worth knowing.
            if stressed and evidence.checks[0].passed and not evidence.ran_out_of_time:
                x = self.task.dataset.arrays()[0] if self.task else None
                cases = stress(candidate, self.executor, self.policy.dimensions[0], x)
                evidence = evidence.model_copy(update={"stress": cases})
            return evidence.as_json(), not evidence.ran_out_of_time

        asked = ["evidence", self.policy.model_dump(), stressed and [self._data_digest]]
        found = self._once(self.across_runs, candidate, asked, check)
        return EvidenceRecord.model_validate(found | {"candidate_id": candidate.candidate_id})

    def evaluate(self, candidate: CandidateBundle, *, as_trial: bool = False) -> EvaluationRecord:
        """Raises KernelFailure."""
        task = self.needed_task
        evaluator = (as_trial and task.parameter_evaluator) or task.evaluator

        def score() -> tuple[Any, bool]:
            started = time.monotonic()
            record = evaluator.evaluate(candidate, task.dataset)
            if not isinstance(record, EvaluationRecord) or record.candidate_id != candidate.candidate_id:
                raise BadInput("the task's evaluator must return an EvaluationRecord with the candidate's id")
            if record.failed_episodes:
                message = f"it fails {record.failed_episodes} episodes"
                raise KernelFailure(message, out_of_time=record.ran_out_of_time)
            timed = {"runtime_seconds": record.runtime_seconds or time.monotonic() - started}
            return record.as_json() | timed, not record.ran_out_of_time

        found = self._once_for(evaluator, candidate, "evaluation", score)
        return EvaluationRecord.model_validate(found | {"candidate_id": candidate.candidate_id})

    def scored(self, entry: Entry) -> Entry:
        """The entry with its evaluation, or with the reason why it has none."""
        try:
            return replace(entry, evaluation=self.evaluate(entry.candidate))
        except KernelFailure as failure:
            return replace(entry, error=f"it cannot be scored: {failure}")

    def test(self, entry: Entry, rows: HeldOutRows) -> Accuracy:
        """How well a scored entry predicts these rows. Raises KernelFailure."""
        task, candidate, evaluation = self.needed_task, entry.candidate, entry.evaluation
        evaluator = task.evaluator
        assert evaluation is not None and isinstance(evaluator, GaussianProcessEvaluator)

        def measure() -> tuple[Any, bool]:
            fitted = evaluator.restore(candidate, task.dataset, evaluation)
            return accuracy(np.array(rows.y), *fitted.predict(np.array(rows.x))), True

        figures: Accuracy = self._once_for(evaluator, candidate, ["test", digest([rows.x, rows.y])], measure)
        return figures

    def plot(self, candidate: CandidateBundle, evaluation: EvaluationRecord) -> Plot | None:
        task = self.needed_task
        if (make := getattr(task.evaluator, "plot", None)) is None:
            return None
        asked = ["plot", [column.model_dump() for column in task.dataset.columns], task.dataset.y_name]
        try:
            plot: Plot | None = self._once_for(
                task.evaluator, candidate, asked, lambda: (make(candidate, task.dataset, evaluation), True)
            )
        except KernelFailure:
            return None
        return plot

    def fingerprint(self, candidate: CandidateBundle) -> Array | None:
        """None if the candidate does not run in the probes' dimensions."""

        def take() -> tuple[Any, bool]:
            try:
                return novelty.fingerprint(candidate, self.executor).tolist(), True
            except KernelFailure as failure:
                return [], not failure.out_of_time

        return (
            np.array(found)
            if (found := self._once(self.across_runs, candidate, "fingerprint", take))
            else None
        )

    @property
    def needed_task(self) -> Task:
        if self.task is None:
            raise BadInput("scoring needs data or a task")
        return self.task

    @property
    def fits_amplitude(self) -> bool:
        task = self.needed_task
        return isinstance(task.parameter_evaluator or task.evaluator, GaussianProcessEvaluator)

    @property
    def task_for_baselines(self) -> Task:
        """The task, with a `parameter_evaluator` that remembers, so that a long grid survives a restart."""
        task = self.needed_task
        if type(task.evaluator) is GaussianProcessEvaluator and len(task.dataset.y) < _POINTS_WORTH_STORING:
            return task
        return replace(task, parameter_evaluator=_CachedTrialEvaluator(self))

    @cached_property
    def _data_digest(self) -> str | None:
        return self.task.dataset.content_digest if self.task else None

    def _once_for(
        self,
        evaluator: Evaluator,
        candidate: CandidateBundle,
        asked: Any,
        work: Callable[[], tuple[Any, bool]],
    ) -> Any:
        kind = type(evaluator)
        # An inherited key says nothing of what the subclass does.
        if "cache_key" in {*vars(kind), *getattr(evaluator, "__dict__", ())}:
            settings = [kind.__module__, kind.__qualname__, getattr(evaluator, "cache_key")]  # noqa: B009
            return self._once(self.across_runs, candidate, [asked, self._data_digest, settings], work)
        return self._once(self.within_run, candidate, [asked, evaluator is self.needed_task.evaluator], work)

    def _once(
        self,
        records: RecordStore,
        candidate: CandidateBundle,
        asked: Any,
        work: Callable[[], tuple[Any, bool]],
    ) -> Any:
        """`work` returns a JSON value, and whether it would come out the same another time."""
        conditions = [_RULES_VERSION, self.executor.limits.model_dump(), self.executor.isolation.name]
        key = digest([candidate.content_digest, asked, conditions])
        if (found := records.get(key)) is not None:
            return found
        self.misses += 1
        value, is_repeatable = work()
        return records.put(key, value) if is_repeatable and value is not None else value


@dataclass(frozen=True)
class _CachedTrialEvaluator:
    scorer: Scorer

    def evaluate(self, candidate: CandidateBundle, dataset: Dataset) -> EvaluationRecord:
        task = self.scorer.needed_task
        if dataset is task.dataset:
            return self.scorer.evaluate(candidate, as_trial=True)
        return (task.parameter_evaluator or task.evaluator).evaluate(candidate, dataset)


def policy_for(task: Task, seed: int) -> VerificationPolicy:
    return task.verification_policy or VerificationPolicy(input_dimension=task.dataset.dimension, seed=seed)
