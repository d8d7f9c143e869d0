"""Verifies and scores candidates for one task, and caches every result."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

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
# With fewer points, storing the score of a baseline's trial takes about as long as computing it again.
_POINTS_WORTH_STORING = 400


class _Computed(NamedTuple):
    # A JSON value.
    value: Any
    # False if a time limit shaped the value, since another try may give another. It is then not cached.
    is_repeatable: bool = True


@dataclass
class Scorer:
    """Results are cached by a candidate's content, the dataset, the evaluator, the limits and the isolation.

    They go in `across_runs`. An evaluator with no `cache_key` may have changed since an earlier run, so its results go
    in `within_run`.
    """

    executor: KernelExecutor
    policy: VerificationPolicy
    task: Task | None = None
    across_runs: RecordStore = field(default_factory=MemoryRecords)
    within_run: RecordStore = field(default_factory=MemoryRecords)
    cache_misses: int = 0

    def verify(self, candidate: CandidateBundle, *, stressed: bool = False) -> EvidenceRecord:
        def check() -> _Computed:
            evidence = verify(candidate, self.executor, self.policy)
            follows_source_rules = evidence.checks[0].passed
            # A candidate that fails on the standard inputs may still be sound on the data's, so it is stressed too.
            if stressed and follows_source_rules and not evidence.ran_out_of_time:
                x = self.task.dataset.arrays()[0] if self.task else None
                cases = stress(candidate, self.executor, self.policy.dimensions[0], x)
                evidence = evidence.model_copy(update={"stress": cases})
            return _Computed(evidence.as_json(), is_repeatable=not evidence.ran_out_of_time)

        stress_key = [self._data_digest] if stressed else False
        query = ["evidence", self.policy.model_dump(), stress_key]
        found = self._cached(self.across_runs, candidate, query, check)
        return EvidenceRecord.model_validate(found | {"candidate_id": candidate.candidate_id})

    def evaluate(self, candidate: CandidateBundle, *, as_trial: bool = False) -> EvaluationRecord:
        """Raises KernelFailure."""
        task = self.required_task
        evaluator = task.trial_evaluator if as_trial else task.evaluator

        def score() -> _Computed:
            started = time.monotonic()
            record = evaluator.evaluate(candidate, task.dataset)
            if not isinstance(record, EvaluationRecord) or record.candidate_id != candidate.candidate_id:
                raise BadInput("the task's evaluator must return an EvaluationRecord with the candidate's id")
            if record.failed_episodes:
                message = f"it fails {record.failed_episodes} episodes"
                raise KernelFailure(message, out_of_time=record.ran_out_of_time)
            document = record.as_json()
            document["runtime_seconds"] = record.runtime_seconds or time.monotonic() - started
            return _Computed(document, is_repeatable=not record.ran_out_of_time)

        found = self._cached_for(evaluator, candidate, "evaluation", score)
        return EvaluationRecord.model_validate(found | {"candidate_id": candidate.candidate_id})

    def scored(self, entry: Entry) -> Entry:
        """The entry with its evaluation, or with the reason why it has none."""
        try:
            return replace(entry, evaluation=self.evaluate(entry.candidate))
        except KernelFailure as failure:
            return replace(entry, error=f"it cannot be scored: {failure}")

    def held_out_accuracy(self, entry: Entry, rows: HeldOutRows) -> Accuracy:
        """How well a scored entry predicts these rows. Raises KernelFailure."""
        task = self.required_task
        evaluator = task.evaluator
        evaluation = entry.evaluation
        assert evaluation is not None and isinstance(evaluator, GaussianProcessEvaluator)

        def measure() -> _Computed:
            fitted = evaluator.restore(entry.candidate, task.dataset, evaluation)
            mean, deviation = fitted.predict(np.array(rows.x))
            return _Computed(accuracy(np.array(rows.y), mean, deviation))

        query = ["test", digest([rows.x, rows.y])]
        figures: Accuracy = self._cached_for(evaluator, entry.candidate, query, measure)
        return figures

    def plot(self, candidate: CandidateBundle, evaluation: EvaluationRecord) -> Plot | None:
        """None if the evaluator makes no plots, or the candidate fails on the plot's points."""
        task = self.required_task
        make_plot = getattr(task.evaluator, "plot", None)
        if make_plot is None:
            return None

        def compute() -> _Computed:
            return _Computed(make_plot(candidate, task.dataset, evaluation))

        query = ["plot", [column.model_dump() for column in task.dataset.columns], task.dataset.y_name]
        try:
            plot: Plot | None = self._cached_for(task.evaluator, candidate, query, compute)
        except KernelFailure:
            return None
        return plot

    def fingerprint(self, candidate: CandidateBundle) -> Array | None:
        """None if the candidate does not run in the probes' dimensions."""

        def compute() -> _Computed:
            try:
                return _Computed(novelty.fingerprint(candidate, self.executor).tolist())
            except KernelFailure as failure:
                # The cache cannot hold None, so an empty list stands for a failure.
                return _Computed([], is_repeatable=not failure.out_of_time)

        found = self._cached(self.across_runs, candidate, "fingerprint", compute)
        return np.array(found) if found else None

    @property
    def required_task(self) -> Task:
        if self.task is None:
            raise BadInput("scoring needs data or a task")
        return self.task

    @property
    def fits_amplitude(self) -> bool:
        return isinstance(self.required_task.trial_evaluator, GaussianProcessEvaluator)

    @property
    def task_for_baselines(self) -> Task:
        """The task, with a `parameter_evaluator` that caches, so that a long fit of baselines survives a restart."""
        task = self.required_task
        if type(task.evaluator) is GaussianProcessEvaluator and len(task.dataset.y) < _POINTS_WORTH_STORING:
            return task
        return replace(task, parameter_evaluator=_CachedTrialEvaluator(self))

    @cached_property
    def _data_digest(self) -> str | None:
        return self.task.dataset.content_digest if self.task else None

    def _cached_for(
        self, evaluator: Evaluator, candidate: CandidateBundle, query: Any, compute: Callable[[], _Computed]
    ) -> Any:
        """For a result that depends on the evaluator."""
        kind = type(evaluator)
        # An inherited key says nothing of what the subclass does.
        has_own_key = "cache_key" in vars(kind) or "cache_key" in getattr(evaluator, "__dict__", ())
        if has_own_key:
            settings = [kind.__module__, kind.__qualname__, getattr(evaluator, "cache_key")]  # noqa: B009
            return self._cached(self.across_runs, candidate, [query, self._data_digest, settings], compute)
        is_main_evaluator = evaluator is self.required_task.evaluator
        return self._cached(self.within_run, candidate, [query, is_main_evaluator], compute)

    def _cached(
        self, cache: RecordStore, candidate: CandidateBundle, query: Any, compute: Callable[[], _Computed]
    ) -> Any:
        """`query` is a JSON value that says what is computed, and is part of the cache's key."""
        conditions = [_RULES_VERSION, self.executor.limits.model_dump(), self.executor.isolation.name]
        key = digest([candidate.content_digest, query, conditions])
        if (found := cache.get(key)) is not None:
            return found
        self.cache_misses += 1
        value, is_repeatable = compute()
        if is_repeatable and value is not None:
            return cache.put(key, value)
        return value


@dataclass(frozen=True)
class _CachedTrialEvaluator:
    scorer: Scorer

    def evaluate(self, candidate: CandidateBundle, dataset: Dataset) -> EvaluationRecord:
        task = self.scorer.required_task
        if dataset is task.dataset:
            return self.scorer.evaluate(candidate, as_trial=True)
        return task.trial_evaluator.evaluate(candidate, dataset)


def policy_for(task: Task, seed: int) -> VerificationPolicy:
    return task.verification_policy or VerificationPolicy(input_dimension=task.dataset.dimension, seed=seed)
