"""The `eval` worker: the parent of one acting and one judging card per task and repeat."""

import json
import time
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from dispatch import (
    Completed,
    Config,
    Context,
    Failed,
    NodePath,
    Outcome,
    Preflight,
    Spawned,
    Worker,
    digest,
)
from workers.base.children import has_unfinished_children
from workers.evaluation.arms import Arm, find_arm, no_such_arm, refuse_other_params
from workers.evaluation.config import EvalConfig, load_config
from workers.evaluation.results.comparison import another_judge
from workers.evaluation.results.summary import RowWriter, Tally, json_line, likeness, result_row
from workers.evaluation.schedules import RECORDS, Design, Place, Rejudging, Schedule
from workers.evaluation.suite import Suite, acting_settings, define_suite
from workers.evaluation.tasks.checks import check_tasks, question_fields, refuse_overlap
from workers.evaluation.tasks.identity import originals_of, tasks_digest
from workers.evaluation.tasks.reading import Task
from workers.evaluation.trials import Trial, first_refusal
from workers.llm.errors import ACCESS_REFUSED

# An evaluation stops if this many of its first runs all fail, unless the agent fails in different ways.
_PROBE = 5
# A run holds two million cards.
_MOST_TRIALS = 990_000


class EarlierRun(BaseModel):
    name: str
    judge_digest: str | None


class EvalSettings(Config):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    config: NodePath
    overrides: list[str] = []
    adapter: str = "none"
    # The adapter of stages whose params say `arm: baseline`.
    baseline: str | None = None
    split: str | None = None
    repeats: int | None = Field(None, ge=1)
    limit: int | None = Field(None, ge=1)
    reuse: bool = False
    # Files and folders that the agent's and the judge's snapshots leave out.
    leave_out: list[NodePath] = []
    rejudge: Place | None = None
    # An evaluation that this one must be comparable with.
    compared_with: EarlierRun | None = None


class PreparedEvaluation(BaseModel):
    suite: Suite
    arms: dict[str, Arm] = {}


class EvalWorker(Worker[EvalSettings]):
    config_type = EvalSettings
    prepared_type = PreparedEvaluation
    prepared: PreparedEvaluation
    queue = "pipelines"
    coordinates = True
    spawns_in_dry_run = True

    def preflight(self, check: Preflight) -> None:
        settings = self.config
        config = load_config(settings.config, settings.overrides)
        suite, tasks = define_suite(
            check, str(self.role.name), config, self.environment, acts=not settings.rejudge
        )
        suite.question_fields = question_fields(config, list(tasks.tasks.values()))
        self.prepared = prepared = PreparedEvaluation(suite=suite)
        for path in settings.leave_out:
            for role in (suite.acting_role, suite.judging_role):
                check.exclude(path, role=role)
        earlier = settings.compared_with
        if earlier and earlier.judge_digest not in (None, suite.judge_digest):
            raise another_judge(earlier.name, "this evaluation")
        if settings.rejudge:
            # The stored rows are the first of their split, unless that has changed since.
            answered = tasks.splits.get(settings.split or "all", tasks.tasks)
            rows = [tasks.tasks[task_id] for task_id in islice(answered, settings.limit)]
            check_tasks(check, suite, config, rows, acts=False)
            return
        split = settings.split or tasks.default_split
        chosen = tasks.split(split)[: settings.limit]
        refuse_overlap(config, tasks, split)
        check_tasks(check, suite, config, chosen)
        for flaw in tasks.flaws:
            check.warn(flaw)
        written = {"adapter": settings.adapter, "baseline": settings.baseline}
        prepared.arms = {
            name: self._arm(check, name, text, config) for name, text in written.items() if text is not None
        }
        for card in check.cards:
            if (arm := card.params.get("arm", "adapter")) not in list(prepared.arms):
                check.problem(
                    f'the stage "{card.path}" asks for the arm "{arm}", which this role does not have'
                )
        trials = len(chosen) * (settings.repeats or config.eval.repeats)
        if trials * len(prepared.arms) > _MOST_TRIALS:
            check.problem(f"{trials * len(prepared.arms):,} runs are more than the limit of {_MOST_TRIALS:,}")

    def submit(self, card: Context) -> Outcome:
        first = islice(self._schedule(card).work(), self._first_batch)
        return Spawned(chain.from_iterable(first), {"started": time.time(), "probing": True}, wake="any")

    def poll(self, card: Context) -> Outcome:
        schedule, records = self._schedule(card), card.records(RECORDS)
        if not card.handle["probing"]:
            return self._report(card, schedule)
        released = f"{card.path}//released"
        if records.get(released) is None:
            if held_back := self._probe(card, schedule):
                return held_back
            records.put(released, True)
        rest = islice(schedule.work(), self._first_batch, None)
        return Spawned(chain.from_iterable(rest), card.handle | {"probing": False})

    @property
    def _suite(self) -> Suite:
        return self.prepared.suite

    @property
    def _first_batch(self) -> int:
        """Enough trials to keep the slots busy until the first few have shown that anything works."""
        return max(_PROBE, 2 * self._suite.concurrency)

    def _probe(self, card: Context, schedule: Schedule) -> Outcome | None:
        """None once the first trials show that it is worth running the rest."""
        is_busy = has_unfinished_children(card)
        is_refused = first_refusal(card.children(state="failed")) is not None
        first = schedule.first_trials(_PROBE)
        if not is_refused and any(not trial.has_failed and trial.status != "pending" for trial in first):
            return None
        # Even when it is clear that we stop, those under way are left to finish: they may be paid for.
        if is_busy:
            return Spawned(handle=card.handle, wake="any")
        if is_refused:
            return self._report(card, schedule)
        cause = _common_cause(first) if len(first) == _PROBE else None
        if cause is None or self._is_overruled(card):
            return None
        has_more = any(islice(schedule.work(), self._first_batch, None))
        return self._report(card, schedule, stopped_by=cause if has_more else None)

    def _report(self, card: Context, schedule: Schedule, stopped_by: str | None = None) -> Outcome:
        refusal = first_refusal(card.children(state="failed"))
        summary, artifacts = _summarize(card, schedule, self._suite, bool(refusal or stopped_by))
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

    def _is_overruled(self, card: Context) -> bool:
        """A retry that leaves the same failures standing means "go on regardless"."""
        attempts = digest([child.attempt for child in islice(card.children(), 2 * _PROBE)])
        return bool(
            card.records(RECORDS).put(f"{card.path}//stopped/{attempts}", card.attempt) != card.attempt
        )

    def _arm(self, check: Preflight, name: str, written: str, config: EvalConfig) -> Arm:
        # A replay's map holds the arm that was found, and lies in another folder than the map that named it.
        recorded = (check.recorded("arms") or {}).get(name, {})
        if recorded.get("label") == written and recorded.get("path"):
            arm: Arm | None = Arm(
                label=written, path=self.path(recorded["path"]), commit=recorded.get("commit")
            )
        else:
            arm = find_arm(written, config, self.path("."))
        if arm is None:
            raise no_such_arm(written, config)
        if arm.path:
            params = acting_settings(check, self._suite.acting_role, config).get("params")
            refuse_other_params(arm.path, params if isinstance(params, dict) else {})
            check.ship(arm.path)
        return arm

    def _schedule(self, card: Context) -> Schedule:
        records = card.records(RECORDS)
        design = Design(**(records.get(card.path) or records.put(card.path, self._design(card).model_dump())))
        kind = Rejudging if self.config.rejudge else Schedule
        return kind(card, self._suite, design, reuse=self.config.reuse)

    def _design(self, card: Context) -> Design:
        settings, today = self.config, self._suite.load_tasks()
        source: dict[str, Any] = {
            "config": str(settings.config),
            "overrides": settings.overrides,
            "judge_digest": self._suite.judge_digest,
            "judge_version": self._suite.judge_version(),
            "score_range": self._suite.score_range,
            "question_fields": self._suite.question_fields,
        }
        if settings.rejudge:
            earlier = Design(**card.inputs["design"])
            # A corrected reference answer is part of today's judge.
            with card.fetch(earlier.tasks).open() as lines:
                rows = (today.tasks.get(str(row["id"]), row) for row in map(json.loads, lines))
                return earlier.model_copy(update=source | {"tasks": _save_tasks(card, rows)})
        chosen, arm = (
            today.split(settings.split)[: settings.limit],
            self.prepared.arms[card.params.get("arm", "adapter")],
        )
        handed = card.folders.get("adapter")
        return Design(
            **source,
            split=settings.split or today.default_split,
            tasks=_save_tasks(card, chosen),
            task_count=len(chosen),
            repeats=settings.repeats or self._suite.repeats,
            adapter="folders.adapter" if handed else arm.label,
            adapter_reference=handed or (card.save(arm.path) if arm.path else None),
            commit=None if handed else arm.commit,
            acted_in=Place(run_id=card.run_id, stage=card.path),
        )


def _save_tasks(card: Context, tasks: Iterable[Task]) -> str:
    file = card.workdir / "tasks.jsonl"
    with file.open("wb") as lines:
        lines.writelines(map(json_line, tasks))
    return card.save(file)


def _common_cause(failed: Sequence[Trial]) -> str | None:
    """Why the rest would fail too. An agent that fails in several ways may merely have met hard tasks."""
    if len(set(map(likeness, failed))) == 1:
        return f"the first five runs all failed alike. {failed[0].error}"
    if lost := [trial for trial in failed if trial.status != "error"]:
        return f"none of the first five runs could be judged. {lost[0].error}"
    return None


def _summarize(
    card: Context, schedule: Schedule, suite: Suite, has_stopped: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """The summary and the artifacts."""
    design, tasks = schedule.design, schedule.tasks()
    tally, rows = Tally(design.score_range), RowWriter(card)
    for (task, repeat), trial in zip(schedule.slots(), schedule.trials(), strict=False):
        cards = f"{design.acted_in.stage}/{trial.key}/act", f"{card.path}/{trial.key}/judge"
        rows.add(row := result_row(task["id"], repeat, trial, *cards))
        tally.add(row, trial)
    statuses, planned = tally.scores.statuses, design.task_count * design.repeats
    is_rehearsal = statuses["planned"] > 0 or (card.mode == "mock" and statuses["synthesized"] == planned)
    judge_digest = design.judge_digest
    if design.judge_version not in (None, suite.judge_version()):
        # Some scores are from the judge before it was mended, so they compare with neither version's.
        judge_digest = digest([design.judge_version, suite.judge_version()])[:16]
    originals = originals_of(tasks, design.question_fields)
    summary: dict[str, Any] = {
        "run_id": card.run_id,
        "stage": card.path,
        **design.model_dump(include={"adapter", "commit", "split"}),
        "tasks": design.task_count,
        "repeats": design.repeats,
        "runs": statuses.total(),
        **tally.scores.figures(planned, originals=originals, pass_score=suite.pass_score),
        **tally.figures(),
        "stopped_early": has_stopped,
        "rehearsal": is_rehearsal,
        "rejudged_from": None if design.acted_in.run_id == card.run_id else design.acted_in.run_id,
        "judge_digest": judge_digest,
        "tasks_digest": tasks_digest(tasks),
        "wall_s": round(time.time() - card.handle["started"], 1),
    }
    artifacts = rows.artifacts() | {
        "summary.json": card.save(json.dumps(summary, indent=2).encode() + b"\n"),
        "tasks.jsonl": design.tasks,
    }
    return summary, artifacts


def headline(summary: dict[str, Any]) -> str:
    size = f"{summary['tasks']:,} x {summary['repeats']:,} runs"
    if summary["rehearsal"]:
        return f"a rehearsal of {size}, which has no score"
    error = "" if summary["standard_error"] is None else f" ± {summary['standard_error']:.3f}"
    failed = f", {summary['errors']:,} failed" if summary["errors"] else ""
    return f"mean score {summary['mean_score']:.3f}{error} over {size}{failed}"
