"""The parts of an eval config that a single run of an agent or a judge needs too."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WrapValidator, model_validator

from dispatch import BadInput, Problem, unknown_name
from dispatch.files import read_document

# The file in a refinement's finalist that records the params it was tested with. They are never applied from there,
# because a model may have written the adapter, and params name the model's address and the agent's command line.
PARAMS_FILE = "agent-params.json"
# The code of a card whose own changes to the agent's params are not valid.
PARAMS_REFUSED = "AGENT_PARAMS_REFUSED"

Minutes = Annotated[float, Field(gt=0, le=1_000_000)]


def built_in_or_code(kind: str, names: Iterable[str]) -> WrapValidator:
    """For a CodeRef that may also be one of these names."""

    def validate(value: Any, as_code: Callable[[Any], str]) -> str:
        if not isinstance(value, str) or ":" in value:
            return as_code(value)
        if value not in names:
            raise ValueError(f'{unknown_name(kind, value, names)} Your own is named as "file.py:function".')
        return str(value)

    return WrapValidator(validate)


class Section(BaseModel):
    """A part of a config that refuses unknown keys, and in which null stands for the default."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, written: Any) -> Any:
        if not isinstance(written, Mapping):
            return written
        return {
            key: value for key, value in written.items() if value is not None or key not in cls.model_fields
        }


class Retries(Section):
    # For the infrastructure's faults only. The waits double, so the defaults outlast a minute's outage.
    retries: int = Field(8, ge=0, le=1000)
    backoff_ms: int = Field(250, ge=0, le=10**9)


def files_named(settings: Any, base: Path) -> set[Path]:
    """What each text in these settings would mean as a path."""
    if isinstance(settings, str) and settings and "\0" not in settings:
        # A path in a runtime map remembers the folder of the file that held it.
        return {expanded_path(settings, getattr(settings, "base", base))}
    if isinstance(settings, Mapping):
        settings = list(settings.values())
    if isinstance(settings, list):
        return {path for inner in settings for path in files_named(inner, base)}
    return set()


def unapplied_params(adapter: Path, params: Mapping[str, Any]) -> dict[str, Any]:
    """The params that a refinement's finalist was tested with, where they differ from these."""
    if not (adapter / PARAMS_FILE).is_file():
        return {}
    recorded = read_document(adapter / PARAMS_FILE)
    if not isinstance(recorded, dict):
        raise BadInput(Problem("should be an object of params", str(adapter / PARAMS_FILE)))
    return {key: value for key, value in recorded.items() if params.get(key) != value}


def expanded_path(written: str, start: Path) -> Path:
    expanded = os.path.expanduser(os.path.expandvars(written))  # noqa: PTH111
    return Path(os.path.normpath(start / expanded))
