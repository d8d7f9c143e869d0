"""Keeps answers small enough for a model's context. Whatever is left out is named, with the way to get it."""

import codecs
import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from dispatch.model.errors import BadInput, Refused

T = TypeVar("T")

PAGE_BYTES = 20_000
_EXCERPT_CHARS = 500


def first_that_fit(entries: Sequence[T]) -> list[T]:
    """As many whole entries as fill a page, and at least one."""
    size = 0
    for number, entry in enumerate(entries):
        size += len(json.dumps(entry))
        if number and size > PAGE_BYTES:
            return list(entries[:number])
    return list(entries)


def excerpt(text: str | None) -> str | None:
    """Of a card's text."""
    if text is None or len(text) <= _EXCERPT_CHARS:
        return text
    return f"{text[:_EXCERPT_CHARS]} [{len(text) - _EXCERPT_CHARS:,} more characters: use read_card]"


def page_of_value(value: Any, offset: int) -> dict[str, Any]:
    is_text = isinstance(value, str)
    text = value if is_text else json.dumps(value, ensure_ascii=False)
    content = text.encode(errors="backslashreplace")
    page = _page(content[offset : offset + PAGE_BYTES], len(content), offset)
    return {"format": "text" if is_text else "json", **page}


def page_of_file(chunks: Iterable[bytes], size: int, offset: int, url: str) -> dict[str, Any]:
    """`url` is where a person can get the file."""
    content = b""
    to_skip = offset
    for chunk in chunks:
        content += chunk[to_skip : to_skip + PAGE_BYTES - len(content)]
        to_skip = max(to_skip - len(chunk), 0)
        if len(content) == PAGE_BYTES:
            break
    if b"\0" in content:
        raise Refused(f"this file of {size:,} bytes is not UTF-8 text. A person can download it at {url}")
    return _page(content, size, offset)


def _page(content: bytes, size: int, offset: int) -> dict[str, Any]:
    if offset > size:
        raise BadInput(f"the offset {offset} is past the end: there are {size} bytes")
    is_last = offset + len(content) == size
    # A character that the page's end would split is left for the next page.
    text, used = codecs.utf_8_decode(content, "replace", is_last)
    end = offset + used
    page: dict[str, Any] = {"text": text, "total_bytes": size, "next_offset": None if is_last else end}
    if text.encode() != content[:used]:
        page["warning"] = "Bytes that are not UTF-8 are shown as U+FFFD."
    if not is_last:
        page["more"] = f"{size - end:,} bytes are left. Call again with offset={end}."
    return page
