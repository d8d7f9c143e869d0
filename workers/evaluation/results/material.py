"""An evaluation as learning material in hermit's layout, with one step for each repeat."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypedDict

from dispatch import Board, digest
from workers.evaluation.results.formats import ResultRow, json_line
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.task_sets import Task
from workers.pipelines.outputs import as_run_record

_README = """\
# Learning material

Each `step_NNNN` folder is one repeat of an evaluation, `current` leads to the last, and `index.jsonl` lists them.

- `summary.json`: the step's tasks, mean score and cost.
- `tasks/NAME.json`: one task's `input`, the agent's `output` and `messages`, and the `judge`'s score and feedback.
- `trajectories/NAME/`: the agent's own log, if it kept one.

Runs that the infrastructure lost or the judge failed on are left out, as they say nothing about the agent.
"""
# A log is downloaded under this name, and then moved to its place.
_DOWNLOAD = ".arriving"


class _StepSummary(TypedDict):
    step: int
    epoch: int
    adapter_commit: str | None
    adapter_changed: bool
    tasks: list[str | int | float]
    mean_score: float
    cost_usd: float | None
    unknown_cost_tasks: int
    wall_s: float


class _TrialFigures(NamedTuple):
    """What a step's summary needs of a row, whose output may be too big to keep."""

    task_id: str | int | float
    score: float
    cost_usd: float | None
    wall_s: float


def write_material(board: Board, evaluation: Evaluation, folder: Path) -> None:
    (folder / "README.md").write_text(_README)
    tasks = evaluation.tasks()
    names = _file_names(tasks)
    steps: dict[int, list[_TrialFigures]] = defaultdict(list)
    for row in evaluation.rows():
        score = row["judge"]["score"]
        if score is None:
            continue
        step = folder / _step_name(row["repeat"])
        task_id = str(row["id"])
        trajectory = None
        if row["log"]:
            trajectory = f"trajectories/{names[task_id]}"
            download = evaluation.save_log(board, row, step / "trajectories" / _DOWNLOAD)
            _move_log(download, row["log"], step / trajectory)
        run = as_run_record(evaluation.acting_output(board, row))
        _write(step / "tasks" / f"{names[task_id]}.json", _task_record(tasks[task_id], row, run, trajectory))
        steps[row["repeat"]].append(_TrialFigures(row["id"], score, row["cost_usd"], row["wall_s"] or 0))

    with (folder / "index.jsonl").open("wb") as index:
        for number, trials in steps.items():
            summary = _step_summary(number, evaluation.design.commit, trials)
            _write(folder / _step_name(number) / "summary.json", summary)
            index.write(json_line(_index_entry(summary)))
    if steps:
        (folder / "current").symlink_to(_step_name(max(steps)))


def _step_name(number: int) -> str:
    return f"step_{number:04}"


def _move_log(download: Path, name: str, target: Path) -> None:
    """A folder's content goes straight into the target, and a file goes in under its name."""
    if download.is_file():
        target.mkdir()
        target = target / name
    download.rename(target)


def _task_record(
    task: Task, row: ResultRow, run: Mapping[str, Any], trajectory: str | None
) -> dict[str, Any]:
    record = {
        "id": row["id"],
        "input": task,
        "status": row["status"],
        "error": row["error"],
        "output": row["output"],
        "judge": row["judge"],
        "cost_usd": row["cost_usd"],
        "wall_s": row["wall_s"],
        "api_speed": row["api_speed"],
        "tokens": row["tokens"],
        "messages": run["messages"],
        "trajectory": trajectory,
    }
    if row["status"] == "error":
        record["traceback"] = row["traceback"]
    else:
        record["pipeline_extra"] = run["extra"]
    return record


def _step_summary(number: int, commit: str | None, trials: list[_TrialFigures]) -> _StepSummary:
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    return {
        "step": number,
        "epoch": number,
        "adapter_commit": commit,
        "adapter_changed": False,
        "tasks": [trial.task_id for trial in trials],
        "mean_score": fmean(trial.score for trial in trials),
        "cost_usd": sum(costs) if costs else None,
        "unknown_cost_tasks": len(trials) - len(costs),
        "wall_s": max(trial.wall_s for trial in trials),
    }


def _index_entry(summary: _StepSummary) -> dict[str, object]:
    return {
        "step": summary["step"],
        "epoch": summary["epoch"],
        "mean_score": summary["mean_score"],
        "cost_usd": summary["cost_usd"],
        "adapter_changed": summary["adapter_changed"],
        "tasks": len(summary["tasks"]),
    }


def _file_names(task_ids: Iterable[str]) -> dict[str, str]:
    """hermit's names, with a hash added where two tasks would share one, on any file system."""
    names = {}
    taken = {".", "..", _DOWNLOAD}
    for task_id in task_ids:
        name = re.sub(r"[^A-Za-z0-9._-]+", "_", task_id)[:60]
        if name.lower() in taken:
            name = f"{name}-{digest(task_id)[:10]}"
        names[task_id] = name
        taken.add(name.lower())
    return names


def _write(file: Path, value: object) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value, ensure_ascii=False, indent=1), "utf-8", "backslashreplace")
