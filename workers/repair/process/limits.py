"""How far the process may go on its own."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from workers.repair.names import LEAST_GAIN, SHARED_SCOPES

Scope = Literal["run_only", "world_schema", "world_generator"]
Count = Annotated[int, Field(ge=1)]


class AutonomyLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_iterations: Count = 10
    max_world_regenerations: int = Field(4, ge=0)
    max_governance_actions: Count = 8
    max_cost_usd: float | None = Field(None, ge=0)
    stagnation_window: Count = 3
    improvement_threshold: float = Field(LEAST_GAIN, ge=0)
    selection_strategy: Literal["hill_climb", "none"] = "hill_climb"
    # Only passed on to whoever makes the runs.
    batch_size: Count = 1
    auto_accept_scopes: list[Scope] | None = None
    require_human_for: list[Scope] = []

    @model_validator(mode="after")
    def _shared_changes_stay_with_people(self) -> Self:
        for scope in self.auto_accept_scopes or []:
            if scope in SHARED_SCOPES:
                raise ValueError(f"{scope} cannot be auto-accepted: automation may accept only run_only")
            if scope in self.require_human_for:
                raise ValueError(f"{scope} cannot both be auto-accepted and require a human")
        is_manual = self.auto_accept_scopes == [] or "run_only" in self.require_human_for
        self.auto_accept_scopes = [] if is_manual else ["run_only"]
        shared: list[Scope] = ["world_schema", "world_generator"]
        self.require_human_for = ["run_only", *shared] if is_manual else shared
        return self


class LimitReached(Exception):
    """Ends an iteration before it spends or decides any more."""

    def __init__(self, status: str) -> None:
        self.status = status
