"""Finds an agent's messages on a card, and brings the providers' shapes into one."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from dispatch.board.run import Run
from dispatch.model.views import CardDetail
from dispatch.web.formats import as_json

_FILE_NAMES = {f"{stem}.{ending}" for stem in ("transcript", "messages") for ending in ("json", "jsonl")}


@dataclass(frozen=True)
class Part:
    # "text", "thinking", "call" or "result".
    kind: str
    text: str
    tool: str = ""


@dataclass(frozen=True)
class Turn:
    role: str
    parts: list[Part]


def is_transcript(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and "role" in each for each in value)
    )


def messages_in_artifacts(run: Run, card: CardDetail, names: Iterable[str]) -> list[dict[str, Any]]:
    for name in names:
        if PurePosixPath(name).name in _FILE_NAMES:
            content = run.artifact(card.stage, name, own=True)
            # A file of that name which holds something else is an ordinary artifact.
            with suppress(ValueError, RecursionError):
                is_lines = name.endswith(".jsonl")
                found = (
                    [json.loads(line) for line in content.splitlines() if line.strip()]
                    if is_lines
                    else json.loads(content)
                )
                if is_transcript(found):
                    return list(found)
    return []


def turns(messages: Sequence[Mapping[str, Any]]) -> list[Turn]:
    tools: dict[str, str] = {}
    return [Turn(str(message.get("role", "")), list(_parts(message, tools))) for message in messages]


def _parts(message: Mapping[str, Any], tools: dict[str, str]) -> Iterator[Part]:
    """`tools` remembers which tool each call asked for, since a result names only the call."""
    content = message.get("content")
    if message.get("role") == "tool":
        yield Part("result", _text(content), tools.get(str(message.get("tool_call_id")), ""))
        return
    for block in _as_list(content):
        match block:
            case {"type": "thinking", "thinking": thought}:
                yield Part("thinking", _text(thought))
            case {"type": "tool_use", "name": name}:
                tools[str(block.get("id"))] = str(name)
                yield Part("call", _text(block.get("input")), str(name))
            case {"type": "tool_result"}:
                yield Part(
                    "result", _text(block.get("content")), tools.get(str(block.get("tool_use_id")), "")
                )
            case _:
                yield Part("text", _text(block))
    for call in _as_list(message.get("tool_calls")):
        match call:
            case {"function": {"name": name} as function}:
                tools[str(call.get("id"))] = str(name)
                yield Part("call", _text(function.get("arguments")), str(name))
            case _:
                yield Part("call", _text(call))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case [{"type": "text"}, *_]:
            return "\n".join(map(_text, value))
    return as_json(value)
