"""Acting pipelines: the types that agents and judges are written with. They are imported on first use."""

from typing import TYPE_CHECKING

from dispatch.lazy import lazy_exports

if TYPE_CHECKING:
    from workers.pipelines.adapters.session import Session as Session
    from workers.pipelines.agents.base import Agent as Agent
    from workers.pipelines.agents.registry import (
        AgentSettings as AgentSettings,
        RegisteredAgent as RegisteredAgent,
    )
    from workers.pipelines.agents.tools import tool as tool
    from workers.pipelines.types import JudgeResult as JudgeResult, RunOutput as RunOutput
else:
    __getattr__ = lazy_exports(__name__)
