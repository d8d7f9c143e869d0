"""When to poll Hermes again, and how many cards share one listing of its board."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from dispatch import Card, Failed, Waiting
from workers.hermes.config import HermesConfig
from workers.hermes.kanban import Kanban
from workers.hermes.statuses import is_open

_SHORTEST_PAUSE = 1.0
# Hermes's dispatcher ticks once a minute by default.
_SLOW_START_SECONDS = 150
_NOT_STARTED = ("triage", "todo", "scheduled", "ready", "queued")


@dataclass(frozen=True)
class Handle:
    """What a waiting card keeps. It has no `id` until Hermes has confirmed the create."""

    id: str | None = None
    status: str | None = None
    since: float = field(default_factory=time.time)

    @classmethod
    def of(cls, card: Card) -> "Handle":
        return cls(**(card.handle or {}))


@dataclass(frozen=True)
class Pending:
    """A card that has not ended. It becomes a `Waiting` as late as possible, as its pause counts from then."""

    handle: Handle
    # Why Hermes gave no usable answer this time. Empty if it did.
    error: str = ""
    # The card was not read in this round, so it is polled again without a pause.
    at_once: bool = False

    def waiting(self, config: HermesConfig) -> Waiting:
        now = time.time()
        age = now - self.handle.since
        pause = 0.0 if self.at_once else next_poll_time(now, age, config.longest_pause) - now
        return Waiting("external", asdict(self.handle), pause, self._message(now), external_id=self.handle.id)

    def failure_before_deadline(self, config: HermesConfig, poll_seconds: float) -> Failed | None:
        """A passed deadline counts against the agent, so Hermes's own faults end the attempt just before it."""
        now = time.time()
        age = now - self.handle.since
        if self.error:
            code = "HERMES_UNREACHABLE"
            # The next poll may hang for as long as this one did.
            age += poll_seconds
        elif self.handle.status in _NOT_STARTED and not self.at_once:
            code = "HERMES_NOT_STARTED"
        else:
            return None
        if age < config.gives_up_after:
            return None
        message = f"the deadline is about to pass: {self._message(now)}"
        return Failed(code, message, retryable=True, external_id=self.handle.id)

    def _message(self, now: float) -> str:
        handle = self.handle
        verb = "was last seen" if self.error else "is"
        message = f"Hermes card {handle.id} {verb} {handle.status}" if handle.id else "no Hermes card yet"
        if self.error:
            return f"{message}; {self.error}"
        if handle.status == "ready" and now - handle.since > _SLOW_START_SECONDS:
            return f"{message}, and no worker has taken it. Is `hermes gateway run` running?"
        if handle.status in ("triage", "scheduled"):
            return f"{message}, and may need a person in Hermes"
        return message


def next_poll_time(now: float, age: float, longest: float) -> float:
    """The pause doubles as a card ages. It ends on a multiple of itself, so that cards fall due together."""
    pause = longest
    while pause > age / 5 and pause / 2 >= _SHORTEST_PAUSE:
        pause /= 2
    return (math.floor(now / pause) + 1) * pause


class StatusCache:
    """The statuses of a role's open cards. The calls of one round share a listing."""

    def __init__(self, fresh_seconds: float) -> None:
        self._fresh_seconds = min(fresh_seconds, _SHORTEST_PAUSE)
        self._lock = threading.Lock()
        self._statuses: dict[str, str] = {}
        self._taken_at = -math.inf

    def open_statuses(self, kanban: Kanban, handles: Sequence[Handle]) -> dict[str, str]:
        """By Hermes id. A card that is left out has to be read in full."""
        with self._lock:
            is_fresh = time.monotonic() - self._taken_at < self._fresh_seconds
            known = self._statuses if is_fresh else {}
            unseen = [each for each in handles if each.id and each.id not in known]
            if len(unseen) <= kanban.most_to_show:
                return known
            tasks = kanban.tasks_in({"running", *(str(each.status) for each in unseen)})
            self._statuses = {task.id: task.status for task in tasks if is_open(task.status)}
            self._taken_at = time.monotonic()
            return self._statuses
