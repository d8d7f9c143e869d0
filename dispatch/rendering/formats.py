"""Values as text, for the templates. Nothing here returns markup."""

import base64
import json
from itertools import pairwise
from typing import Any


def plain(value: object) -> str:
    """An exact str, so that a Markup object from a plug-in is escaped like any other text."""
    return str.__str__(str(value))


def clip(value: object, most: int) -> str:
    text = plain(value)
    return text if len(text) <= most else text[:most].rstrip() + "…"


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


def data_url(content: bytes | str, media_type: str) -> str:
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(encoded).decode()}"


def diff_lines(text: str) -> list[tuple[str, str]]:
    """Each line of a unified diff, with its kind."""
    lines = plain(text).removesuffix("\n").split("\n")
    headers = set()
    for index, (line, following) in enumerate(pairwise(lines)):
        # Dashes name a file only as half of a pair. Alone, they are a removed line that began with dashes.
        if line.startswith("--- ") and following.startswith("+++ "):
            headers |= {index, index + 1}
    kinds = {"@": "hunk", "+": "added", "-": "removed"}
    return [
        ("file" if index in headers else kinds.get(line[:1], "same"), line)
        for index, line in enumerate(lines)
    ]
