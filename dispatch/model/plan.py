"""A compiled run, as the store takes it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from dispatch.model.role import Role
from dispatch.model.states import Mode

# store/upgrades.py brings the specs of an older run up to this.
SPEC_VERSION = 2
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
# The keys that the store adds to a spec while its run goes on, and no workflow gives.
LEARNED = (
    # The mock's card that this one comes after, and the one that one of its children is or comes after.
    "synthesized_from",
    "synthesized_below",
    # The stage of which this card is a new try.
    "replaces",
    # By stage, the card that stands for it: in the try that this card is part of, and among its own children.
    "tries",
    "own_tries",
    # The spec for further tries of a completed stage, from `retry --refresh`.
    "for_later_tries",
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
    # which map names to [path, part] of other cards' results; `retries`, `backoff` and `deadline`;
    # and `loops`, the stages whose `revise` would try this one again.
    spec: dict[str, Any]


class Origin(BaseModel):
    """Where a run came from, for `retry --refresh`. The files are None when dicts were submitted."""

    workflow_file: str | None
    map_files: list[str] | None
    mode: Mode | None
    # Digests of the workflow and of each role as written, for `--key`. Older runs have none.
    workflow_digest: str | None = None
    role_digests: dict[str, str] = {}
    spec_version: int = SPEC_VERSION


class Plan(BaseModel):
    workflow_id: str
    goal: str
    roles: dict[str, Role]
    stages: list[Stage]
    origin: Origin


def as_written(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in spec.items() if key not in LEARNED}


def spec_for_tries(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What a new try of a stage starts from."""
    return dict(spec.get("for_later_tries") or as_written(spec))


def tries_seen_by(spec: Mapping[str, Any]) -> dict[str, str]:
    """The cards that stand for stages, as the card with this spec sees them."""
    return {**spec.get("tries", {}), **spec.get("own_tries", {})}


def synthesized_origin(spec: Mapping[str, Any]) -> str | None:
    origin: str | None = spec.get("synthesized_from") or spec.get("synthesized_below")
    return origin


def works_after_synthesized(role: Role) -> bool:
    """A person sees the mark and judges it, a report shows it, and a stand-in leaves it to its children."""
    return role.allow_synthesized or role.worker in ("gate", "manual", "report", *STAND_INS)


def synthesized_refusal(role: Role, origin: str) -> str:
    return (
        f'would run live after "{origin}", whose result is made up by a mock with no fixture.'
        f' Give that mock a fixture, mock the role "{role.name}" too, or set allow_synthesized: true on it.'
    )


def role_key(role: str | None, coordinator: str) -> str:
    """The key of a role that the compiler adds to run a gate, a report, a fan-out or a revise loop."""
    return f"{role or ''}:{coordinator}"


def role_name(key: str) -> str | None:
    return key.partition(":")[0] or None
