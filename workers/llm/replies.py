"""What a model is asked, and what it answers, whoever provides it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

# In the chat-completions shape: `role`, `content`, and perhaps `tool_calls` or `tool_call_id`.
Message = Mapping[str, Any]
# `name`, `description` and `parameters`, a JSON Schema.
ToolSpec = Mapping[str, Any]

_STOPPED_BY = {"length": "max_tokens", "refusal": "refusal", "content_filter": "refusal"}


@dataclass(frozen=True)
class Usage:
    """Tokens. `input_tokens` includes those read from the cache and those written to it."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    @classmethod
    def from_messages_api(cls, usage: Mapping[str, Any]) -> "Usage":
        """Anthropic's `input_tokens` leaves the cache out."""
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        fresh = usage.get("input_tokens") or 0
        return cls(fresh + read + written, usage.get("output_tokens") or 0, read, written)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class RequestedTool:
    call_id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    # What the model wrote, if that was not a JSON object. `arguments` is then empty.
    malformed_arguments: str | None = None

    @classmethod
    def from_chat(cls, call: Mapping[str, Any]) -> "RequestedTool":
        """From an entry of a message's `tool_calls`."""
        function = call.get("function") or {}
        call_id = call.get("id") or ""
        name = function.get("name") or ""
        written = function.get("arguments") or {}
        try:
            arguments = json.loads(written) if isinstance(written, str) else written
            # Python reads NaN and 1e999, which could then not be stored or sent back.
            json.dumps(arguments, allow_nan=False)
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            return cls(call_id, name, arguments)
        return cls(call_id, name, malformed_arguments=str(written))

    def answer(self, result: Any) -> dict[str, Any]:
        """The message that gives the model this call's result. Anything but text is sent as JSON."""
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        return {"role": "tool", "tool_call_id": self.call_id, "content": text}


@dataclass(frozen=True)
class AssistantReply:
    content: str = ""
    tool_calls: Sequence[RequestedTool] = ()
    # None when the provider did not say.
    usage: Usage | None = None
    # None when the price or the usage is unknown.
    cost_usd: float | None = None
    # "stop", "tool_calls", "length" or "refusal". A provider may have others.
    finish_reason: str | None = None
    # Parts of the message that the provider wants back on the next turn, such as signed reasoning.
    provider_fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def stopped_by(self) -> str | None:
        """Why the reply is not whole: "max_tokens" if it was cut off, "refusal" if refused or filtered."""
        return _STOPPED_BY.get(self.finish_reason or "")

    @property
    def message(self) -> dict[str, Any]:
        """This reply as the next message of the conversation."""
        # Arguments are written afresh: some servers refuse a history that holds malformed ones.
        calls = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
                **self.provider_fields.get("tool_calls", {}).get(call.call_id, {}),
            }
            for call in self.tool_calls
        ]
        kept = {name: value for name, value in self.provider_fields.items() if name != "tool_calls"}
        message = {"role": "assistant", "content": self.content, **kept}
        if calls:
            message |= {"content": self.content or None, "tool_calls": calls}
        return message


class LanguageModel(Protocol):
    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply: ...


def text_of(message: Message) -> str:
    """A message's text, whether its content is a string, a list of parts or absent."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def turns_in(messages: Sequence[Message]) -> int:
    return sum(message["role"] == "assistant" for message in messages)


def call_id(asked: Sequence[Message], index: int) -> str:
    """For a server that leaves ids out: a result cannot be sent back without one."""
    return f"call_{turns_in(asked)}_{index}"
