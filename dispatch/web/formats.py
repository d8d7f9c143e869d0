"""Times, logs, runs and cards as text, for the board's templates. Nothing here returns markup."""

import re
from datetime import UTC, datetime
from typing import Any

from dispatch.model.states import UNFINISHED
from dispatch.model.views.cards import CardView
from dispatch.model.views.runs import RunSummary
from dispatch.model.wording.summaries import summary_of
from dispatch.rendering.formats import clip

_TERMINAL_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))")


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


def log_text(text: str) -> str:
    """Without a terminal's colours, and with each redraw of a progress bar on a line of its own."""
    return _TERMINAL_ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def settled(run: RunSummary) -> int:
    return sum(amount for state, amount in run.counts.items() if state not in UNFINISHED)


def note(card: CardView, item: Any = None) -> str:
    """What says most about a card, in brief."""
    status = card.why
    if card.waiting_for in ("approval", "evidence"):
        status = card.message or card.instruction or card.why
    news = " · ".join(filter(None, [status, _error_text(card)])) or card.summary
    label = ", ".join(map(summary_of, item.values())) if isinstance(item, dict) else summary_of(item)
    parts = [label] if label == news else [clip(label, 40 if news else 240), news]
    # A record would crowd out the cause of a failure.
    if card.error and isinstance(item, dict | list):
        parts.reverse()
    return clip(" · ".join(filter(None, parts)) or card.instruction, 240)


def summary_repeats_output(card: CardView) -> bool:
    """Whether the summary was made from the output, and so adds nothing to it."""
    return card.summary == summary_of(card.output)


def elapsed(card: CardView, now: float) -> str:
    """How long the latest attempt has taken; nothing while the card waits for its next one."""
    is_between_attempts = card.state in ("todo", "ready", "blocked") or card.waiting_for == "retry"
    if card.started_at is None or is_between_attempts:
        return ""
    return duration((card.finished_at or now) - card.started_at)


def _error_text(card: CardView) -> str | None:
    if card.error is None:
        return None
    # The message of a cancel already says that it is one.
    if card.error.code == "CANCELLED":
        return card.error.message
    return f"{card.error.code}: {card.error.message}"
