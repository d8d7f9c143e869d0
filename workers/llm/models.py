"""Gives any provider's model the same limits, retries and accounting."""

import json
import os
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module

from dispatch import DispatchError, Retryable, extension_names, load_extension
from workers.base.extensions import unknown_extension
from workers.llm import schemas
from workers.llm.config import ModelConfig
from workers.llm.dialects import api_of, reworded
from workers.llm.errors import (
    AccessRefused,
    ModelError,
    as_retryable,
    described,
    is_filtered,
    refuses_access,
    status_of,
)
from workers.llm.meter import Meter, current_meter
from workers.llm.replies import AssistantReply, LanguageModel, Message, ToolSpec, call_id

_GROUP = "dispatch.models"
BUILT_IN = ("openai", "openai-compatible", "openrouter", "anthropic", "scripted")
_FIRST_WAIT_SECONDS = 1.0
# A longer wait is better spent without a slot, as a retry of the card.
_LONGEST_WAIT_SECONDS = 60.0


def make_model(config: ModelConfig) -> LanguageModel:
    """Raises ModelError if the provider is unknown or its key is not set."""
    return _MeteredModel(_provider_for(config), config)


def model_problems(config: ModelConfig, environment: Mapping[str, str] = os.environ) -> list[str]:
    """What keeps this machine from calling the model. Nothing is sent, and no plug-in is imported."""
    try:
        _refuse_unknown(config.provider)
        config.api_key(environment)
    except ModelError as error:
        return [str(error)]
    return []


def preloads_of(config: ModelConfig) -> list[str]:
    """The provider's module, for `Worker.preload`: its client library takes about a second to import."""
    return [_module_of(config)] if config.provider in BUILT_IN else []


def _module_of(config: ModelConfig) -> str:
    return f"workers.llm.providers.{api_of(config) or config.provider}"


def _refuse_unknown(provider: str) -> None:
    if provider not in BUILT_IN and provider not in extension_names(_GROUP):
        known = {*BUILT_IN, *extension_names(_GROUP)}
        raise AccessRefused(unknown_extension("model provider", provider, known, "models"))


def _provider_for(config: ModelConfig) -> LanguageModel:
    _refuse_unknown(config.provider)
    factory: Callable[[ModelConfig], LanguageModel] = (
        import_module(_module_of(config)).Model
        if config.provider in BUILT_IN
        else load_extension(_GROUP, config.provider)
    )
    return factory(config)


@dataclass
class _MeteredModel:
    provider: LanguageModel
    config: ModelConfig

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        meter, config = current_meter(), self.config
        if config.tool_choice == "none" and api_of(config) is None:
            # A plug-in need not know of that setting.
            tools = ()
        bare_tools = [tool.get("function", tool) for tool in tools]
        # Half an emoji, as in text that was cut short, has no UTF-8 form and would fail the request.
        asked = json.dumps([list(messages), bare_tools, system_prompt], ensure_ascii=False).encode(
            errors="replace"
        )
        try:
            reply = self._ask(meter, asked)
        except (ModelError, Retryable) as error:
            meter.access_refused = error if isinstance(error, AccessRefused) else None
            # A CLI may have bought something before it failed. A refused request has not.
            if config.provider in BUILT_IN:
                meter.note_nothing_bought()
            raise
        is_plug_ins_own = reply.cost_usd is not None and config.provider not in BUILT_IN
        cost = reply.cost_usd if is_plug_ins_own else config.cost_of(reply.usage, reply.cost_usd)
        meter.charge(cost, reply.usage.total_tokens if reply.usage else 0)
        meter.stopped_by, meter.access_refused = reply.stopped_by, None
        reply = replace(reply, content=reply.content or "", cost_usd=cost)
        if reply.stopped_by:
            # A call that was cut off can look whole, and the calls after it are missing.
            return replace(reply, tool_calls=[], provider_fields={})
        if config.output_schema and not reply.tool_calls:
            reply = schemas.checked(reply, config.output_schema, config.model or config.provider)
        calls = [
            replace(call, call_id=call.call_id or call_id(messages, index))
            for index, call in enumerate(reply.tool_calls)
        ]
        return replace(reply, tool_calls=calls)

    def _ask(self, meter: Meter, asked: bytes) -> AssistantReply:
        retries = 0
        while True:
            meter.throttle()
            try:
                return self.provider.complete(*json.loads(asked))
            except Exception as error:
                status, words = status_of(error), described(error)
                if other := reworded(self.config, status, words):
                    self.provider, self.config = _provider_for(other), other
                    continue
                if status in (400, 403) and is_filtered(words):
                    return AssistantReply(cost_usd=0.0, finish_reason="refusal")
                fault = as_retryable(error)
                if fault is None:
                    self._raise_refusal(error)
                    raise
                wait = _backoff_seconds(retries) if fault.retry_after is None else fault.retry_after
                # One node's 429 is news for the whole fleet; a dropped connection is not.
                if fault.retry_after is not None or status == 429:
                    meter.back_off(wait)
                if retries >= self.config.max_retries or wait > _LONGEST_WAIT_SECONDS:
                    raise Retryable(f"{self._name}: {fault}", fault.retry_after) from error
            meter.sleep(wait)
            retries += 1

    def _raise_refusal(self, error: Exception) -> None:
        """Raises a ModelError in place of a client library's."""
        if isinstance(error, DispatchError):
            return
        status = status_of(error)
        if refuses_access(error):
            advice = "" if status else " Name the file of your certificate authority in SSL_CERT_FILE."
            raise AccessRefused(f"{self._name} cannot be used: {described(error)}{advice}", status) from error
        if status:
            raise ModelError(f"{self._name} refused the request: {described(error)}", status) from error

    @property
    def _name(self) -> str:
        return f"{self.config.model} at {self.config.base_url or self.config.provider}"


def _backoff_seconds(retries: int) -> float:
    return min(_FIRST_WAIT_SECONDS * 2.0 ** min(retries, 16), _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
