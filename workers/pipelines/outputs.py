"""A run's result as a card's output, and back again. Runners import this: standard library only."""

import json
from collections.abc import Mapping
from typing import Any

from workers.basic.answers import EVIDENCE_SCHEMA, RUN_SCHEMA

LOG_ARTIFACT = "log"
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
    """The nearest JSON value. A paid result is not thrown away for holding a date or a NaN."""
    return json.loads(json.dumps(_with_text_keys(value), default=_plain), parse_constant=str)


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key if isinstance(key, str | int | float | None) else str(key): _with_text_keys(inner)
            for key, inner in value.items()
        }
    return [_with_text_keys(inner) for inner in value] if isinstance(value, list | tuple) else value


def _plain(value: Any) -> Any:
    for method in ("tolist", "model_dump"):
        if callable(getattr(value, method, None)):
            return _with_text_keys(getattr(value, method)())
    if hasattr(value, "__dataclass_fields__"):
        return _with_text_keys({name: getattr(value, name) for name in value.__dataclass_fields__})
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)
