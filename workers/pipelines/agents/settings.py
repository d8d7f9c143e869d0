"""The `params` of the built-in agents. docs/workers/agents.md explains each."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from workers.llm import Price

# $NAME or ${NAME}, in a value of `env`.
VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
Words = Annotated[list[str], BeforeValidator(lambda value: [] if value is None else value)]


def _not_an_object(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("should be text. YAML takes braces for an object, so put it in quotes.")
    return value


Prompt = Annotated[str | None, BeforeValidator(_not_an_object)]


class AgentSettings(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    model: Any = None
    prompt: Prompt = None
    logs: str | None = None


class ReactSettings(AgentSettings):
    user: Prompt = None
    tools: str | None = None
    max_turns: int = Field(24, gt=0)
    # The model's own setting if it has one, else 16384.
    max_tokens: int | None = Field(None, gt=0)
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    max_output_tokens: int | None = Field(None, ge=0)
    tool_result_chars: int = Field(24_000, gt=0)
    answer_tag: str | None = None


class CliSettings(AgentSettings):
    # Which CLI the agent named "cli" is.
    backend: Literal["codex", "claude", "claude-code"] = "codex"
    # The program, if it is not on the node's PATH under its usual name.
    command: str | None = None
    files: Words = []
    args: Words = []
    env: dict[str, str | bool] = {}
    price: Price | None = None
    timeout_s: float = Field(3600, gt=0)
    workspaces: str = ".logs/workspaces"
    codex_sandbox: Literal["read-only", "workspace-write", "danger-full-access"] = "workspace-write"
    claude_permission_mode: str | None = None
