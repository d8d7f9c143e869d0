"""Ties model calls to the card that pays for them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dispatch import Context

# Sums of the same prices in another order differ by far less than this.
_ROUNDING_USD = 1e-10


class Meter:
    """A card's limits and account, and what has been charged through them. Without a card it only counts."""

    def __init__(self, card: Context | None) -> None:
        self.card = card
        self.charges = 0
        self.tokens = 0
        # How the latest call ended. Users' code may ignore a reply that was cut off, or catch a refusal.
        self.stopped_by: str | None = None
        self.access_refused: Exception | None = None
        self._known_usd = 0.0
        self._has_unknown = False
        self._lock = threading.Lock()

    @property
    def cost_usd(self) -> float | None:
        """All that was charged, or None if some of it had no price."""
        return None if self._has_unknown else self._known_usd

    def throttle(self) -> None:
        if self.card:
            self.card.throttle()

    def back_off(self, seconds: float) -> None:
        if self.card and seconds > 0:
            self.card.back_off(seconds)

    def sleep(self, seconds: float) -> None:
        if self.card:
            self.card.sleep(seconds)
        else:
            time.sleep(seconds)

    def charge(self, usd: float | None, tokens: int = 0, model: str | None = None) -> None:
        if self.card:
            self.card.charge(usd, model=model)
        self.count(usd, tokens)

    def note_nothing_bought(self) -> None:
        """Charge zero, because a budget counts a failed attempt without any charge as one of unknown cost."""
        if self.card and not self.charges:
            self.card.charge(0.0)

    def count(self, usd: float | None, tokens: int = 0) -> None:
        """Note a cost that is on the card already, such as that of the turns before a checkpoint."""
        with self._lock:
            self.charges += 1
            self.tokens += tokens
            self._known_usd += usd or 0.0
            self._has_unknown |= usd is None

    def settle(self, total_usd: float | None) -> None:
        """Charge whatever part of a reported total has not been charged through this meter."""
        if not self.charges:
            self.charge(total_usd)
        elif total_usd is not None and total_usd - self._known_usd > _ROUNDING_USD:
            self.charge(total_usd - self._known_usd)


_bound: ContextVar[Meter | None] = ContextVar("meter", default=None)
_bound_in_main_thread: list[Meter] = []


@contextmanager
def bound_to(card: Context | None) -> Iterator[Meter]:
    """Make every model call in the block keep to this card's limits and budget, and charge it."""
    meter = Meter(card)
    # A runner serves one card, from its main thread, so threads that users' code starts belong to that card.
    # A node serves many, each from a thread of its own.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread:
        _bound_in_main_thread.append(meter)
    token = _bound.set(meter)
    try:
        yield meter
    finally:
        _bound.reset(token)
        if is_main_thread:
            _bound_in_main_thread.remove(meter)


def current_meter() -> Meter:
    """The meter of the enclosing `bound_to`, or one without a card."""
    if meter := _bound.get():
        return meter
    return next(reversed(_bound_in_main_thread), Meter(None))


def bound_card() -> Context | None:
    return current_meter().card
