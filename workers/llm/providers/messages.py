"""Anthropic's Messages API."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import anthropic

from workers.llm.config import ModelConfig
from workers.llm.errors import ModelError
from workers.llm.providers import NO_KEY
from workers.llm.replies import AssistantReply, Message, RequestedTool, ToolSpec, Usage, text_of

# The API has no default of its own.
_MAX_TOKENS = 8192
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
}


class Model:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._client = _client(config.messages_root, config.api_key() or NO_KEY)

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        config = self._config
        system = [system_prompt, *(text_of(each) for each in messages if each["role"] == "system")]
        optional: dict[str, Any] = {
            "system": "\n\n".join(filter(None, system)),
            "output_config": config.output_schema
            and {
                "format": {"type": "json_schema", "schema": anthropic.transform_schema(config.output_schema)}
            },
            **_tool_settings(tools, messages),
        }
        sampling = {} if config.temperature is None else {"temperature": config.temperature}
        response = self._client.messages.with_raw_response.create(
            model=config.model,
            max_tokens=config.max_tokens or _MAX_TOKENS,
            messages=_turns(messages),
            **{key: value for key, value in optional.items() if value},
            extra_body=sampling | config.extra_body,
            timeout=config.timeout_seconds,
        ).http_response
        try:
            return _reply_from(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError(f"{config.model} did not answer with a message: {response.text:.300}") from None


@cache
def _client(base_url: str | None, key: str) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=base_url, api_key=key, max_retries=0)


def _tool_settings(tools: Sequence[ToolSpec], messages: Sequence[Message]) -> dict[str, Any]:
    # A history with tool calls needs their tools declared, even when no more calls are wanted.
    used = {call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()}
    declared = [
        {
            "name": tool["name"],
            "description": tool.get("description", ""),
            "input_schema": {"type": "object", **tool.get("parameters", {})},
        }
        for tool in tools or [{"name": name} for name in sorted(used)]
    ]
    return {"tools": declared, "tool_choice": {"type": "none"} if used and not tools else None}


def _turns(messages: Sequence[Message]) -> list[Any]:
    """The results of one round of tool calls have to share a turn, and no turn may be empty."""
    spoken = [message for message in messages if message["role"] != "system" and _blocks(message)]
    return [
        {"role": role, "content": [block for message in run for block in _blocks(message)]}
        for role, run in groupby(spoken, lambda each: "assistant" if each["role"] == "assistant" else "user")
    ]


def _blocks(message: Message) -> list[Any]:
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text_of(message)}]
    content = message.get("content") or ""
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content.strip() else []
    calls = map(RequestedTool.from_chat, message.get("tool_calls") or ())
    uses = [
        {"type": "tool_use", "id": call.call_id, "name": call.name, "input": call.arguments} for call in calls
    ]
    return [*message.get("thinking_blocks", ()), *content, *uses]


def _reply_from(message: Mapping[str, Any]) -> AssistantReply:
    blocks = message["content"]
    thinking = [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]
    stop_reason = message.get("stop_reason") or ""
    return AssistantReply(
        content=text_of(message),
        tool_calls=[
            RequestedTool(block["id"], block["name"], block["input"])
            for block in blocks
            if block["type"] == "tool_use"
        ],
        usage=Usage.from_messages_api(message["usage"]) if message.get("usage") else None,
        finish_reason=_FINISH_REASONS.get(stop_reason, stop_reason or None),
        provider_fields={"thinking_blocks": thinking} if thinking else {},
    )
