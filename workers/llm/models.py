"""Gives any provider's model the same limits, retries and accounting."""

import json
import os
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module

from dispatch import DispatchError, Retryable, extension_names, load_extension, unknown_name
from workers.llm.config import ModelConfig
from workers.llm.errors import ModelError, as_retryable, status_of
from workers.llm.meter import Meter, current_meter
from workers.llm.replies import AssistantReply, LanguageModel, Message, ToolSpec, turns_in

_GROUP = "dispatch.models"
_BUILT_IN = {
    "openai": "chat",
    "openai-compatible": "chat",
    "openrouter": "chat",
    "anthropic": "messages",
    "scripted": "scripted",
}
_FIRST_WAIT_SECONDS = 1.0
# A longer wait is better spent without a slot, as a retry of the card.
_LONGEST_WAIT_SECONDS = 60.0


def make_model(config: ModelConfig) -> LanguageModel:
    """Raises ModelError if the provider is unknown or its key is not set."""
    return _MeteredModel(_factory_of(config.provider)(config), config)


def model_problems(config: ModelConfig, environment: Mapping[str, str] = os.environ) -> list[str]:
    """What keeps this machine from calling the model. Nothing is sent, and no plug-in is imported."""
    try:
        _refuse_unknown(config.provider)
        config.api_key(environment)
    except ModelError as error:
        return [str(error)]
    return []


def unused_keys(config: ModelConfig) -> list[str]:
    """Keys that a built-in provider ignores, and that were probably meant for `extra_body`."""
    return sorted((config.model_extra or {}).keys() - {"litellm"}) if config.provider in _BUILT_IN else []


def preloads_of(config: ModelConfig) -> list[str]:
    """The provider's module, for `Worker.preload`: its client library takes about a second to import."""
    return [f"workers.llm.providers.{_BUILT_IN[config.provider]}"] if config.provider in _BUILT_IN else []


def _refuse_unknown(provider: str) -> None:
    if provider not in _BUILT_IN and provider not in extension_names(_GROUP):
        raise ModelError(unknown_name("model provider", provider, {*_BUILT_IN, *extension_names(_GROUP)}))


def _factory_of(provider: str) -> Callable[[ModelConfig], LanguageModel]:
    _refuse_unknown(provider)
    factory: Callable[[ModelConfig], LanguageModel] = (
        import_module(f"workers.llm.providers.{_BUILT_IN[provider]}").Model
        if provider in _BUILT_IN
        else load_extension(_GROUP, provider)
    )
    return factory


@dataclass(frozen=True)
class _MeteredModel:
    provider: LanguageModel
    config: ModelConfig

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        meter = current_meter()
        bare_tools = [tool.get("function", tool) for tool in tools]
        # Half an emoji, as in text that was cut short, has no UTF-8 form and would fail the request.
        asked = json.dumps([list(messages), bare_tools, system_prompt], ensure_ascii=False).encode(
            errors="replace"
        )
        reply = self._ask(meter, lambda: self.provider.complete(*json.loads(asked)))
        cost = self.config.cost_of(reply.usage) if reply.cost_usd is None else reply.cost_usd
        meter.charge(cost, reply.usage.total_tokens if reply.usage else 0)
        # Some local servers leave call ids out, and a result cannot be sent back without one.
        calls = [
            replace(call, call_id=call.call_id or f"call_{turns_in(messages)}_{index}")
            for index, call in enumerate(reply.tool_calls)
        ]
        return replace(reply, content=reply.content or "", cost_usd=cost, tool_calls=calls)

    def _ask(self, meter: Meter, request: Callable[[], AssistantReply]) -> AssistantReply:
        retries = 0
        while True:
            meter.throttle()
            try:
                return request()
            except Exception as error:
                fault = as_retryable(error)
                if fault is None:
                    if isinstance(error, DispatchError) or status_of(error) is None:
                        raise
                    raise ModelError(
                        f"{self.config.model} refused the request: {error}", status_of(error)
                    ) from error
                wait = _backoff_seconds(retries) if fault.retry_after is None else fault.retry_after
                # One node's 429 is news for the whole fleet; a dropped connection is not.
                if fault.retry_after is not None or status_of(error) == 429:
                    meter.back_off(wait)
                if retries >= self.config.max_retries or wait > _LONGEST_WAIT_SECONDS:
                    where = self.config.base_url or self.config.provider
                    raise Retryable(f"{self.config.model} at {where}: {fault}", fault.retry_after) from error
            meter.sleep(wait)
            retries += 1


def _backoff_seconds(retries: int) -> float:
    return min(_FIRST_WAIT_SECONDS * 2.0 ** min(retries, 16), _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
