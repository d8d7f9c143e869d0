"""Chat completions: every server that speaks like OpenAI."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import openai

from dispatch import Retryable
from workers.llm.config import ModelConfig
from workers.llm.providers import NO_KEY
from workers.llm.providers.http import (
    INCOMPLETE_REASONS,
    as_chat,
    custom_header_names,
    http_client,
    raise_reported,
    read_reply,
    request_body,
)
from workers.llm.replies import AssistantReply, Message, RequestedTool, ToolSpec, Usage, call_id, text_of
from workers.llm.schemas import openai_format, schema_instruction

# Reasoning models on compatible servers refuse, or do worse in, a tool loop whose history lacks these.
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class ChatModel:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._client = openai_client(config)

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        config = self._config
        if config.output_schema and not config.takes_schemas:
            system_prompt = f"{system_prompt}\n\n{schema_instruction(config.output_schema)}".lstrip()
        history: list[Any] = [as_chat(message) for message in messages]
        if system_prompt:
            history.insert(0, {"role": "system", "content": system_prompt})
        response = self._client.chat.completions.with_raw_response.create(
            model=config.model,
            messages=history,
            extra_body=request_body(_settings(config, messages, tools), config.extra_body),
            timeout=config.timeout_seconds,
        ).http_response
        return read_reply(response, partial(_reply_from, messages), config.model)


def _settings(config: ModelConfig, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if not config.extra_body.keys() & {"max_tokens", "max_completion_tokens"}:
        # OpenAI's reasoning models refuse the older name, which is the only one that all other servers know.
        limit_name = "max_completion_tokens" if config.provider == "openai" else "max_tokens"
        settings[limit_name] = config.max_tokens
    settings["temperature"] = config.temperature
    settings["top_p"] = config.top_p
    # Not every server obeys tool_choice "none", so the tools are then left out. They have to stay if the history has
    # signed reasoning, because the signatures cover them.
    if tools and (
        config.tool_choice == "auto" or any("reasoning_details" in message for message in messages)
    ):
        settings["tools"] = [{"type": "function", "function": tool} for tool in tools]
        settings["tool_choice"] = config.tool_choice
    if config.output_schema and config.takes_schemas:
        settings["response_format"] = {
            "type": "json_schema",
            "json_schema": openai_format(config.output_schema),
        }
    elif config.output_schema:
        settings["response_format"] = {"type": "json_object"}
    return settings


def openai_client(config: ModelConfig) -> openai.OpenAI:
    return _client(config.base_url, config.api_key() or NO_KEY, config.api_key_env == "OPENAI_API_KEY")


@cache
def _client(base_url: str | None, key: str, has_openais_key: bool) -> openai.OpenAI:
    headers: dict[str, Any] = {}
    if not has_openais_key:
        # These may hold the key to a gateway, and go only where OpenAI's own key goes.
        names = [*custom_header_names("OPENAI_CUSTOM_HEADERS"), "OpenAI-Organization", "OpenAI-Project"]
        headers = dict.fromkeys(names, openai.Omit()) | {"Authorization": f"Bearer {key}"}
    return openai.OpenAI(
        base_url=base_url,
        api_key=key,
        default_headers=headers,
        max_retries=0,
        http_client=http_client(base_url),
    )


def _reply_from(asked: Sequence[Message], completion: Mapping[str, Any]) -> AssistantReply:
    choice = (completion.get("choices") or [{}])[0]
    error = completion.get("error") or choice.get("error")
    if error:
        raise_reported(error)
    reason = choice.get("finish_reason") or ""
    if reason in _BROKEN_OFF:
        raise Retryable(f"the provider broke off its reply: {reason}")
    # Gemini adds a detail, as in "content_filter: PROHIBITED_CONTENT".
    reason = INCOMPLETE_REASONS.get(reason.partition(":")[0].lower(), reason)
    # A reply that was filtered or cut off may have no message at all. Any other reply must have one.
    may_lack_message = reason in ("length", "refusal")
    message = {} if may_lack_message and not choice.get("message") else choice["message"]
    if message.get("refusal"):
        reason = "refusal"
    calls = [
        {**call, "id": call.get("id") or call_id(asked, index)}
        for index, call in enumerate(message.get("tool_calls") or ())
    ]
    usage = completion.get("usage") or {}
    return AssistantReply(
        content=text_of(message) or message.get("refusal") or "",
        tool_calls=[RequestedTool.from_chat(call) for call in calls],
        usage=_usage_from(usage),
        cost_usd=_reported_cost(usage),
        finish_reason=reason or None,
        provider_fields=_fields_to_send_back(message, calls),
    )


def _fields_to_send_back(message: Mapping[str, Any], calls: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    fields = {name: message[name] for name in _REASONING_FIELDS if message.get(name)}
    signatures = {
        call["id"]: {"extra_content": call["extra_content"]} for call in calls if "extra_content" in call
    }
    if signatures:
        fields["tool_calls"] = signatures
    return fields


def _usage_from(usage: Mapping[str, Any]) -> Usage | None:
    prompt = usage.get("prompt_tokens")
    if prompt is None:
        return None
    written = usage.get("completion_tokens") or 0
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    # xAI counts reasoning beside the completion, and Gemini only in the total. It is billed as output.
    if total := usage.get("total_tokens"):
        written = max(written, total - prompt)
    if reasoning > written:
        written += reasoning
    details = usage.get("prompt_tokens_details") or {}
    return Usage(
        input_tokens=prompt,
        output_tokens=written,
        cached_tokens=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or 0,
    )


def _reported_cost(usage: Mapping[str, Any]) -> float | None:
    """OpenRouter's. With the user's own key for the provider, `cost` is only its fee."""
    cost = usage.get("cost")
    if not isinstance(cost, int | float) or not 0 <= cost < float("inf"):
        return None
    if usage.get("is_byok"):
        cost += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return float(cost)
