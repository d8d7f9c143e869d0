"""OpenAI's Responses API. Nothing is stored there: each request carries the whole conversation."""

from collections.abc import Mapping, Sequence
from typing import Any

from dispatch import Retryable
from workers.llm.config import ModelConfig
from workers.llm.providers.chat import openai_client
from workers.llm.providers.http import RESPONSE_ITEMS, raise_reported, read_reply, request_body
from workers.llm.replies import AssistantReply, Message, RequestedTool, ToolSpec, Usage, text_of
from workers.llm.schemas import openai_format


class ResponsesModel:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._client = openai_client(config)

    def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), system_prompt: str = ""
    ) -> AssistantReply:
        config = self._config
        settings: dict[str, Any] = {
            "instructions": system_prompt or None,
            "max_output_tokens": config.max_tokens,
            "temperature": config.temperature,
            "top_p": config.top_p,
            "store": False,
        }
        if tools:
            # Tools are strict here by default, which would make their optional arguments required.
            settings["tools"] = [
                {"type": "function", "strict": False, "parameters": None, **tool} for tool in tools
            ]
            settings["tool_choice"] = config.tool_choice
            settings["include"] = ["reasoning.encrypted_content"]
        if config.output_schema:
            settings["text"] = {"format": {"type": "json_schema", **openai_format(config.output_schema)}}
        response = self._client.responses.with_raw_response.create(
            model=config.model,
            input=[item for message in messages for item in _items(message)],
            extra_body=request_body(settings, _translated(config.extra_body)),
            timeout=config.timeout_seconds,
        ).http_response
        return read_reply(response, _reply_from, config.model)


def _translated(extra_body: Mapping[str, Any]) -> dict[str, Any]:
    """Settings of chat completions under this API's names, so that a config means the same through either."""
    body = dict(extra_body)
    for chat_name, section, name in [
        ("reasoning_effort", "reasoning", "effort"),
        ("verbosity", "text", "verbosity"),
    ]:
        if chat_name in body:
            body[section] = {**body.get(section, {}), name: body.pop(chat_name)}
    choice = body.get("tool_choice")
    if isinstance(choice, Mapping) and "function" in choice:
        body["tool_choice"] = {"type": "function", **choice["function"]}
    return body


def _items(message: Message) -> list[Any]:
    if RESPONSE_ITEMS in message:
        return list(message[RESPONSE_ITEMS])
    role = message["role"]
    content = message.get("content") or ""
    if role == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": text_of(message)}
        ]
    if role != "assistant":
        if not isinstance(content, str):
            content = [_input_part(part) for part in content]
        return [{"role": role, "content": content}]
    items = [{"role": role, "content": text_of(message)}] if content else []
    for call in message.get("tool_calls") or ():
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


def _input_part(part: Mapping[str, Any]) -> Mapping[str, Any]:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": image}:
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
        case {"type": "file", "file": file}:
            return {"type": "input_file", **file}
    return part


def _reply_from(response: Mapping[str, Any]) -> AssistantReply:
    if response.get("error"):
        raise_reported(response["error"])
    status = response.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise Retryable(f"the provider broke off its reply: {status}")
    items = response["output"]
    messages = [item for item in items if item["type"] == "message"]
    # A model may remark on its progress before it answers.
    answers = [message for message in messages if message.get("phase") != "commentary"] or messages
    parts = [part for message in answers for part in message["content"]]
    calls = [
        RequestedTool.from_chat({"id": item["call_id"], "function": item})
        for item in items
        if item["type"] == "function_call"
    ]
    # OpenAI wants calls, their reasoning and each message's phase back as they were. Plain text needs no copy.
    is_wanted_back = calls or any(message.get("phase") for message in messages)
    return AssistantReply(
        content="".join(part.get("text") or part.get("refusal") or "" for part in parts),
        tool_calls=calls,
        usage=_usage_from(response.get("usage") or {}),
        finish_reason=_finish_reason(response, parts, has_calls=bool(calls)),
        provider_fields={RESPONSE_ITEMS: _to_send_back(items)} if is_wanted_back else {},
    )


def _finish_reason(
    response: Mapping[str, Any], parts: Sequence[Mapping[str, Any]], *, has_calls: bool
) -> str:
    cut_by = (response.get("incomplete_details") or {}).get("reason")
    if cut_by == "content_filter" or any(part["type"] == "refusal" for part in parts):
        return "refusal"
    statuses = [each.get("status") for each in [response, *response["output"]]]
    if cut_by or "incomplete" in statuses:
        return "length"
    return "tool_calls" if has_calls else "stop"


def _to_send_back(items: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Reasoning that came without its content is only a reference, to something that was not stored."""
    return [
        item
        for item in items
        if item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content")
    ]


def _usage_from(usage: Mapping[str, Any]) -> Usage | None:
    if usage.get("input_tokens") is None:
        return None
    details = usage.get("input_tokens_details") or {}
    return Usage(
        input_tokens=usage["input_tokens"],
        output_tokens=usage.get("output_tokens") or 0,
        cached_tokens=details.get("cached_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or 0,
    )
