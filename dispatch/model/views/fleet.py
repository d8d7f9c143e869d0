"""Nodes, queues and limits."""

from dataclasses import dataclass, field
from typing import Literal

from dispatch.model.views.base import View


@dataclass(kw_only=True)
class NodeView(View):
    id: str
    host: str
    pid: int
    # Empty for a node that takes every queue but those in `excluded`.
    queues: list[str]
    excluded: list[str]
    slots: int
    busy: int
    draining: bool
    started_at: float
    # Why it takes no cards of a role, by the role's digest.
    unfit: dict[str, str]

    # Of "dispatch", "python", and each distribution that has a plug-in, when the node started.
    versions: dict[str, str] = field(default_factory=dict)
    # False for a node that was started by hand.
    is_local: bool = False
    lease_seconds: float = 0

    def has_queue(self, queue: str) -> bool:
        return queue in self.queues if self.queues else queue not in self.excluded

    def serves(self, queue: str) -> bool:
        return not self.draining and self.has_queue(queue)

    @property
    def versions_text(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())


@dataclass(kw_only=True)
class QueueView(View):
    name: str
    paused: bool
    depth: int
    running: int
    oldest_ready_seconds: float | None
    slots: int
    nodes: int
    finished_last_minute: int
    # Each set of versions that some of its nodes run.
    versions: list[dict[str, str]] = field(default_factory=list)


@dataclass(kw_only=True)
class Holdup(View):
    """One reason why cards of a queue do not start."""

    queue: str
    cause: Literal["paused", "no node", "cannot run", "limit", "slots", "budget"]
    why: str
    cards: int
    # What would move them, if anything but time does.
    next_command: str | None = None
    # If the cause lies with one run.
    run_id: str | None = None


@dataclass(kw_only=True)
class LimitView(View):
    name: str
    concurrency: int | None
    per_minute: float | None
    in_use: int
    backed_off_seconds: float
