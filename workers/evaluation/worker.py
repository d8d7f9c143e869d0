"""The `eval` worker: the parent of one acting and one judging card per task and repeat."""

import json
import time
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import TypedDict

from dispatch import Completed, Context, Failed, Outcome, Preflight, Spawned, Worker, digest
from workers.base.children import has_unfinished_children
from workers.evaluation.design import RECORDS, Design, StageAddress
from workers.evaluation.preflight.evaluation import EvalSettings, PreparedEvaluation, prepare_evaluation
from workers.evaluation.results.formats import json_line
from workers.evaluation.results.printing import headline
from workers.evaluation.results.summary import summarize
from workers.evaluation.schedules import RejudgeSchedule, Schedule
from workers.evaluation.suite import Suite
from workers.evaluation.tasks.choosing import choose_tasks
from workers.evaluation.tasks.reading import Task
from workers.evaluation.trials import Trial, first_refusal
from workers.llm.errors import ACCESS_REFUSED

# An evaluation stops if this many of its first trials all fail, unless the agent fails in different ways.
_PROBE_TRIALS = 5


class _EvalHandle(TypedDict):
    started: float
    # Whether only the first batch has been spawned, to see that anything works before the rest is paid for.
    probing: bool


class EvalWorker(Worker[EvalSettings]):
    config_type = EvalSettings
    prepared_type = PreparedEvaluation
    prepared: PreparedEvaluation
    queue = "pipelines"
    coordinates = True
    spawns_in_dry_run = True

    def preflight(self, check: Preflight) -> None:
        self.prepared = prepare_evaluation(self, check)

    def submit(self, card: Context) -> Outcome:
        first = islice(self._schedule(card).cards(), self._first_batch)
        return Spawned(chain.from_iterable(first), _EvalHandle(started=time.time(), probing=True), wake="any")

    def poll(self, card: Context) -> Outcome:
        handle: _EvalHandle = card.handle
        schedule = self._schedule(card)
        if not handle["probing"]:
            return self._report(card, schedule)
        # A record outlasts the attempt, so a retry does not probe again once the rest has been spawned.
        records = card.records(RECORDS)
        released = f"{card.path}//released"
        if records.get(released) is None:
            if outcome := self._wait_or_stop(card, schedule):
                return outcome
            records.put(released, True)
        rest = islice(schedule.cards(), self._first_batch, None)
        return Spawned(chain.from_iterable(rest), _EvalHandle(started=handle["started"], probing=False))

    @property
    def _suite(self) -> Suite:
        return self.prepared.suite

    @property
    def _first_batch(self) -> int:
        """Enough trials to keep the slots busy until the first few have shown that anything works."""
        return max(_PROBE_TRIALS, 2 * self._suite.concurrency)

    def _wait_or_stop(self, card: Context, schedule: Schedule) -> Outcome | None:
        """None once the first trials show that it is worth running the rest."""
        is_busy = has_unfinished_children(card)
        is_refused = first_refusal(card.children(state="failed")) is not None
        first = schedule.first_trials(_PROBE_TRIALS)
        has_succeeded = any(not trial.has_failed and trial.status != "pending" for trial in first)
        if has_succeeded and not is_refused:
            return None
        # Even when it is clear that we stop, those under way are left to finish: they may be paid for.
        if is_busy:
            return Spawned(handle=card.handle, wake="any")
        if is_refused:
            return self._report(card, schedule)
        cause = _common_cause(first) if len(first) == _PROBE_TRIALS else None
        if cause is None or _was_retried_unchanged(card):
            return None
        has_more = any(islice(schedule.cards(), self._first_batch, None))
        return self._report(card, schedule, stopped_by=cause if has_more else None)

    def _report(self, card: Context, schedule: Schedule, stopped_by: str | None = None) -> Outcome:
        refusal = first_refusal(card.children(state="failed"))
        summary, artifacts = summarize(
            card,
            schedule,
            self._suite,
            started_at=card.handle["started"],
            stopped_early=bool(refusal or stopped_by),
        )
        if refusal:
            code, message = ACCESS_REFUSED, f"stopped, because access was refused. {refusal}"
        elif stopped_by:
            code, message = "FAILING_ALIKE", f"stopped early: {stopped_by}"
        elif summary["errors"] == summary["runs"]:
            first = summary["failures"][0]["error"] if summary["failures"] else "there was none to judge"
            code, message = "ALL_RUNS_FAILED", f"every run failed. {first}"
        elif summary["no_verdict"] and not summary["rehearsal"]:
            code, message = "NO_VERDICT", f"there is no mean score: {summary['no_verdict']}"
        else:
            return Completed(headline(summary), summary, artifacts)
        return Failed(code, message, output=summary, artifacts=artifacts)

    def _schedule(self, card: Context) -> Schedule:
        records = card.records(RECORDS)
        recorded = records.get(card.path)
        if recorded is None:
            design = self._rejudge_design(card) if self.config.rejudge else self._new_design(card)
            recorded = records.put(card.path, design.model_dump())
        kind = RejudgeSchedule if self.config.rejudge else Schedule
        return kind(card, self._suite, Design(**recorded), reuse=self.config.reuse)

    def _new_design(self, card: Context) -> Design:
        settings = self.config
        tasks = self._suite.load_tasks()
        chosen = choose_tasks(tasks, settings)
        # A folder that an earlier stage hands on takes the place of the role's own adapter.
        if reference := card.folders.get("adapter"):
            label, commit = "folders.adapter", None
        else:
            arm = self.prepared.arms[card.params.get("arm", "adapter")]
            label, commit = arm.label, arm.commit
            reference = card.save(arm.path) if arm.path else None
        design = Design(
            config=str(settings.config),
            overrides=settings.overrides,
            split=settings.split or tasks.default_split,
            tasks=_save_tasks(card, chosen),
            task_count=len(chosen),
            sample_seed=(settings.seed or 0) if settings.sample else None,
            repeats=settings.repeats or self._suite.repeats,
            adapter=label,
            adapter_reference=reference,
            commit=commit,
            acted_in=StageAddress(run_id=card.run_id, stage=card.path),
            ran_in_containers=bool(self._suite.task_archives),
        )
        self._record_judge(design)
        return design

    def _rejudge_design(self, card: Context) -> Design:
        """The earlier evaluation's design, with today's config and judge."""
        design = Design(**card.inputs["design"])
        design.config = str(self.config.config)
        design.overrides = self.config.overrides
        # A corrected reference answer is part of today's judge.
        today = self._suite.load_tasks().tasks
        with card.fetch(design.tasks).open() as lines:
            answered = map(json.loads, lines)
            design.tasks = _save_tasks(card, (today.get(str(task["id"]), task) for task in answered))
        self._record_judge(design)
        return design

    def _record_judge(self, design: Design) -> None:
        design.judge_digest = self._suite.judge_digest
        design.judge_version = self._suite.judge_version()
        design.score_range = self._suite.score_range
        design.question_fields = self._suite.question_fields


def _save_tasks(card: Context, tasks: Iterable[Task]) -> str:
    file = card.workdir / "tasks.jsonl"
    with file.open("wb") as lines:
        lines.writelines(map(json_line, tasks))
    return card.save(file)


def _common_cause(failed: Sequence[Trial]) -> str | None:
    """Why the rest would fail too. An agent that fails in several ways may merely have met hard tasks."""
    if len({trial.failure_kind for trial in failed}) == 1:
        return f"the first five runs all failed alike. {failed[0].error}"
    if lost := [trial for trial in failed if trial.status != "error"]:
        return f"none of the first five runs could be judged. {lost[0].error}"
    return None


def _was_retried_unchanged(card: Context) -> bool:
    """Whether an earlier attempt stopped at these same failures. Retrying it then means "go on regardless"."""
    attempts = [child.attempt for child in islice(card.children(), 2 * _PROBE_TRIALS)]
    # A record keeps the first value that was put.
    stopped_in: int = card.records(RECORDS).put(f"{card.path}//stopped/{digest(attempts)}", card.attempt)
    return stopped_in != card.attempt
