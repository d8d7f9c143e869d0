"""The model providers "codex" and "claude-code": a logged-in CLI, without its own tools, as a chat model."""

import json
import re
import tempfile
from collections.abc import Sequence
from typing import Any

from workers.llm import AssistantReply, ModelConfig, ModelError, RequestedTool, Usage, bound_to
from workers.llm.replies import Message, ToolSpec
from workers.pipelines.agents.any_cli import AnyCliAgent
from workers.pipelines.agents.base import AgentFailed

# The caller's tools are to be the model's only way to the machine, and so to held-out data.
_WITHOUT_TOOLS = {
    "claude-code": ["--tools", "", "--strict-mcp-config"],
    "codex": [
        *(f"--disable={feature}" for feature in ("shell_tool", "view_image", "multi_agent")),
        '--config=web_search="disabled"',
    ],
}
_TASK = "Write the assistant's next message in the conversation below, following its system prompt."
_HOW_TO_CALL = """Reply with one JSON object and nothing else:
{"content": "your text", "tool_calls": [{"name": "one of the tools below", "arguments": {}}]}
The calls are made for you. Leave tool_calls empty when you have finished."""
_FENCED = re.compile(r"```(?:json)?\s*(\{.*\})\s*```", re.DOTALL)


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
            parts += [
                "Reply with only JSON that follows this schema:",
                json.dumps(self._config.output_schema),
            ]
        # Unbound, because `make_model` throttles and charges for this call.
        with tempfile.TemporaryDirectory() as folder, bound_to(None):
            agent = AnyCliAgent(self._params(), folder)
            if problems := agent.problems():
                raise ModelError(problems[0])
            try:
                result = agent.run({"prompt": "\n\n".join(parts)}, None)
            except AgentFailed as error:
                raise ModelError(str(error)) from None
        content, calls = _parsed(result.output) if tools else (result.output, [])
        usage = result.extra["usage"] and Usage(**result.extra["usage"])
        return AssistantReply(content, calls, usage, result.cost_usd, "tool_calls" if calls else "stop")

    def _params(self) -> dict[str, Any]:
        config = self._config
        # With an endpoint, the agent leaves the node's settings out by itself.
        own_settings = ["--ignore-user-config"] * (config.provider == "codex" and not config.base_url)
        return {
            "backend": config.provider,
            "model": config.as_params() if config.base_url else config.model or None,
            "price": config.price,
            "timeout_s": config.timeout_seconds,
            "codex_sandbox": "read-only",
            "claude_permission_mode": "dontAsk",
            "args": [*_WITHOUT_TOOLS[config.provider], *own_settings],
        }


def _parsed(answer: str) -> tuple[str, list[RequestedTool]]:
    """An answer that is not in the form asked for is plain text."""
    fenced = None if answer.lstrip().startswith("{") else _FENCED.search(answer)
    try:
        reply = json.loads(fenced[1] if fenced else answer)
        calls = [RequestedTool.from_chat({"function": call}) for call in reply["tool_calls"]]
        return str(reply.get("content") or ""), calls
    except (ValueError, LookupError, TypeError, AttributeError):
        return answer, []
