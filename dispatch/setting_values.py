"""Reads the value of a setting, as TOML, a variable or a flag gave it. A bad one raises ValueError.

pydantic checks users' other files. Every command needs the settings, and loading it would slow a `poll` by a third.
"""

import math
import re
from os import PathLike
from pathlib import Path
from typing import Any

from dispatch.broker_url import BrokerUrl


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("should be text")
    return value


def texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise ValueError('should be a list of names, such as ["numpy"]')
    return value


def path(value: Any) -> Path:
    if not isinstance(value, str | PathLike):
        raise ValueError("should be a path")
    return Path(value)


def paths_by_name(value: Any) -> dict[str, Path]:
    if not isinstance(value, dict) or not all(isinstance(each, str) for each in value.values()):
        raise ValueError('should be a table of lines such as NAME = "PATH"')
    return {name: Path(each) for name, each in value.items()}


def number(value: Any, least: float, most: float = math.inf) -> float:
    try:
        found = float(str(value))
    except ValueError:
        raise ValueError("should be a number") from None
    if not least <= found <= most:
        allowed = f"at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise ValueError(f"should be {allowed}")
    return found


def whole_number(value: Any, least: int, most: int) -> int:
    found = number(value, least, most)
    if not found.is_integer():
        raise ValueError("should be a whole number")
    return int(found)


def broker_url(value: Any) -> str:
    url = text(value)
    BrokerUrl.parse(url)
    return url


def web_url(value: Any) -> str:
    url = text(value)
    if not url.startswith(("http://", "https://")):
        raise ValueError("should start with http:// or https://")
    return url


def board_url(value: Any) -> str:
    url = text(value)
    # The link that `dispatch board` prints has the token, which every webhook would then give away.
    if not re.fullmatch(r"https?://[^\s/?#@]+/?", url):
        raise ValueError(
            "should be only the board's address, with no token, such as https://board.example.com"
        )
    return url.rstrip("/")
