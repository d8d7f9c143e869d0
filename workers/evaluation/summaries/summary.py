"""An evaluation's summary and its rows, worked out in one pass over its trials."""

import json
import math
import time
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dispatch import Context, digest
from workers.evaluation.design import Design
from workers.evaluation.results.formats import (
    CountFigures,
    FailureGroup,
    MatrixSummary,
    NamedVerdict,
    ResultRow,
    Summary,
    json_line,
)
from workers.evaluation.schedules import Schedule
from workers.evaluation.suite import Suite
from workers.evaluation.summaries.figures import RowTotals
from workers.evaluation.tasks.identity import tasks_digest
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trials import Trial, judge_part, trial_key
from workers.pipelines.outputs import log_name

# A big evaluation's rows are kept in parts, so that each is small enough to be written and read whole.
_PART_BYTES = 2 * 1024 * 1024
_MOST_FAILURE_GROUPS = 5


@dataclass(frozen=True)
class ArmResults:
    summary: Summary
    # By name, without the arm's prefix.
    artifacts: dict[str, str]
    totals: RowTotals


def summarize(card: Context, schedule: Schedule, *, started_at: float, stopped_early: bool) -> ArmResults:
    design = schedule.design
    tasks = schedule.tasks()
    totals = RowTotals(design, tasks)
    counts = _Counts()
    rows = _RowWriter(card)
    for (task, repeat), trial in zip(schedule.tasks_and_repeats(), schedule.trials(), strict=False):
        row = result_row(task, repeat, trial, design, schedule.address.stage)
        rows.add(row)
        totals.add(row)
        counts.add(row, trial, schedule.address.stage)

    statuses = totals.scores.statuses
    is_all_made_up = card.mode == "mock" and statuses["synthesized"] == len(tasks) * design.repeats
    summary: Summary = {
        "run_id": card.run_id,
        "stage": schedule.address.stage,
        "arm": schedule.address.arm,
        "settings": design.settings,
        "model": _as_run(design.model, schedule.suite.model),
        "prompt": _as_run(design.prompt, schedule.suite.prompt),
        "split": design.split,
        "adapter": design.adapter,
        "commit": design.commit,
        "tasks": len(tasks),
        "dropped_after": design.dropped_after,
        "repeats": design.repeats,
        "runs": statuses.total(),
        **totals.figures(),
        **counts.figures(statuses),
        "stopped_early": stopped_early,
        "rehearsal": statuses["planned"] > 0 or is_all_made_up,
        "rejudged_from": None if design.acted_in.run_id == card.run_id else design.acted_in.run_id,
        "agent_changed_since": design.agent_changed_since,
        "ran_in_containers": design.ran_in_containers,
        "judge_digest": _judge_digest(design, schedule.suite),
        "tasks_digest": tasks_digest(tasks),
        "wall_s": round(time.time() - started_at, 1),
    }
    artifacts = rows.artifacts()
    artifacts["summary.json"] = save_summary(card, summary)
    artifacts["tasks.jsonl"] = design.tasks
    return ArmResults(summary, artifacts, totals)


def save_summary(card: Context, summary: Summary | MatrixSummary) -> str:
    return card.save(json.dumps(summary, indent=2).encode() + b"\n")


def _as_run(at_first: str | None, now: str | None) -> str | None:
    """`retry --refresh` may have given the later trials another model or prompt."""
    return f"{at_first}, then {now}" if at_first and now and at_first != now else at_first


def _judge_digest(design: Design, suite: Suite) -> str | None:
    if design.judge_version in (None, suite.judge_version()):
        return design.judge_digest
    # The judge was edited in mid-run. Its scores are a mix, which compares with those of neither version.
    return digest([design.judge_version, suite.judge_version()])[:16]


def result_row(task: Task, repeat: int, trial: Trial, design: Design, stage: str) -> ResultRow:
    """`stage` is that of the evaluation, which has the judging cards."""
    run = trial.run
    key = trial_key(task["id"], repeat)
    has_judge_failed = trial.was_judged and trial.has_failed
    row: ResultRow = {
        "repeat": repeat,
        "id": task["id"],
        "status": trial.status,
        "error": trial.error,
        "output": run["output"],
        "stopped_by": _extra_of(trial).get("stopped_by"),
        "judge": {"score": trial.score, "feedback": trial.feedback, "extra": trial.judge_extra},
        "cost_usd": trial.cost_usd,
        "wall_s": run["wall_s"],
        "api_speed": run["api_speed"],
        "tokens": run["tokens"],
        "log": log_name(run) if trial.log else None,
        "traceback": trial.traceback,
        "card": f"{stage}/{key}/judge" if has_judge_failed else f"{design.acted_in.stage}/{key}/act",
    }
    if trial.others:
        judged = {design.judge_name: trial, **trial.others}
        row["judges"] = {name: _named_verdict(each) for name, each in judged.items()}
    return row


def _named_verdict(trial: Trial) -> NamedVerdict:
    feedback = trial.feedback or trial.error or ""
    return NamedVerdict(status=trial.status, score=trial.score, feedback=feedback, extra=trial.judge_extra)


class _Counts:
    """Adds up what the rows do not say, one trial at a time."""

    def __init__(self) -> None:
        self._costs = array("d")
        self._judge_costs = array("d")
        self._unknown_costs = 0
        self._cut_off = 0
        self._refused = 0
        self._timed_out = 0
        self._tool_results_cut = 0
        self._reused = 0
        self._failures: dict[tuple[str, ...], FailureGroup] = {}

    def add(self, row: ResultRow, trial: Trial, stage: str) -> None:
        self._costs.append(trial.known_cost_usd)
        self._judge_costs.extend(each.judge_cost_usd for each in (trial, *trial.others.values()))
        self._unknown_costs += trial.cost_usd is None
        self._cut_off += row["stopped_by"] == "max_tokens"
        self._refused += row["stopped_by"] == "refusal"
        self._timed_out += row["stopped_by"] == "timeout"
        self._tool_results_cut += bool(_extra_of(trial).get("tool_results_cut"))
        self._reused += trial.was_reused
        if trial.has_failed:
            self._add_failure(trial, row["card"])
        for name, other in trial.others.items():
            if other.was_judged and other.has_failed:
                self._add_failure(other, f"{stage}/{trial_key(row['id'], row['repeat'])}/{judge_part(name)}")

    def _add_failure(self, trial: Trial, card: str) -> None:
        kind = (*trial.failure_kind, card.rpartition("/")[2])
        if kind in self._failures:
            self._failures[kind]["runs"] += 1
        elif len(self._failures) < _MOST_FAILURE_GROUPS:
            self._failures[kind] = FailureGroup(status=trial.status, error=trial.error, card=card, runs=1)

    def figures(self, statuses: Counter[str]) -> CountFigures:
        known_cost = _usd(self._costs)
        return {
            "cost_usd": None if self._unknown_costs else known_cost,
            "known_cost_usd": known_cost,
            "judge_cost_usd": _usd(self._judge_costs),
            "unknown_cost_tasks": self._unknown_costs,
            "errors": statuses["error"] + statuses["judge_error"] + statuses["unscored"],
            "agent_errors": statuses["error"],
            "judge_errors": statuses["judge_error"],
            "unscored": statuses["unscored"],
            "synthesized": statuses["synthesized"],
            "cut_off": self._cut_off,
            "refused": self._refused,
            "timed_out": self._timed_out,
            "tool_results_cut": self._tool_results_cut,
            "reused": self._reused,
            "failures": list(self._failures.values()),
        }


class _RowWriter:
    """Attaches the rows as results.jsonl or, past one part, as results-0001.jsonl and so on."""

    def __init__(self, card: Context) -> None:
        self._card = card
        self._part = bytearray()
        self._saved: list[str] = []

    def add(self, row: ResultRow) -> None:
        if len(self._part) > _PART_BYTES:
            self._save()
        self._part += json_line(row)

    def artifacts(self) -> dict[str, str]:
        self._save()
        if len(self._saved) == 1:
            return {"results.jsonl": self._saved[0]}
        return {f"results-{number:04}.jsonl": part for number, part in enumerate(self._saved, start=1)}

    def _save(self) -> None:
        self._saved.append(self._card.save(bytes(self._part)))
        self._part.clear()


def _extra_of(trial: Trial) -> Mapping[str, Any]:
    extra = trial.run["extra"]
    return extra if isinstance(extra, dict) else {}


def _usd(amounts: Sequence[float]) -> float:
    return round(math.fsum(amounts), 10)
