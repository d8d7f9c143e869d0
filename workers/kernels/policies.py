"""What a candidate may use, and how strictly it is checked."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Dimension = Annotated[int, Field(ge=1, le=10_000)]

NICHES = (
    "input_geometry",
    "spectral_periodic",
    "feature_projection",
    "additive_interaction",
    "multiresolution_local",
    "residual_composite",
    "open_ended",
)


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Limits(Policy):
    """For each Gram matrix. The `[execution]` table of a config."""

    timeout_seconds: float = Field(20, gt=0, le=86_400)
    cpu_seconds: int = Field(15, ge=1, le=86_400)
    memory_mb: int = Field(1024, ge=128, le=1 << 24)
    # For a closure tree. Arrays have an allowance of their own on top, which grows with the points.
    max_output_bytes: int = Field(1_000_000, ge=1024, le=1 << 32)


class VerificationPolicy(Policy):
    trials: int = Field(8, ge=1, le=1000)
    contract_trials: int = Field(2, ge=1, le=1000)
    points_per_trial: int = Field(12, ge=1, le=1000)
    input_dimension: Dimension = 2
    # If given, these take the place of `input_dimension`.
    input_dimensions: tuple[Dimension, ...] | None = None
    seed: int = Field(0, ge=0)

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.input_dimensions or (self.input_dimension,)


class NoveltyPolicy(Policy):
    """Puts a search in novelty mode: ideas are formulated first, and near-copies of known kernels lose score."""

    allow_closure: bool = False
    minimum_distance: float = Field(0.08, gt=0)
    penalty: float = Field(0.1, ge=0)
