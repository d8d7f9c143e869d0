"""An evaluation as learning material in hermit's layout, with one step for each repeat."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from dispatch import Board, digest
from workers.evaluation.results.stored import Evaluation
from workers.pipelines.outputs import as_run_record

_README = """\
# Learning material

Each `step_NNNN` folder is one repeat of an evaluation, `current` leads to the last, and `index.jsonl` lists them.

- `summary.json`: the step's tasks, mean score and cost.
- `tasks/NAME.json`: one task's `input`, the agent's `output` and `messages`, and the `judge`'s score and feedback.
- `trajectories/NAME/`: the agent's own log, if it kept one.

Runs that the infrastructure lost or the judge failed on are left out, as they say nothing about the agent.
"""
_COPIED = ("status", "error", "output", "judge", "cost_usd", "wall_s", "api_speed", "tokens")


def write_material(board: Board, evaluation: Evaluation, folder: Path) -> None:
    (folder / "README.md").write_text(_README)
    tasks = evaluation.tasks()
    slugs, index = _slugs(tasks), []
    acting_run = board.run(evaluation.design.acted_in.run_id)
    scored = (row for row in evaluation.rows() if row["judge"]["score"] is not None)
    for repeat, rows in groupby(scored, key=lambda row: row["repeat"]):
        step, written = folder / f"step_{repeat:04}", []
        (step / "tasks").mkdir(parents=True)
        for row in rows:
            slug, run = (
                slugs[str(row["id"])],
                as_run_record(acting_run.card(evaluation.acting_card(row)).output),
            )
            trajectory = f"trajectories/{slug}" if row["log"] else None
            if trajectory:
                _save_trajectory(board, evaluation, row, step / trajectory)
            last = (
                {"traceback": row["traceback"]}
                if row["status"] == "error"
                else {"pipeline_extra": run["extra"]}
            )
            record = {
                "id": row["id"],
                "input": tasks[str(row["id"])],
                **{name: row[name] for name in _COPIED},
            }
            _write(
                step / "tasks" / f"{slug}.json",
                record | {"messages": run["messages"], "trajectory": trajectory} | last,
            )
            written.append(
                {"score": row["judge"]["score"], **{name: row[name] for name in ("id", "cost_usd", "wall_s")}}
            )
        _write(step / "summary.json", summary := _step_summary(repeat, evaluation.design.commit, written))
        listed = ("step", "epoch", "mean_score", "cost_usd", "adapter_changed")
        index.append({name: summary[name] for name in listed} | {"tasks": len(written)})
    (folder / "index.jsonl").write_text("".join(json.dumps(line) + "\n" for line in index))
    if index:
        (folder / "current").symlink_to(f"step_{index[-1]['step']:04}")


def _save_trajectory(board: Board, evaluation: Evaluation, row: dict[str, Any], target: Path) -> None:
    """A folder's content goes straight into the target, and a file goes in under its name."""
    saved = evaluation.save_log(board, row, target.parent / ".arriving")
    if saved.is_file():
        target.mkdir()
    saved.rename(target / row["log"] if saved.is_file() else target)


def _step_summary(step: int, commit: str | None, runs: list[dict[str, Any]]) -> dict[str, Any]:
    costs = [run["cost_usd"] for run in runs if run["cost_usd"] is not None]
    return {
        "step": step,
        "epoch": step,
        "adapter_commit": commit,
        "adapter_changed": False,
        "tasks": [run["id"] for run in runs],
        "mean_score": fmean(run["score"] for run in runs),
        "cost_usd": sum(costs) if costs else None,
        "unknown_cost_tasks": len(runs) - len(costs),
        "wall_s": max(run["wall_s"] or 0 for run in runs),
    }


def _slugs(ids: Iterable[str]) -> dict[str, str]:
    """hermit's names, with a hash added where two tasks would share one, on any file system."""
    slugs, taken = {}, {".", "..", ".arriving"}
    for task_id in ids:
        slug = re.sub(r"[^A-Za-z0-9._-]+", "_", task_id)[:60]
        slugs[task_id] = f"{slug}-{digest(task_id)[:10]}" if slug.lower() in taken else slug
        taken.add(slugs[task_id].lower())
    return slugs


def _write(file: Path, value: Any) -> None:
    file.write_text(json.dumps(value, ensure_ascii=False, indent=1), "utf-8", "backslashreplace")
