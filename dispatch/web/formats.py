"""Values as text, for the templates. Nothing here returns markup."""

import base64
import json
import re
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from dispatch.model.states import UNFINISHED
from dispatch.model.views import CardView, RunSummary

_TERMINAL_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))")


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


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s".replace(".0", "")
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours // 24, "d"), (hours % 24, "h"), (minutes, "min"), (rest, "s")]
    largest = next(index for index, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount} {unit}" for amount, unit in parts[largest : largest + 2] if amount)


def utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


def data_url(content: bytes | str, media_type: str) -> str:
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(encoded).decode()}"


def log_text(text: str) -> str:
    """Without a terminal's colours, and with each redraw of a progress bar on a line of its own."""
    return _TERMINAL_ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def diff_lines(text: str) -> list[tuple[str, str]]:
    """Each line of a unified diff, with its kind."""
    lines = plain(text).removesuffix("\n").split("\n")
    # Dashes name a file only as half of a pair; alone, they are a removed line that began with dashes.
    names = [at for at, (old, new) in enumerate(pairwise(lines)) if (old[:4], new[:4]) == ("--- ", "+++ ")]
    headers = {*names, *(at + 1 for at in names)}
    kinds = {"@": "hunk", "+": "added", "-": "removed"}
    return [("file" if at in headers else kinds.get(line[:1], "same"), line) for at, line in enumerate(lines)]


def settled(run: RunSummary) -> int:
    return sum(amount for state, amount in run.counts.items() if state not in UNFINISHED)


def note(card: CardView, item: Any = None) -> str:
    """What says most about a card, in brief."""
    asks = card.message or card.instruction if card.waiting_for in ("approval", "evidence") else None
    error = f"{card.error.code}: {card.error.message}".removeprefix("CANCELLED: ") if card.error else None
    news = " · ".join(filter(None, [asks or card.why, error])) or card.summary
    # An item that is a whole record would crowd out the news.
    label = clip(item, 40 if news else 240) if isinstance(item, str | int | float) else ""
    return clip(" · ".join(dict.fromkeys(filter(None, [label, news]))) or card.instruction, 240)


def elapsed(card: CardView, now: float) -> str:
    """How long the latest attempt has taken; nothing while the card waits for its next one."""
    is_between_attempts = card.state in ("todo", "ready", "blocked") or card.waiting_for == "retry"
    if card.started_at is None or is_between_attempts:
        return ""
    return duration((card.finished_at or now) - card.started_at)
