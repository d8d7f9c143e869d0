"""The states of a card, the legal moves between them, and how a run's status follows."""

from collections.abc import Collection, Mapping
from typing import Literal

State = Literal[
    "todo", "ready", "running", "waiting", "completed", "planned", "skipped", "failed", "blocked", "cancelled"
]
WaitReason = Literal["approval", "evidence", "external", "children", "retry", "budget"]
# A run is "moved" in a store that has given it up to another.
RunStatus = Literal["running", "waiting", "completed", "planned", "failed", "cancelled", "moved"]
Mode = Literal["dry-run", "mock", "live"]
# What a node does next with a card: begin an attempt, or repeat or continue the one under way.
Step = Literal["begin", "submit", "poll"]

UNFINISHED: tuple[State, ...] = ("todo", "ready", "running", "waiting")
SUCCEEDED: tuple[State, ...] = ("completed", "planned", "skipped")
UNSUCCESSFUL: tuple[State, ...] = ("failed", "blocked", "cancelled")
# A retry reopens cards in these states. If one is kept as either of these kinds of failure, only `--errors` does.
RETRIED: tuple[State, ...] = ("failed", "cancelled")
KEPT_FAILURES = ("result", "continued")
NEEDS_PERSON: tuple[WaitReason, ...] = ("approval", "evidence", "budget")

# The Kanban columns of the terminal and the web board.
COLUMNS: Mapping[str, tuple[State, ...]] = {
    "To do": ("ready", "todo"),
    "Running": ("running",),
    "Waiting": ("waiting",),
    "Done": SUCCEEDED,
    "Stopped": ("failed", "cancelled", "blocked"),
}

# Only a retry moves a card back to todo. One that succeeded goes back only as an ancestor, or because it went on
# after a failure that is now retried.
LEGAL_MOVES: Mapping[State, Collection[State]] = {
    "todo": {"ready", "waiting", "blocked", "cancelled"},
    "ready": {"running", "waiting", "todo", "failed", "cancelled"},
    "running": {"completed", "planned", "skipped", "failed", "waiting", "ready", "cancelled"},
    "waiting": {"ready", "waiting", "todo", "failed", "cancelled"},
    "completed": {"todo"},
    "planned": {"todo"},
    "skipped": {"todo"},
    "failed": {"todo"},
    "blocked": {"todo"},
    "cancelled": {"todo"},
}


def open_status(counts: Mapping[str, int]) -> RunStatus | None:
    """The status of a run with unfinished cards, or None. Waiting cards are counted by their reason."""
    if any(counts.get(column) for column in ("ready", "running", "external", "retry")):
        return "running"
    if any(counts.get(reason) for reason in NEEDS_PERSON):
        return "waiting"
    return None


def final_status(stage_states: Collection[str]) -> RunStatus:
    if "cancelled" in stage_states:
        return "cancelled"
    if "failed" in stage_states or "blocked" in stage_states:
        return "failed"
    return "planned" if "planned" in stage_states else "completed"
