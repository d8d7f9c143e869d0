"""Scores one result. This runs in a runner, except for the judges that only compare text."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from dispatch import Context, load_code
from workers.base.async_calls import awaited
from workers.judges.choice import judge_by_choice
from workers.judges.code.judge import judge_by_tests
from workers.judges.matching import MATCHERS, judge_by_reference
from workers.judges.settings import JudgeSettings
from workers.judges.structured import judge_json
from workers.llm.meter import bound_to
from workers.pipelines.faults import Fault, fault_of
from workers.pipelines.outputs import AgentRunRecord, as_json
from workers.pipelines.types import RunOutput


class JudgeRequest(TypedDict):
    settings: JudgeSettings
    task: dict[str, Any]
    run: AgentRunRecord
    # For `tests` and a user's own judge: the folder to work in, which may be a copy of the agent's.
    workdir: NotRequired[str]
    is_agents_folder: NotRequired[bool]
    # For a user's own judge: this machine's copy of the run's log.
    log: NotRequired[str | None]


class JudgeVerdict(TypedDict):
    score: float
    feedback: str
    extra: dict[str, Any]


class JudgeReply(TypedDict):
    """It has either a verdict or a fault."""

    verdict: NotRequired[JudgeVerdict]
    fault: NotRequired[Fault]
    # What the judge's calls to models cost. None if that is unknown.
    cost_usd: float | None


def judge(card: Context, request: JudgeRequest) -> JudgeReply:
    with bound_to(card) as meter:
        try:
            verdict = _as_verdict(_call_judge(request))
        except (Exception, SystemExit) as error:
            return {"fault": fault_of(error), "cost_usd": meter.cost_usd}
    return {"verdict": verdict, "cost_usd": meter.cost_usd}


def _call_judge(request: JudgeRequest) -> Any:
    settings = request["settings"]
    name = settings["judge"]
    if name in MATCHERS:
        return judge_by_reference(name, settings, request["task"], request["run"]["output"])
    if name == "choice":
        return judge_by_choice(settings, request["task"], request["run"]["output"])
    if name == "json":
        return judge_json(settings, request["task"], request["run"]["output"])
    if name == "rubric":
        from workers.judges.rubric import judge_by_rubric

        return judge_by_rubric(settings, request["task"], request["run"]["output"])
    if name == "tests":
        return judge_by_tests(settings, request["task"], request["run"]["output"], Path(request["workdir"]))
    function = load_code(name)
    os.chdir(request["workdir"])
    folder_copy = request["workdir"] if request["is_agents_folder"] else None
    return awaited(function(request["task"], _run_output(request["run"], request["log"], folder_copy)))


def _run_output(run: AgentRunRecord, log_copy: str | None, folder_copy: str | None) -> RunOutput:
    copies = [(run.get("workdir"), folder_copy), (run["log"], log_copy)]

    def relocated(value: Any) -> Any:
        """A path into the log or the work folder, such as a CLI agent's `workspace`, must lead into its copy here."""
        for original, copy in copies:
            if original and copy and isinstance(value, str) and f"{value}/".startswith(f"{original}/"):
                return copy + value.removeprefix(original)
        return value

    extra = run["extra"]
    if isinstance(extra, dict):
        extra = {name: relocated(value) for name, value in extra.items()}
    return RunOutput(
        output=relocated(run["output"]),
        log=Path(log_copy) if log_copy else None,
        cost_usd=run["cost_usd"],
        wall_s=run["wall_s"] or 0.0,
        api_speed=run["api_speed"],
        messages=run["messages"],
        tokens=run["tokens"],
        extra=extra,
        workdir=Path(folder_copy) if folder_copy else None,
    )


def _as_verdict(returned: Any) -> JudgeVerdict:
    """A judge may return a mapping, an object of JudgeResult's shape, or only the score."""
    if isinstance(returned, Mapping):
        extra = dict(returned)
        if "score" not in extra:
            raise ValueError(f'the verdict has no "score", only: {", ".join(map(str, extra))}')
        score = extra.pop("score")
        feedback = extra.pop("feedback", "")
    else:
        score = getattr(returned, "score", returned)
        feedback = getattr(returned, "feedback", "")
        extra = getattr(returned, "extra", {})
    return {
        "score": _finite(score),
        "feedback": "" if feedback is None else str(feedback),
        "extra": as_json(extra or {}),
    }


def _finite(score: Any) -> float:
    try:
        number = float(score)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the score is {score!r:.200}, not a finite number")
    return number
