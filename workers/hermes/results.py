"""From a Hermes card that has ended to our card's result."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dispatch import BadInput, Completed, Context, Failed, failed_validation, make_evidence
from workers.hermes import handover
from workers.hermes.config import HermesConfig
from workers.hermes.kanban import Declined, Detail, HermesError, Kanban, TaskRun
from workers.hermes.payload import ids_of
from workers.hermes.statuses import meaning_of

_LISTS = ("commands_run", "blockers", "files_touched", "errors", "warnings")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")


def result_of(card: Context, config: HermesConfig, kanban: Kanban, detail: Detail) -> Completed | Failed:
    """Raises HermesError if files could not be fetched, so that the card is polled again."""
    task = detail.task
    meaning = meaning_of(detail)
    outcome: Completed | Failed
    match meaning:
        case "completed":
            outcome = _completion(card, config, kanban, detail)
        case "HERMES_TASK_BLOCKED":
            outcome = Failed(meaning, _why_blocked(kanban, detail), retryable=True, external_id=task.id)
        case "HERMES_TASK_ARCHIVED":
            outcome = Failed(meaning, f"Hermes card {task.id} was archived unfinished", external_id=task.id)
        case _:
            message = f'Hermes card {task.id} has the unknown status "{task.status}"'
            outcome = Failed(meaning, message, external_id=task.id)
    for comment in detail.comments:
        card.log(f"{comment.author}: {comment.body}")
    return outcome


def _why_blocked(kanban: Kanban, detail: Detail) -> str:
    cause = detail.last_event("blocked", "gave_up")
    run = detail.runs[-1] if detail.runs else TaskRun()
    stated_reason = (cause.get("reason") or cause.get("error")) if cause else None
    reason = stated_reason or run.error or run.summary
    message = f"Hermes card {detail.task.id} is blocked: {reason or 'no reason was given':.4000}"
    with suppress(HermesError):
        if tail := _TERMINAL_CODES.sub("", kanban.log_tail(detail.task.id)).strip():
            message += f"\nThe end of its worker's log:\n{tail}"
    return message


def _completion(card: Context, config: HermesConfig, kanban: Kanban, detail: Detail) -> Completed | Failed:
    task = detail.task
    run = detail.reviewed_run or detail.completed_run or TaskRun()
    summary = run.summary or task.result or f"Hermes card {task.id} was completed without a summary."
    document = _evidence(summary, run.metadata or {})
    if detail.reviewed_run and (review := detail.completed_run):
        document["fields"] |= _review_fields(make_evidence(card, document), review)
    document["fields"] |= ids_of(card)
    document["external_ids"] = {"hermes_task_id": task.id}
    try:
        artifacts, missed = _save_artifacts(card, config, kanban, detail)
    except BadInput as error:
        message = f"Hermes card {task.id} is done, but its files could not be stored: {error}"
        return Failed(
            "HERMES_FILES_UNREADABLE", message, output=make_evidence(card, document), external_id=task.id
        )
    document["warnings"] += missed
    for warning in missed:
        card.log(warning)
    document["artifacts"] = [
        {"path": name, "sha256": reference.partition(":")[2]} for name, reference in artifacts.items()
    ]
    return Completed(summary, make_evidence(card, document), artifacts, task.id)


def _evidence(summary: str, metadata: dict[str, Any]) -> dict[str, Any]:
    checked = metadata.get("verification_evidence") or ""
    if not isinstance(checked, str):
        checked = json.dumps(checked, ensure_ascii=False)
    lists = {key: list(metadata[key]) if isinstance(metadata.get(key), list) else [] for key in _LISTS}
    return {
        "summary": summary,
        "verification_evidence": checked,
        "fields": {key: value for key, value in metadata.items() if key != "artifacts"},
        **lists,
    }


def _review_fields(own: dict[str, Any], review: TaskRun) -> dict[str, Any]:
    """A reviewer's words go beside the work. It can fail the work, but not pass what its author failed."""
    metadata = review.metadata or {}
    fields: dict[str, Any] = {"hermes_review": {"summary": review.summary, "metadata": metadata}}
    if "validation_status" in metadata and not failed_validation(own):
        fields["validation_status"] = metadata["validation_status"]
    return fields


def _save_artifacts(
    card: Context, config: HermesConfig, kanban: Kanban, detail: Detail
) -> tuple[dict[str, str], list[str]]:
    """References by name, and a warning for each file that was named but could not be had."""
    if kept := (card.checkpointed or {}).get("artifacts"):
        return kept, []
    artifacts = handover.save_folders(card, config)
    missed = []
    for name, content in _named_files(card, config, kanban, detail):
        if content is None:
            missed.append(f"the artifact {name} was not stored: it is not in the workspace or on the card")
        elif not any(name == folder or name.startswith(f"{folder}/") for folder in card.folders):
            artifacts[_free_name(name, artifacts)] = card.save(content)
    if not missed:
        # The files are about to be deleted, so their references must survive a crash before the result is recorded.
        if artifacts:
            card.checkpoint({"artifacts": artifacts})
        handover.remove_folder(card, config)
    return artifacts, missed


def _named_files(
    card: Context, config: HermesConfig, kanban: Kanban, detail: Detail
) -> Iterator[tuple[str, bytes | Path | None]]:
    """Hermes keeps what is named from a scratch workspace as attachments. Other files stay where they are."""
    paths = []
    for run in filter(None, [detail.reviewed_run, detail.completed_run]):
        declared = (run.metadata or {}).get("artifacts")
        if isinstance(declared, list):
            paths += [path for path in declared if isinstance(path, str)]
    attachments = kanban.attachments(detail.task.id) if paths or detail.last_event("attached") else []
    for attachment in attachments:
        try:
            yield attachment.filename, kanban.download(attachment)
        except Declined:
            yield attachment.filename, None
    attached = {attachment.stored_path for attachment in attachments}
    for path in dict.fromkeys(paths):
        if path not in attached:
            yield handover.find_in_workspace(card, config, path) or (path, None)


def _free_name(wanted: str, taken: dict[str, str]) -> str:
    """A safe relative path that is not a taken name, nor inside one, nor a folder of one."""
    parts = [part for part in re.split(r"[/\\\0]", wanted) if part not in ("", ".", "..")]
    name = "/".join(parts) or "artifact"
    while any(f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in taken):
        name = f"_{name}"
    return name
