"""A compiled run, as the store takes it."""

from typing import Any

from pydantic import BaseModel

from dispatch.model.role import Role
from dispatch.model.states import Mode

# The parts of a spec that a child takes over from the card that it is `like`.
INHERITED = (
    "instruction",
    "params",
    "inputs",
    "folders",
    "item",
    "takes",
    "takes_folders",
    "retries",
    "backoff_ms",
    "deadline_ms",
)
# The workers of parent cards that only stand in for a stage: its settings are meant for their children.
STAND_INS = ("for-each", "revise")


class Stage(BaseModel):
    id: str
    # A key of `Plan.roles`.
    role: str
    depends_on: list[str]
    priority: int
    # The card's instruction, params, inputs, folders and stage settings; `takes` and `takes_folders`,
    # which map names to [path, part] of other cards' results; `retries`, `backoff` and `deadline`.
    spec: dict[str, Any]


class Origin(BaseModel):
    """Where a run came from, for `retry --refresh`. The files are None when dicts were submitted."""

    workflow_file: str | None
    map_files: list[str] | None
    mode: Mode | None


class Plan(BaseModel):
    workflow_id: str
    goal: str
    roles: dict[str, Role]
    stages: list[Stage]
    origin: Origin


def role_key(role: str | None, coordinator: str) -> str:
    """The key of a role that the compiler adds to run a gate, a report, a fan-out or a revise loop."""
    return f"{role or ''}:{coordinator}"


def role_name(key: str) -> str | None:
    return key.partition(":")[0] or None
