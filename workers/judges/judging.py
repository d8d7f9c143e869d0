"""Scoring one result. This runs in a runner, but for the judges that only compare text."""

import inspect
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dispatch import Context, load_code
from workers.base.awaiting import awaited
from workers.judges.matching import MATCHERS, judge_by_reference
from workers.llm.meter import bound_to
from workers.pipelines.faults import fault_of
from workers.pipelines.outputs import as_json
from workers.pipelines.types import RunOutput


def function_problems(_: None, reference: str) -> list[str]:
    function = load_code(reference)
    try:
        inspect.signature(function).bind("task", "output")
    except (TypeError, ValueError):
        return ["it must be a function of (task, output)"]
    return []


def judge(card: Context, request: dict[str, Any]) -> dict[str, Any]:
    """Returns the `verdict` or the `fault`, and what the model calls cost."""
    with bound_to(card) as meter:
        try:
            answer = {"verdict": _as_verdict(_score(card, request))}
        except (Exception, SystemExit) as error:
            answer = {"fault": fault_of(error)}
    return answer | {"cost_usd": meter.cost_usd}


def _score(card: Context, request: dict[str, Any]) -> Any:
    settings, task, run = request["settings"], request["task"], request["run"]
    name = settings["judge"]
    if name in MATCHERS:
        return judge_by_reference(name, settings, task, run["output"])
    if name == "rubric":
        from workers.judges.rubric import judge_by_rubric

        return judge_by_rubric(settings, task, run["output"])
    function = load_code(name)
    os.chdir(request["workdir"])
    return awaited(function(task, _run_output(run, request["log"])))


def _run_output(run: dict[str, Any], log: str | None) -> RunOutput:
    def moved(value: Any) -> Any:
        """A path into the log, such as a CLI agent's `workspace`, must lead into this machine's copy."""
        if log and run["log"] and isinstance(value, str) and f"{value}/".startswith(f"{run['log']}/"):
            return log + value.removeprefix(run["log"])
        return value

    extra = run["extra"]
    return RunOutput(
        output=moved(run["output"]),
        log=Path(log) if log else None,
        wall_s=run["wall_s"] or 0.0,
        extra={name: moved(value) for name, value in extra.items()} if isinstance(extra, dict) else extra,
        **{name: run[name] for name in ("cost_usd", "api_speed", "messages", "tokens")},
    )


def _as_verdict(returned: Any) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        extra = dict(returned)
        if "score" not in extra:
            raise ValueError(f'the verdict has no "score", only: {", ".join(map(str, extra))}')
        written, feedback = extra.pop("score"), extra.pop("feedback", "")
    else:
        written = getattr(returned, "score", returned)
        feedback, extra = getattr(returned, "feedback", ""), getattr(returned, "extra", {})
    try:
        score = float(written)
    except (TypeError, ValueError):
        score = math.nan
    if not math.isfinite(score):
        raise ValueError(f"the score is {written!r:.200}, not a finite number")
    return {
        "score": score,
        "feedback": "" if feedback is None else str(feedback),
        "extra": as_json(extra or {}),
    }
