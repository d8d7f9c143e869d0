"""Chat completions: OpenAI, and every server that speaks like it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import openai

from dispatch import Retryable
from workers.llm.config import ModelConfig
from workers.llm.errors import ModelError, is_passing
from workers.llm.providers import NO_KEY
from workers.llm.replies import AssistantReply, Message, RequestedTool, ToolSpec, Usage, text_of

# Reasoning models on compatible servers refuse, or do worse in, a tool loop whose history lacks these.
_REASONING_FIELDS = ("reasoning_content", "reasoning_details")


class Model:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._client = _client(config.base_url, config.api_key() or NO_KEY)

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        config = self._config
        system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        history = [{key: each[key] for key in each if key != "thinking_blocks"} for each in messages]
        request: dict[str, Any] = {
            "model": config.model,
            "messages": [*system, *history],
            # OpenAI's reasoning models refuse the older name, which is the only one that all other servers know.
            "max_completion_tokens" if config.provider == "openai" else "max_tokens": config.max_tokens,
            "temperature": config.temperature,
        }
        if tools:
            request |= {
                "tools": [{"type": "function", "function": tool} for tool in tools],
                "tool_choice": "auto",
            }
        if config.output_schema:
            schema = {"name": "reply", "schema": config.output_schema}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        response = self._client.chat.completions.with_raw_response.create(
            **{key: value for key, value in request.items() if value is not None},
            extra_body=config.extra_body,
            timeout=config.timeout_seconds,
        ).http_response
        try:
            return _reply_from(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError(
                f"{config.model} did not answer with a chat completion: {response.text:.300}"
            ) from None


@cache
def _client(base_url: str | None, key: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=base_url, api_key=key, max_retries=0)


def _reply_from(completion: Mapping[str, Any]) -> AssistantReply:
    # Gateways that have already sent "200 OK" report their provider's failure in the body.
    choice = (completion.get("choices") or [{}])[0]
    error = completion.get("error") or choice.get("error") or {}
    if is_passing(code := error.get("code")):
        raise Retryable(f"error {code} from the provider: {error.get('message')}")
    if error:
        raise ModelError(
            f"the provider reported an error: {error.get('message')}", code if isinstance(code, int) else None
        )
    message = choice["message"]
    calls = message.get("tool_calls") or []
    kept = {name: message[name] for name in _REASONING_FIELDS if message.get(name)}
    if signed := {
        call["id"]: {"extra_content": call["extra_content"]} for call in calls if "extra_content" in call
    }:
        kept["tool_calls"] = signed
    return AssistantReply(
        content=text_of(message) or message.get("refusal") or "",
        tool_calls=[RequestedTool.from_chat(call) for call in calls],
        usage=_usage_from(completion.get("usage") or {}),
        finish_reason=choice.get("finish_reason"),
        provider_fields=kept,
    )


def _usage_from(usage: Mapping[str, Any]) -> Usage | None:
    if usage.get("prompt_tokens") is None:
        return None
    details = usage.get("prompt_tokens_details") or {}
    return Usage(
        input_tokens=usage["prompt_tokens"],
        output_tokens=usage.get("completion_tokens") or 0,
        cached_tokens=details.get("cached_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or 0,
    )
