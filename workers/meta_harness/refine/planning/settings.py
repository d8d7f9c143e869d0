"""The `refine` section of an eval config, as users write it."""

import math
from itertools import product
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from dispatch import BadInput, Problem, parse
from workers.evaluation.config.sections import EvalConfig, TextWithoutNul, shown_path
from workers.meta_harness.refine.promotion import CONFIRM_REPEATS
from workers.meta_harness.single_setup import refuse_matrix
from workers.pipelines.settings import Section

MOST_CANDIDATES = 1000


class _RefineModel(Section):
    model_config = ConfigDict(allow_inf_nan=False)


class WrittenVariant(_RefineModel):
    adapter: TextWithoutNul | None = None
    prompt: str | None = None
    params: dict[str, Any] = {}
    note: str = ""


class ProposerSection(_RefineModel):
    variants: list[WrittenVariant] | None = Field(None, min_length=1, max_length=MOST_CANDIDATES)
    # By `adapter`, `prompt` or a key of `agent.params`.
    grid: dict[str, list[Any]] | None = None
    function: TextWithoutNul | None = None
    # "default" is the config's own `model`.
    model: Any = None
    role: str | None = None

    @field_validator("variants", mode="before")
    @classmethod
    def _a_path_is_an_adapter(cls, variants: Any) -> Any:
        if not isinstance(variants, list):
            return variants
        return [{"adapter": each} if isinstance(each, str) else each for each in variants]

    @field_validator("grid")
    @classmethod
    def _check_grid(cls, grid: dict[str, list[Any]]) -> dict[str, list[Any]]:
        size = math.prod(map(len, grid.values())) if grid else 0
        if not 0 < size <= MOST_CANDIDATES:
            raise ValueError(f"should have between 1 and {MOST_CANDIDATES:,} combinations, not {size:,}")
        texts = [*grid.get("adapter", ()), *grid.get("prompt", ())]
        if not all(isinstance(each, str) for each in texts):
            raise ValueError("its adapter and prompt should be lists of text")
        return grid

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(f"needs exactly one of {', '.join(type(self).model_fields)}")
        return self

    @property
    def listed_variants(self) -> list[WrittenVariant]:
        """The variants, or every point of the grid."""
        if not self.grid:
            return self.variants or []
        points = product(*self.grid.values())
        return [_grid_variant(dict(zip(self.grid, values, strict=True))) for values in points]


class RefineSection(_RefineModel):
    proposer: ProposerSection
    adapter: TextWithoutNul | None = None
    instruction: str = ""
    max_rounds: int = Field(3, ge=1, le=1000)
    candidates: int | None = Field(None, ge=1, le=MOST_CANDIDATES)
    search_splits: list[Literal["train", "val"]] | None = Field(None, min_length=1)
    confirm_split: Literal["test", "val"] = "test"
    confirm_repeats: int = Field(CONFIRM_REPEATS, ge=1, le=1000)
    min_gain: float = Field(0, ge=0)
    cluster_by: str | None = None
    cost_per_trial_usd: float | None = Field(None, ge=0)
    check: TextWithoutNul | None = None
    hide: list[TextWithoutNul] = []
    reuse: bool = True
    seed: int = 0


class _WholeConfig(BaseModel):
    """The section is parsed inside this, so that a problem's place reads refine.proposer and not proposer."""

    refine: RefineSection


def read_section(config: EvalConfig) -> RefineSection:
    refuse_matrix(config, "a refinement", "Values to search among go in refine.proposer.grid.")
    if config.refine is None:
        message = 'is required. It names a proposer, as in refine: {proposer: {model: "openai/gpt-5-mini"}}'
        raise BadInput(config.problem(message, "refine"))
    return parse(_WholeConfig, {"refine": config.refine}, shown_path(config.file)).refine


def limit_overrides(max_rounds: int | None, candidates: int | None) -> list[str]:
    """For the two settings that a flag or a role may give as well."""
    limits = {"max_rounds": max_rounds, "candidates": candidates}
    return [f"refine.{key}={value}" for key, value in limits.items() if value]


def problems_at(error: BadInput, config: EvalConfig, key: str) -> list[Problem]:
    """The error's problems, reported at this key of the config."""
    return [config.problem(str(problem), key) for problem in error.problems]


def _grid_variant(point: dict[str, Any]) -> WrittenVariant:
    note = ", ".join(f"{key}={value!s:.60}" for key, value in point.items())
    adapter = point.pop("adapter", None)
    prompt = point.pop("prompt", None)
    params = {key.removeprefix("agent.params."): value for key, value in point.items()}
    return WrittenVariant(adapter=adapter, prompt=prompt, params=params, note=note)
