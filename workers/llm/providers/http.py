"""What the wire formats share: the connection, the request's body, and errors under the status 200."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import httpx2

from dispatch import Retryable
from workers.base.addresses import is_loopback
from workers.llm.errors import (
    TEMPORARY_ERROR_TYPES,
    AccessRefused,
    ModelError,
    is_access_refusal,
    is_temporary,
)
from workers.llm.replies import AssistantReply, Message

# Where a message keeps the parts that one API wants back unchanged, and that another would refuse.
CONTENT_BLOCKS = "content_blocks"
RESPONSE_ITEMS = "response_items"
# Stored conversations may hold Anthropic's thinking under this key.
THINKING_BLOCKS = "thinking_blocks"
# The providers' words for a reply that is not whole. A gateway passes one API's words on in another's reply.
INCOMPLETE_REASONS = {
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "content_filter": "refusal",
    "schema_enforcement_failed": "refusal",
}


def custom_header_names(variable: str) -> list[str]:
    """Each SDK adds the "Name: value" lines of one variable to its requests, whatever their address."""
    lines = os.environ.get(variable, "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]


def http_client(base_url: str | None) -> httpx2.Client | None:
    """For this machine, a client that ignores the proxy variables, as any with a transport does. Else None."""
    if base_url and is_loopback(base_url):
        return httpx2.Client(transport=httpx2.HTTPTransport(), follow_redirects=True)
    return None


def request_body(settings: Mapping[str, Any], extra_body: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that have a value, with the user's added. Theirs must not erase our schema or our tools."""
    body = {key: value for key, value in settings.items() if value is not None}
    for key, value in extra_body.items():
        if isinstance(value, Mapping) and isinstance(body.get(key), Mapping):
            body[key] = {**body[key], **value}
        elif key in ("tools", "include") and isinstance(value, list):
            body[key] = [*body.get(key, ()), *value]
        else:
            body[key] = value
    return body


def as_chat(message: Message) -> dict[str, Any]:
    """The message without the parts that only another API takes."""
    return {
        key: message[key] for key in message if key not in (CONTENT_BLOCKS, RESPONSE_ITEMS, THINKING_BLOCKS)
    }


def read_reply(
    response: httpx2.Response, read: Callable[[Any], AssistantReply], model: str
) -> AssistantReply:
    try:
        return read(response.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        body = response.text[:300]
        raise ModelError(f"{model} did not answer with a reply: {body}", provider_text=body) from None


def raise_reported(error: Mapping[str, Any]) -> NoReturn:
    """Gateways that have already sent "200 OK" report their provider's failure in the body."""
    code = error.get("code") or error.get("type")
    provider_text = f"{code}: {error.get('message')}"
    message = f"error {code} from the provider: {error.get('message')}"
    status = code if isinstance(code, int) else 400
    if is_access_refusal(status, provider_text):
        raise AccessRefused(message, status, provider_text=provider_text)
    if is_temporary(code) or code in TEMPORARY_ERROR_TYPES:
        raise Retryable(message)
    raise ModelError(message, status, provider_text=provider_text)
