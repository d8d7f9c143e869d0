"""The model providers "codex" and "claude-code": a logged-in CLI, without its own tools, as a chat model."""

import json
import os
import tempfile
from collections.abc import Sequence
from typing import Any

from workers.base.answers import object_with
from workers.llm import (
    AccessRefused,
    AssistantReply,
    ModelConfig,
    ModelError,
    RequestedTool,
    Usage,
    bound_card,
    bound_to,
)
from workers.llm.replies import Message, ToolSpec
from workers.llm.schemas import schema_instruction
from workers.pipelines.agents.any_cli import AnyCliAgent
from workers.pipelines.agents.base import AgentFailed
from workers.pipelines.agents.codex import NO_SHELL

# The caller's tools are to be the model's only way to the machine, and so to held-out data.
_WITHOUT_TOOLS = {
    "claude-code": ["--tools", "", "--strict-mcp-config"],
    "codex": [
        NO_SHELL,
        "--disable=view_image",
        "--disable=multi_agent",
        '--config=web_search="disabled"',
    ],
}
_TASK = "Write the assistant's next message in the conversation below, following its system prompt."
_HOW_TO_CALL = """Reply with one JSON object and nothing else:
{"content": "your text", "tool_calls": [{"name": "one of the tools below", "arguments": {}}]}
The calls are made for you. Leave tool_calls empty when you have finished."""
_FINISH_REASONS = {"max_tokens": "length", "refusal": "refusal"}


class CliModel:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        conversation = {"system_prompt": system_prompt, "messages": messages}
        parts = [_TASK, json.dumps(conversation, ensure_ascii=False)]
        if tools:
            parts += [_HOW_TO_CALL, json.dumps(tools, ensure_ascii=False)]
        elif self._config.output_schema:
            parts.append(schema_instruction(self._config.output_schema))
        params = self._params()
        # Unbound, because `make_model` throttles and charges for this call.
        with tempfile.TemporaryDirectory() as folder, bound_to(None):
            agent = AnyCliAgent(params, folder)
            if problems := agent.problems():
                raise AccessRefused(problems[0])
            try:
                result = agent.run({"prompt": "\n\n".join(parts)}, None)
            except AgentFailed as error:
                raise ModelError(str(error), provider_text=error.program_text) from None
        content, calls = _parsed(result.output) if tools else (result.output, [])
        usage = result.extra["usage"] and Usage(**result.extra["usage"])
        ending = _FINISH_REASONS.get(result.extra.get("stopped_by", ""), "tool_calls" if calls else "stop")
        return AssistantReply(content, calls, usage, result.cost_usd, ending)

    def _params(self) -> dict[str, Any]:
        config, card = self._config, bound_card()
        # With an endpoint, the agent leaves the node's settings out by itself.
        own_settings = ["--ignore-user-config"] * (config.provider == "codex" and not config.base_url)
        return {
            "backend": config.provider,
            "model": config.as_params() if config.base_url else config.model or None,
            "price": config.price,
            "env": {
                name: f"${{{name}}}" for name in (card.named_variables if card else ()) if name in os.environ
            },
            "timeout_s": config.timeout_seconds,
            "codex_sandbox": "read-only",
            "claude_permission_mode": "dontAsk",
            "args": [*_WITHOUT_TOOLS[config.provider], *own_settings],
        }


def _parsed(answer: str) -> tuple[str, list[RequestedTool]]:
    """An answer that is not in the form asked for is plain text."""
    reply = object_with(answer, "tool_calls")
    try:
        calls = [RequestedTool.from_chat({"function": call}) for call in reply["tool_calls"]]
        return str(reply.get("content") or ""), calls
    except (LookupError, TypeError, AttributeError):
        return answer, []
