"""Anthropic's Messages API."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import anthropic

from workers.llm.config import ModelConfig
from workers.llm.providers import NO_KEY
from workers.llm.providers.http import (
    CONTENT_BLOCKS,
    INCOMPLETE_REASONS,
    THINKING_BLOCKS,
    custom_header_names,
    http_client,
    raise_reported,
    read_reply,
    request_body,
)
from workers.llm.replies import AssistantReply, Message, RequestedTool, ToolSpec, Usage, text_of
from workers.llm.schemas import has_free_keys, schema_instruction

# The API has no default of its own.
_MAX_TOKENS = 8192
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    **INCOMPLETE_REASONS,
}


class MessagesModel:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        has_anthropics_key = config.api_key_env == "ANTHROPIC_API_KEY"
        self._client = _client(config.messages_root, config.api_key() or NO_KEY, has_anthropics_key)

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        config = self._config
        system = [system_prompt, *(text_of(each) for each in messages if each["role"] == "system")]
        schema = _schema_to_enforce(config)
        if config.output_schema and not schema:
            system.append(schema_instruction(config.output_schema))
        settings: dict[str, Any] = {
            "system": "\n\n".join(filter(None, system)) or None,
            "temperature": config.temperature,
            "top_p": config.top_p,
            **_tool_settings(tools, messages, config.tool_choice),
        }
        if schema:
            settings["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        response = self._client.messages.with_raw_response.create(
            model=config.model,
            max_tokens=config.max_tokens or _MAX_TOKENS,
            messages=_turns(messages),
            extra_body=request_body(settings, config.extra_body),
            timeout=config.timeout_seconds,
        ).http_response
        return read_reply(response, _reply_from, config.model)


@cache
def _client(base_url: str | None, key: str, has_anthropics_key: bool) -> anthropic.Anthropic:
    headers: dict[str, Any] = {}
    if not has_anthropics_key:
        # These may hold the key to a gateway, and go only where Anthropic's own key goes.
        names = custom_header_names("ANTHROPIC_CUSTOM_HEADERS")
        headers = dict.fromkeys(names, anthropic.Omit()) | {"X-Api-Key": key}
    return anthropic.Anthropic(
        base_url=base_url,
        api_key=key,
        default_headers=headers,
        max_retries=0,
        http_client=http_client(base_url),
    )


def _schema_to_enforce(config: ModelConfig) -> dict[str, Any] | None:
    """`output_schema` as Anthropic takes it. None if it has no such form."""
    schema = config.output_schema
    # The SDK closes every object, which would leave the model only {} for one with free keys.
    # It also drops `definitions`, but not the references to them.
    if not schema or not config.takes_schemas or has_free_keys(schema) or "definitions" in schema:
        return None
    try:
        return anthropic.transform_schema(schema)
    except (ValueError, TypeError):
        # A part of it has no type.
        return None


def _tool_settings(tools: Sequence[ToolSpec], messages: Sequence[Message], choice: str) -> dict[str, Any]:
    # A history with tool calls needs their tools declared, even when no more calls are wanted.
    used = {call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()}
    specs = tools or [{"name": name} for name in sorted(used)]
    if not specs:
        return {}
    declared = [
        {
            "name": tool["name"],
            "description": tool.get("description", ""),
            "input_schema": {"type": "object", **tool.get("parameters", {})},
        }
        for tool in specs
    ]
    if choice == "none" or not tools:
        return {"tools": declared, "tool_choice": {"type": "none"}}
    return {"tools": declared}


def _turns(messages: Sequence[Message]) -> list[Any]:
    """The results of one round of tool calls have to share a turn, and no turn may be empty."""
    spoken = [message for message in messages if message["role"] != "system" and _blocks(message)]
    return [
        {"role": role, "content": [block for message in turn for block in _blocks(message)]}
        for role, turn in groupby(spoken, _role_of)
    ]


def _role_of(message: Message) -> str:
    """This API has no role for tools: their results come from the user."""
    return "assistant" if message["role"] == "assistant" else "user"


def _blocks(message: Message) -> list[Any]:
    if CONTENT_BLOCKS in message:
        return list(message[CONTENT_BLOCKS])
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text_of(message)}]
    content = message.get("content") or ""
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content.strip() else []
    calls = map(RequestedTool.from_chat, message.get("tool_calls") or ())
    uses = [
        {"type": "tool_use", "id": call.call_id, "name": call.name, "input": call.arguments} for call in calls
    ]
    return [*message.get(THINKING_BLOCKS, ()), *content, *uses]


def _reply_from(message: Mapping[str, Any]) -> AssistantReply:
    if message.get("error"):
        raise_reported(message["error"])
    blocks = message["content"]
    # Signatures cover the blocks and their order, so these are kept as they are. Plain text has no signature.
    is_only_text = all(block["type"] == "text" for block in blocks)
    stop_reason = message.get("stop_reason") or ""
    return AssistantReply(
        # Anthropic says to discard a reply that it could not hold to its schema.
        content="" if stop_reason == "schema_enforcement_failed" else text_of(message),
        tool_calls=[
            RequestedTool(block["id"], block["name"], block["input"])
            for block in blocks
            if block["type"] == "tool_use"
        ],
        usage=Usage.from_messages_api(message["usage"]) if message.get("usage") else None,
        finish_reason=_FINISH_REASONS.get(stop_reason, stop_reason or None),
        provider_fields={} if is_only_text else {CONTENT_BLOCKS: blocks},
    )
