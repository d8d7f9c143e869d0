"""Stopping a Hermes card: ending its worker, and parking it in a status that only a person can start it from.

No verb of Hermes both stops and parks one. `reclaim` ends the worker but queues the card again;
`block` parks the card but forgets a worker that is alive. A dispatcher's tick between the two would
start a worker that nobody can end, so the reclaim also hands the card to a profile that does not
exist, and the card gets its own back once it is parked. A card in review cannot be parked by any
verb, so it keeps that profile, for which no reviewer is started.
"""

from contextlib import suppress

from dispatch import Stopped
from workers.hermes.kanban import Declined, Detail, HermesError, Kanban, NoSuchTask, Verb
from workers.hermes.statuses import is_open, meaning_of

REASON = "Stopped by Dispatch"
NOBODY = "dispatch-stopping"
_MAY_START = ("ready", "queued", "running", "in_progress", "review")
_NOT_RUNNING = ("triage", "todo", "scheduled", "ready", "queued", "blocked")


def park(kanban: Kanban, task_id: str, profile: str, *, archive: bool) -> Stopped:
    """Raises HermesError if Hermes is unreachable. Wherever it is cut short, it can be called again."""
    try:
        detail = kanban.show(task_id)
        if not _is_parked_or_ended(detail):
            _stop(kanban, detail)
            detail = kanban.show(task_id)
        if detail.task.assignee == NOBODY and _is_parked_or_ended(detail) and detail.task.status != "review":
            kanban.reassign(task_id, profile, REASON)
        if archive and _should_be_archived(detail):
            _move(kanban, task_id, "archive")
            detail = kanban.show(task_id)
    except NoSuchTask:
        return Stopped(f"gone: Hermes no longer has the card {task_id}, so a worker on it cannot be stopped")
    return _report(detail)


def _stop(kanban: Kanban, detail: Detail) -> None:
    task = detail.task
    if task.status in _MAY_START:
        with suppress(HermesError):
            kanban.reassign(task.id, NOBODY, REASON)
    # If the reassignment failed, this reclaim ends the worker before the block forgets it. If it worked, there is
    # no worker left, and Hermes declines the reclaim.
    if task.status not in _NOT_RUNNING:
        _move(kanban, task.id, "reclaim")
    _move(kanban, task.id, _parking_verb(detail))


def _move(kanban: Kanban, task_id: str, verb: Verb) -> None:
    with suppress(Declined):
        kanban.move(task_id, verb, REASON)


def _is_parked_or_ended(detail: Detail) -> bool:
    """Whether only a person can start the card again."""
    if detail.task.status == "review":
        return detail.task.assignee == NOBODY
    if detail.task.status != "blocked":
        return detail.task.status in ("scheduled", "archived") or meaning_of(detail) == "completed"
    cause = detail.last_event("blocked", "gave_up")
    if cause is None or cause.kind == "blocked":
        return True
    # A tick undoes `gave_up` if the card is below its usual failure limit. Hermes lowers the limit to 1
    # when many cards crash alike, and a new assignee resets the count.
    limit = cause.get("effective_limit") or 0
    is_usual = limit != 1 or cause.get("limit_source") == "task"
    return is_usual and (cause.get("failures") or 0) >= limit and detail.task.assignee != NOBODY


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
    if not _is_parked_or_ended(detail):
        if status == "blocked" or is_open(status):
            return Stopped(f"not parked yet: {where}. Archiving it in Hermes also ends this.", try_again=True)
        return Stopped(f"not parked: {where}, an unknown status from which Hermes would not block it")
    return Stopped(_about_the_worker(detail, where))


def _about_the_worker(detail: Detail, where: str) -> str:
    claim = detail.last_event("claimed")
    spawn = detail.last_event("spawned")
    run = next((run for run in detail.runs if claim and run.id == claim.run_id), None)
    ending = run.metadata if run and run.metadata else {}
    # If a tick came between Hermes's steps, the worker that it ended is not the latest.
    is_latest = spawn and spawn.get("pid") == ending.get("prev_pid")
    was_ended = is_latest and (ending.get("terminated") or ending.get("sigkill"))
    if run and not was_ended and (run.outcome == "reclaimed" or run.summary == REASON):
        process = f" (process {spawn.get('pid')})" if spawn and spawn.run_id == run.id else ""
        return f"parked but possibly still running: {where}, but Hermes did not end its worker{process}"
    if detail.task.status == "review":
        return f"stopped: {where}, and is assigned to {NOBODY} so that no reviewer starts"
    if detail.task.assignee != NOBODY and not any(event.get("reason") == REASON for event in detail.events):
        return f"already parked: {where}"
    return f"stopped: {where}, and {'its worker has ended' if run else 'no worker had started'}"
