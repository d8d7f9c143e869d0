"""Holds tasks' events until the consumer's thread sends them."""

import time
from collections import deque
from typing import Any

# While the broker is away, older events than these are dropped. The store has its own.
_MOST_EVENTS = 10_000


class EventBuffer:
    """Stands in for Celery's dispatcher, which would make a card's thread wait for the broker."""

    def __init__(self, *, enabled: bool) -> None:
        self.enabled = enabled
        self._events: deque[tuple[str, dict[str, Any]]] = deque(maxlen=_MOST_EVENTS)

    def send(self, type: str, **fields: Any) -> None:
        self._events.append((type, {"timestamp": time.time(), **fields}))

    def flush(self, dispatcher: Any) -> None:
        for _ in range(len(self._events)):
            type, fields = self._events.popleft()
            dispatcher.send(type, **fields)
        dispatcher.flush()
