"""A run's result as a card's output, and back again. Runners import this: standard library only."""

import json
from collections.abc import Mapping
from typing import Any

import dispatch
from workers.base.answers import EVIDENCE_SCHEMA, RUN_SCHEMA

LOG_ARTIFACT = "log"
# Failures that are the agent's or the judge's own doing. Every other is the infrastructure's.
RESULT_CODES = (
    "AGENT_ERROR",
    "JUDGE_ERROR",
    "CODE_RAISED",
    "COMMAND_FAILED",
    "DEADLINE_EXCEEDED",
    "EVIDENCE_CONTRACT",
    "HERMES_TASK_BLOCKED",
    "OUTPUT_INVALID",
    "RUNNER_CRASHED",
    "TIMED_OUT",
    "VALIDATION_FAILED",
)
_BLANK: Mapping[str, Any] = dict.fromkeys(
    ["output", "log", "cost_usd", "wall_s", "api_speed", "messages", "tokens"]
)


def run_record(**fields: Any) -> dict[str, Any]:
    """The fields of a RunOutput, as the pipeline worker stores them. `log` is where the log was."""
    return {"schema_version": RUN_SCHEMA, **_BLANK, "extra": {}, **fields}


def as_run_record(output: Any, summary: str = "") -> dict[str, Any]:
    """Any role's result as a run's. An evidence document's answer is its summary."""
    schema = output.get("schema_version") if isinstance(output, dict) else None
    if schema == RUN_SCHEMA:
        return run_record(**output)
    if schema == EVIDENCE_SCHEMA:
        return run_record(output=output.get("summary") or summary, extra=output.get("fields") or {})
    return run_record(output=summary if output is None else output)


def log_name(run: Mapping[str, Any]) -> str:
    """What the log was called, as a name that stays inside the folder it is joined to."""
    name = str(run["log"] or "").rpartition("/")[2]
    return LOG_ARTIFACT if name in ("", ".", "..") else name


def as_json(value: Any) -> Any:
    """A paid result is not thrown away for holding something with no JSON form: that becomes its text."""
    return dispatch.as_json(value, fallback=str)


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
