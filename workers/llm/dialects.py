"""Servers that speak like OpenAI differ in how they want to be asked, and say so only by refusing."""

import re
from typing import Any

from workers.llm.config import ModelConfig
from workers.llm.errors import is_too_long

_OPENAI_LIKE = ("openai", "openai-compatible", "openrouter")
# Settings that the Responses API does not have.
_CHAT_ONLY = {
    *("seed", "stop", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"),
    *("response_format", "max_tokens", "max_completion_tokens", "prediction", "web_search_options"),
}
_NEEDS_RESPONSES = re.compile(r"v1/responses|responses API", re.IGNORECASE)
_NEEDS_NEWER_LIMIT = re.compile(r"[Uu]se \W*max_completion_tokens")
_NO_SCHEMAS = re.compile(r"(?:response_format|json_schema).{0,80}(?:unavailable|not support|unsupported)")
_LIMIT_TOO_HIGH = re.compile(
    r"max_\w*tokens.{0,80}(?:too large|valid range|less than|exceed|which is the maximum|cannot be greater)"
    r"|valid range of max_tokens"
)


def api_of(config: ModelConfig) -> str | None:
    """The API through which a built-in provider is called. None for the others."""
    if config.provider == "anthropic":
        return "messages"
    if config.provider not in _OPENAI_LIKE:
        return None
    if config.api:
        return config.api
    apis = config.apis or ["chat"]
    # OpenAI's current models take tools only through the Responses API.
    prefers_responses = config.backend == "openai" and not _CHAT_ONLY & config.extra_body.keys()
    if "responses" in apis and (prefers_responses or "chat" not in apis):
        return "responses"
    return "chat"


def adjusted_config(config: ModelConfig, status: int | None, refusal: str) -> ModelConfig | None:
    """A config that asks for the same in the way that the server wants, if its refusal shows one.

    Each change is made at most once, so asking again comes to an end.
    """
    api = api_of(config)
    change: dict[str, Any]
    if api == "responses" and not config.api and _lacks_responses(status, refusal):
        change = {"api": "chat"}
    elif api is None or status not in (400, 404, 422):
        return None
    elif api == "chat" and not config.api and _NEEDS_RESPONSES.search(refusal):
        change = {"api": "responses"}
    elif api == "chat" and config.output_schema and config.takes_schemas and _NO_SCHEMAS.search(refusal):
        change = {"takes_schemas": False}
    elif config.max_tokens and _limit_is_too_high(api, refusal):
        # The server's own limit is lower than ours, so ours holds without being sent.
        change = {"max_tokens": None}
    elif api == "chat" and config.provider != "openai" and _NEEDS_NEWER_LIMIT.search(refusal):
        change = {"provider": "openai"}
    else:
        return None
    return config.model_copy(update=change)


def _lacks_responses(status: int | None, refusal: str) -> bool:
    """A gateway may lack the route, and an old model may refuse our request for its encrypted reasoning."""
    return status in (404, 405, 501) or "Encrypted content is not supported" in refusal


def _limit_is_too_high(api: str, refusal: str) -> bool:
    # vLLM counts the limit against the window, and refuses a short prompt for it.
    return bool(_LIMIT_TOO_HIGH.search(refusal)) or (api == "chat" and is_too_long(refusal))
