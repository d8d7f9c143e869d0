"""An evaluation's summary and its rows, worked out in one pass over its trials."""

import json
import math
import re
from array import array
from collections.abc import Sequence
from typing import Any

from dispatch import Context
from workers.evaluation.results.scoring import Scores
from workers.evaluation.trials import Trial
from workers.pipelines.outputs import log_name

# The store holds an artifact in memory, so a big evaluation's rows are kept in parts.
_PART_BYTES = 2 * 1024 * 1024
_KINDS_OF_FAILURE = 5
_ERROR_CHARS = 500


def likeness(trial: Trial) -> tuple[str, str]:
    """Equal for failures that differ only in ids and numbers, such as a provider's request id."""
    words = re.split(r"([\w.-]+)", (trial.error or "")[:_ERROR_CHARS])
    task = trial.key.partition("/")[0]
    masked = ("#" if word == task or any(map(str.isdigit, word)) else word for word in words)
    return trial.status, "".join(masked)


class Tally:
    def __init__(self, score_range: Sequence[float] | None) -> None:
        self.scores = Scores(score_range)
        self._costs, self._judge_costs = array("d"), array("d")
        self._unknown_costs = self._cut_off = self._refused = self._tool_results_cut = 0
        self._failures: dict[tuple[str, str], dict[str, Any]] = {}

    def add(self, row: dict[str, Any], trial: Trial) -> None:
        self.scores.add(row)
        self._costs.append(trial.known_cost_usd)
        self._judge_costs.append(trial.judge_cost_usd)
        self._unknown_costs += trial.cost_usd is None
        self._cut_off += row["stopped_by"] == "max_tokens"
        self._refused += row["stopped_by"] == "refusal"
        self._tool_results_cut += bool(_extra_of(trial).get("tool_results_cut"))
        if trial.has_failed and (
            (kind := likeness(trial)) in self._failures or len(self._failures) < _KINDS_OF_FAILURE
        ):
            first = {"status": trial.status, "error": trial.error, "card": row["card"], "runs": 0}
            self._failures.setdefault(kind, first)["runs"] += 1

    def figures(self) -> dict[str, Any]:
        """The counts and the costs. `scores` has the rest."""
        statuses, known_cost = self.scores.statuses, _usd(self._costs)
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
            "tool_results_cut": self._tool_results_cut,
            "failures": list(self._failures.values()),
        }


def result_row(
    task_id: Any, repeat: int, trial: Trial, acting_card: str, judging_card: str
) -> dict[str, Any]:
    """A line of results.jsonl. `log` is the log's name until the logs are downloaded."""
    run = trial.run
    verdict = {"score": trial.score, "feedback": trial.feedback, "extra": trial.judge_extra}
    return {
        "repeat": repeat,
        "id": task_id,
        "status": trial.status,
        "error": trial.error,
        "output": run["output"],
        "stopped_by": _extra_of(trial).get("stopped_by"),
        "judge": verdict,
        "cost_usd": trial.cost_usd,
        **{name: run[name] for name in ("wall_s", "api_speed", "tokens")},
        "log": trial.log and log_name(run),
        "traceback": trial.traceback,
        "card": judging_card if trial.was_judged and trial.has_failed else acting_card,
    }


class RowWriter:
    """Attaches the rows as results.jsonl or, past one part, as results-0001.jsonl and so on."""

    def __init__(self, card: Context) -> None:
        self._card = card
        self._part = bytearray()
        self._saved: list[str] = []

    def add(self, row: dict[str, Any]) -> None:
        if len(self._part) > _PART_BYTES:
            self._save()
        self._part += json_line(row)

    def artifacts(self) -> dict[str, str]:
        self._save()
        if len(self._saved) == 1:
            return {"results.jsonl": self._saved[0]}
        return {f"results-{number:04}.jsonl": part for number, part in enumerate(self._saved, start=1)}

    def _save(self) -> None:
        # Through a file, because bytes are copied several times more on their way to the store.
        file = self._card.workdir / "part.jsonl"
        file.write_bytes(self._part)
        self._part.clear()
        self._saved.append(self._card.save(file))


def json_line(value: Any) -> bytes:
    # All ASCII, so that no reader can mistake U+2028 for the end of a line.
    return json.dumps(value).encode() + b"\n"


def _extra_of(trial: Trial) -> dict[str, Any]:
    extra = trial.run["extra"]
    return extra if isinstance(extra, dict) else {}


def _usd(amounts: Sequence[float]) -> float:
    return round(math.fsum(amounts), 10)
