"""Brings an agent's messages, in the shape of either provider, into one shape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dispatch.rendering.formats import as_json


@dataclass(frozen=True)
class TurnPart:
    kind: Literal["text", "thinking", "call", "result"]
    text: str
    tool: str = ""


@dataclass(frozen=True)
class Turn:
    role: str
    parts: list[TurnPart]


def turns(messages: Sequence[Mapping[str, Any]]) -> list[Turn]:
    tools: dict[str, str] = {}
    return [Turn(str(message.get("role", "")), list(_parts(message, tools))) for message in messages]


def _parts(message: Mapping[str, Any], tools: dict[str, str]) -> Iterator[TurnPart]:
    """`tools` remembers which tool each call asked for, since a result names only the call."""
    content = message.get("content")
    if message.get("role") == "tool":
        yield TurnPart("result", _text(content), tools.get(str(message.get("tool_call_id")), ""))
        return
    for block in _as_list(content):
        match block:
            case {"type": "thinking", "thinking": thought}:
                yield TurnPart("thinking", _text(thought))
            case {"type": "tool_use", "name": name}:
                tools[str(block.get("id"))] = str(name)
                yield TurnPart("call", _text(block.get("input")), str(name))
            case {"type": "tool_result"}:
                yield TurnPart(
                    "result", _text(block.get("content")), tools.get(str(block.get("tool_use_id")), "")
                )
            case _:
                yield TurnPart("text", _text(block))
    for call in _as_list(message.get("tool_calls")):
        match call:
            case {"function": {"name": name} as function}:
                tools[str(call.get("id"))] = str(name)
                yield TurnPart("call", _text(function.get("arguments")), str(name))
            case _:
                yield TurnPart("call", _text(call))


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case [{"type": "text"}, *_]:
            return "\n".join(map(_text, value))
    return as_json(value)
