"""Acting agents: the base class, task tools, and the built-in react, codex and claude-code."""

from typing import TYPE_CHECKING

from dispatch.lazy import lazy_exports

if TYPE_CHECKING:
    from workers.pipelines.agents.preflight import (
        PreparedAgent as PreparedAgent,
        preflight_agent as preflight_agent,
        preloads_of as preloads_of,
    )
    from workers.pipelines.agents.prompt_checks import task_problems as task_problems
else:
    __getattr__ = lazy_exports(__name__)

# For `dispatch.load_code`. Each is built as `cls(params, base)`.
BUILT_IN = {
    "react": f"{__name__}.react:ReactAgent",
    "codex": f"{__name__}.codex:CodexAgent",
    "claude-code": f"{__name__}.claude_code:ClaudeCodeAgent",
    # hermit's other spellings.
    "claude": f"{__name__}.claude_code:ClaudeCodeAgent",
    "cli": f"{__name__}.any_cli:AnyCliAgent",
}
