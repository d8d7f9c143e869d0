"""Acting agents: the base class, task tools, and the agents that a config can name."""

from typing import TYPE_CHECKING

from dispatch.lazy import lazy_exports

if TYPE_CHECKING:
    from workers.pipelines.agents.agent_check import PreparedAgent as PreparedAgent
    from workers.pipelines.agents.preflight import preflight_agent as preflight_agent
    from workers.pipelines.agents.prompt_checks import task_problems as task_problems
    from workers.pipelines.agents.registry import BUILT_IN as BUILT_IN
else:
    __getattr__ = lazy_exports(__name__)
