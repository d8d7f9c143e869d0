"""Acting agents: the base class, task tools, and the built-in react, codex and claude-code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workers.pipelines.agents.preflight import PreparedAgent, agent_problems, preflight_agent, preloads_of
    from workers.pipelines.agents.prompt_checks import task_problems

__all__ = ["BUILT_IN", "PreparedAgent", "agent_problems", "preflight_agent", "preloads_of", "task_problems"]

# For `dispatch.load_code`. Each is built as `cls(params, base)`.
BUILT_IN = {
    "react": f"{__name__}.react:ReactAgent",
    "codex": f"{__name__}.codex:CodexAgent",
    "claude-code": f"{__name__}.claude_code:ClaudeCodeAgent",
    # hermit's other spellings.
    "claude": f"{__name__}.claude_code:ClaudeCodeAgent",
    "cli": f"{__name__}.any_cli:AnyCliAgent",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "prompt_checks" if name == "task_problems" else "preflight"
    return getattr(import_module(f"{__name__}.{module}"), name)
