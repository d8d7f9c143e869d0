"""A card's page, and the preview of its artifacts."""

import json
import mimetypes
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from fastapi import APIRouter, Request, Response

from dispatch.board.run import Run
from dispatch.model import bounds
from dispatch.model.states import NEEDS_PERSON
from dispatch.model.views.cards import LogChunk
from dispatch.web.access import caller_of
from dispatch.web.pages.children import first_children
from dispatch.web.pages.questions import Question, card_with_output
from dispatch.web.pages.worker_views import rendered_view, view_name
from dispatch.web.parameters import TheBoard, TheRun
from dispatch.web.templating import page

router = APIRouter(prefix="/runs/{run_id}")

_CHILDREN_SHOWN = 20
_LOG_TAIL_CHARACTERS = 200_000
_LOG_TAIL_CHUNKS = 2000
_PREVIEW_TEXT_BYTES = 512 * 1024
_PREVIEW_IMAGE_BYTES = 8 * bounds.MB
_TRANSCRIPT_FILES = ("transcript.json", "transcript.jsonl", "messages.json", "messages.jsonl")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")


@dataclass(frozen=True)
class LogTail:
    chunks: list[LogChunk]
    # The id after which the page's stream goes on.
    cursor: int
    is_cut: bool


def log_tail(request: Request, run: Run, stage: str | None) -> LogTail:
    # A page that is refreshing itself keeps the log it has.
    if "dispatch-refresh" in request.headers:
        return LogTail([], 0, False)
    after = run.statistics.log_tail(stage, _LOG_TAIL_CHARACTERS)
    chunks = run.logs(stage, after=after, limit=_LOG_TAIL_CHUNKS)
    excess = sum(len(chunk.text) for chunk in chunks) - _LOG_TAIL_CHARACTERS
    # The oldest chunk reaches back past the tail, perhaps by megabytes.
    if excess > 0:
        chunks[0].text = chunks[0].text[excess:]
    return LogTail(chunks, chunks[-1].id if chunks else after, after > 0 or excess > 0)


@router.get("/cards/{stage:path}")
def card(request: Request, board: TheBoard, run: TheRun, stage: str) -> Response:
    revision = run.statistics.revision()
    found = card_with_output(run, stage, _CHILDREN_SHOWN)
    summary = run.summary()
    is_asking = found.waiting_for in NEEDS_PERSON and summary.status != "moved"
    artifacts = run.artifact_names(stage, own=True) if found.artifacts else []
    ancestors = run.statistics.ancestors(stage)
    output = found.output
    if isinstance(output, dict) and _is_transcript(output.get("messages")):
        output = dict(output)
        messages = output.pop("messages")
    else:
        messages = _messages_in_artifacts(run, stage, artifacts)
    return page(
        request,
        "card.html",
        revision=revision,
        run=summary,
        card=found,
        asked=Question(run, found, caller_of(request)) if is_asking else None,
        output=output,
        params={name: value for name, value in found.params.items() if name != "instruction"},
        messages=messages,
        artifacts=artifacts,
        attempts=run.statistics.attempts([found])[stage],
        children=run.statistics.with_items(first_children(run, found, _CHILDREN_SHOWN)),
        ancestors=ancestors,
        parent_has_view=bool(ancestors and view_name(run, run.card(ancestors[-1], whole=False))),
        log=log_tail(request, run, stage),
        view=rendered_view(request, board, run, found),
        statistics=run.statistics,
    )


@router.get("/artifact")
def artifact(request: Request, run: TheRun, stage: str, name: str) -> Response:
    size = run.artifact_size(stage, name, own=True)
    media_type = mimetypes.guess_type(name)[0]
    is_image = media_type in _IMAGE_TYPES and size <= _PREVIEW_IMAGE_BYTES
    head = next(run.stream_artifact(stage, name, own=True))[:_PREVIEW_TEXT_BYTES]
    return page(
        request,
        "artifact.html",
        run=run.summary(),
        stage=stage,
        name=name,
        size=size,
        image=(run.artifact(stage, name, own=True), media_type) if is_image else None,
        text=None if is_image or b"\0" in head else head.decode("utf-8-sig", "replace"),
        is_cut=len(head) < size,
    )


def _is_transcript(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and "role" in each for each in value)
    )


def _messages_in_artifacts(run: Run, stage: str, names: list[str]) -> list[dict[str, Any]]:
    for name in names:
        if PurePosixPath(name).name not in _TRANSCRIPT_FILES:
            continue
        # One that is larger than an output may be is listed with the other artifacts, to be downloaded.
        if run.artifact_size(stage, name, own=True) > bounds.OUTPUT_BYTES:
            continue
        content = run.artifact(stage, name, own=True)
        # A file of that name which holds something else is an ordinary artifact.
        with suppress(ValueError, RecursionError):
            if name.endswith(".jsonl"):
                found = [json.loads(line) for line in content.splitlines() if line.strip()]
            else:
                found = json.loads(content)
            if _is_transcript(found):
                return found
    return []
