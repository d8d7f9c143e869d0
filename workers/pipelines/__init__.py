"""Acting pipelines: the types that agents and judges are written with. They are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workers.pipelines.adapters.session import Session
    from workers.pipelines.agents.base import Agent
    from workers.pipelines.agents.tools import tool
    from workers.pipelines.types import JudgeResult, RunOutput

_HOMES = {
    "Agent": "agents.base",
    "JudgeResult": "types",
    "RunOutput": "types",
    "Session": "adapters.session",
    "tool": "agents.tools",
}

__all__ = ["Agent", "JudgeResult", "RunOutput", "Session", "tool"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
