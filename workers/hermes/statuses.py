"""What each Hermes status means for a card."""

from typing import Literal

from workers.hermes.kanban import Detail

Meaning = Literal["open", "completed", "HERMES_TASK_BLOCKED", "HERMES_TASK_ARCHIVED", "HERMES_STATUS_UNKNOWN"]

# Hermes 0.19 has no "completed", "in_progress" or "queued". SDTK's adapter accepts them, so we do.
MEANINGS: dict[str, Meaning] = {
    "done": "completed",
    "completed": "completed",
    "blocked": "HERMES_TASK_BLOCKED",
    "archived": "HERMES_TASK_ARCHIVED",
    "triage": "open",
    "todo": "open",
    "scheduled": "open",
    "ready": "open",
    "running": "open",
    "review": "open",
    "in_progress": "open",
    "queued": "open",
}


def is_open(status: str | None) -> bool:
    return MEANINGS.get(status or "") == "open"


def meaning_of(detail: Detail) -> Meaning:
    # People archive finished cards to tidy the board. One completed without a summary has no run.
    if detail.task.status == "archived" and (detail.completed_run or detail.last_event("completed")):
        return "completed"
    return MEANINGS.get(detail.task.status, "HERMES_STATUS_UNKNOWN")
