"""Stopping a Hermes card.

No verb of Hermes both stops and parks one. `reclaim` ends the worker but queues the card again;
`block` parks the card but forgets a worker that is alive.
"""

from contextlib import suppress

from dispatch import Stopped
from workers.hermes.kanban import Declined, Detail, Kanban, NoSuchTask, Verb
from workers.hermes.statuses import is_open, meaning_of

REASON = "Stopped by Dispatch"
_NOT_RUNNING = ("triage", "todo", "scheduled", "ready", "queued", "blocked")


def park(kanban: Kanban, task_id: str, *, archive: bool) -> Stopped:
    """Raises HermesError if Hermes is unreachable. Wherever it is cut short, it can be called again."""
    try:
        detail = kanban.show(task_id)
        if not _is_at_rest(detail):
            if detail.task.status not in _NOT_RUNNING:
                _move(kanban, task_id, "reclaim")
            # No read comes between the two, as a dispatcher's tick in that gap starts a new worker.
            _move(kanban, task_id, _parking_verb(detail))
            detail = kanban.show(task_id)
        if archive and _should_be_archived(detail):
            _move(kanban, task_id, "archive")
            detail = kanban.show(task_id)
    except NoSuchTask:
        return Stopped(f"gone: Hermes no longer has the card {task_id}, so a worker on it cannot be stopped")
    return _report(detail)


def _move(kanban: Kanban, task_id: str, verb: Verb) -> None:
    with suppress(Declined):
        kanban.move(task_id, verb, REASON)


def _is_at_rest(detail: Detail) -> bool:
    """Whether only a person can start the card again."""
    if detail.task.status != "blocked":
        return detail.task.status in ("scheduled", "archived") or meaning_of(detail) == "completed"
    # When Hermes gives up before its failure limit, its next tick makes the card ready again.
    cause = detail.last_event("blocked", "gave_up")
    return not cause or (cause.get("failures") or 0) >= (cause.get("effective_limit") or 0)


def _parking_verb(detail: Detail) -> Verb:
    # Hermes declines to block from these statuses, and sends a card that is blocked a second time to
    # triage, where a model may split it up. A scheduled card also stays until it is unblocked.
    cannot_block = detail.task.status in ("todo", "blocked") or detail.last_event("blocked")
    return "schedule" if cannot_block else "block"


def _should_be_archived(detail: Detail) -> bool:
    if detail.task.status == "blocked":
        # A card that Hermes blocked by itself has something to tell a person.
        cause = detail.last_event("blocked", "gave_up")
        return bool(cause and cause.get("reason") == REASON)
    # Archiving a running card would lose track of its worker.
    return detail.task.status in ("scheduled", "triage", "review")


def _report(detail: Detail) -> Stopped:
    status = detail.task.status
    where = f"Hermes card {detail.task.id} is {status}"
    if meaning_of(detail) == "completed":
        return Stopped(f"already done: {where}, and keeps its result")
    if not _is_at_rest(detail):
        if status == "blocked" or is_open(status):
            return Stopped(f"not parked yet: {where}. Archiving it in Hermes also ends this.", try_again=True)
        return Stopped(f"not parked: {where}, an unknown status from which Hermes would not block it")
    return Stopped(_about_the_worker(detail).format(where=where))


def _about_the_worker(detail: Detail) -> str:
    claim, spawn = detail.last_event("claimed"), detail.last_event("spawned")
    run = next((run for run in detail.runs if claim and run.id == claim.run_id), None)
    if run is None:
        is_ours = any(event.get("reason") == REASON for event in detail.events)
        return "stopped: {where}, and no worker had started" if is_ours else "already parked: {where}"
    ending = run.metadata or {}
    # If a tick came between our calls, the worker that was ended is not the latest.
    is_latest = spawn and spawn.get("pid") == ending.get("prev_pid")
    if is_latest and (ending.get("terminated") or ending.get("sigkill")):
        return "stopped: {where}, and its worker has ended"
    if run.outcome == "reclaimed" or run.summary == REASON:
        process = f" (process {int(spawn.get('pid'))})" if spawn and spawn.get("pid") else ""
        return f"parked but possibly still running: {{where}}, but Hermes did not end its worker{process}"
    return "already parked: {where}"
