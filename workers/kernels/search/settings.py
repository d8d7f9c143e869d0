"""A search's settings: the tables of Kernaut's config TOML, and `[evolution]`."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field

from dispatch import BadInput, parse
from workers.kernels.policies import Limits, Policy
from workers.llm import ModelConfig

_RETRY_KEYS = ("timeout_seconds", "max_retries")
_ADDRESS_KEYS = ("provider", "base_url", "api_key_env", "allow_plain_http")


class Campaign(Policy):
    """The budget of one conversation."""

    max_rounds: int = Field(20, ge=1, le=10_000)
    max_tool_calls: int = Field(100, ge=1, le=10_000)
    seed: int = Field(0, ge=0)


class Bandit(Policy):
    window_size: int = Field(20, ge=1)
    min_samples: int = Field(2, ge=1)
    alpha_prior: float = Field(1, gt=0)
    beta_prior: float = Field(1, gt=0)


class Evolution(Policy):
    conversations: int = Field(12, ge=1, le=10_000)
    parallel: int = Field(4, ge=1, le=1000)
    # It takes the place of the campaign's `max_rounds`.
    max_rounds: int = Field(10, ge=1, le=10_000)


class _EnsembleWeight(Policy):
    weight: float = Field(1, gt=0)


class Tables(BaseModel):
    llm: dict[str, Any] | str | None = None
    ensemble: list[dict[str, Any] | str] = []
    bandit: Bandit = Bandit()
    campaign: Campaign = Campaign()
    execution: Limits = Limits()
    evolution: Evolution | None = None

    def models(self, resolve: Callable[[dict[str, Any]], ModelConfig]) -> list[dict[str, Any]]:
        """The ensemble's members, or else the one model: each a ModelConfig with a `weight`. Raises BadInput."""
        shared = _as_table(self.llm or {})
        if not (shared or self.ensemble):
            raise BadInput("a search needs a model: give [llm], or one or more [[ensemble]]")
        members = [_inheriting(_as_table(member), shared) for member in self.ensemble]
        models = []
        for member in members or [shared]:
            settings = dict(member)
            weight = parse(_EnsembleWeight, {"weight": settings.pop("weight", 1)}, "model").weight
            model = resolve({"timeout_seconds": 180} | settings)
            models.append(model.model_dump(mode="json", exclude_unset=True) | {"weight": weight})
        return models


def weight_of(model: ModelConfig) -> float:
    return float((model.model_extra or {}).get("weight", 1))


def label_of(model: ModelConfig) -> str:
    return model.model or model.provider


def _as_table(written: dict[str, Any] | str) -> dict[str, Any]:
    return {"model": written} if isinstance(written, str) else written


def _inheriting(member: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """A member of the ensemble, with the settings that it takes from `[llm]`."""
    keys = list(_RETRY_KEYS)
    provider = shared.get("provider", "openai-compatible")
    # One provider's key must not be sent to another.
    if member.get("provider", provider) == provider:
        keys += _ADDRESS_KEYS
    return {key: shared[key] for key in keys if key in shared} | member
