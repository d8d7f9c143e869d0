"""What the Python API returns for tokens, registered workflows and schedules."""

from dataclasses import dataclass, field
from typing import Any, Literal

from dispatch.model.security.callers import Right
from dispatch.model.states import Mode
from dispatch.model.views.base import View

Overlap = Literal["allow", "skip"]
TickOutcome = Literal["started", "retrying", "failed", "missed", "skipped"]


@dataclass(kw_only=True)
class TokenView(View):
    name: str
    can: list[Right]
    created_at: float
    created_by: str


@dataclass(kw_only=True)
class ParameterView(View):
    name: str
    # JSON Schema's, or only "file".
    types: list[str]
    description: str
    required: bool
    # For a file, its name.
    default: Any
    # The JSON Schema of a value from the web API or an agent. For a file, that is its name and content.
    schema: dict[str, Any]


@dataclass(kw_only=True)
class WorkflowView(View):
    name: str
    version: int
    description: str
    parameters: list[ParameterView]
    mode: Mode | None
    # Of each run.
    budget_usd: float | None
    registered_at: float
    registered_by: str
    # Only from `register`.
    warnings: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Tick(View):
    """What became of a time at which a schedule was due. One that did not start may stand for several."""

    due_at: float
    # When a node dealt with it. While it is `retrying`, when it first failed.
    at: float
    outcome: TickOutcome
    run_id: str | None = None
    why: str | None = None


@dataclass(kw_only=True)
class ScheduleView(View):
    name: str
    workflow: str
    cron: str
    timezone: str
    # The cron expression in words.
    meaning: str
    # A file is its name.
    parameters: dict[str, Any]
    overlap: Overlap
    paused: bool
    # None while it is paused.
    next_at: float | None
    last_tick: Tick | None
    created_by: str
    # Why it will not tick, although it is not paused.
    stalled: str | None = None
