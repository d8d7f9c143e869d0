"""Lets `hermit train` run its rollouts on the fleet. In hermit's config:

agent:
  name: workers.pipelines.bridge:run
  params:
    fleet: {agent: pipeline.py:run}

The other params go to the agent. hermit's rollout sandbox must be off, because it would hide Dispatch.
"""

import atexit
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dispatch import BadInput, Board, DispatchError, Run, parse
from dispatch.files import read_document
from workers.base.run_request import RunRequest
from workers.pipelines.agents.base import AgentFailed
from workers.pipelines.outputs import LOG_ARTIFACT, RESULT_CODES, as_run_record, log_name
from workers.pipelines.settings import Minutes, Retries, files_named

if TYPE_CHECKING:
    from hermit.task import RunOutput

__all__ = ["run"]

_STAGE = "act"
_opening = threading.Lock()


class FleetSettings(Retries):
    """`agent.params.fleet`. The other params are the agent's own."""

    agent: str
    timeout_min: Minutes | None = None
    # A runtime map whose role `agent` adds a queue, limits, variables or mounts.
    map: str | None = None


def run(task: dict[str, Any], adapter: Path | None, params: dict[str, Any], base: Path) -> "RunOutput":
    """One card for one task. hermit calls this from `agent.concurrency` threads, and judges the answer itself."""
    from hermit.task import RunOutput

    try:
        submitted = _submit(task, adapter, params, base)
        (card,) = submitted.wait().cards
    except DispatchError as error:
        raise _stop(str(error)) from None
    if card.error and card.error.code in RESULT_CODES:
        # hermit records this as the task's error, and scores it 0.
        raise AgentFailed(f"{card.error.message} (dispatch show {submitted.id} {_STAGE})")
    if card.state != "completed":
        reason = card.error.message if card.error else card.why
        raise _stop(f"{submitted.id} is {card.state}: {reason}")
    record = as_run_record(submitted.output(_STAGE))
    log = None
    if LOG_ARTIFACT in card.artifacts:
        destination = _logs(params, base) / submitted.id / log_name(record)
        log = submitted.save_artifact(_STAGE, LOG_ARTIFACT, destination)
    kept = ("output", "cost_usd", "wall_s", "api_speed", "messages", "tokens", "extra")
    return RunOutput(log=log, **{name: value for name, value in record.items() if name in kept})


def _stop(reason: str) -> SystemExit:
    """hermit scores an Exception as a wrong answer, and would learn from it. A stopped training can resume."""
    return SystemExit(f"The fleet could not run a task, so training stops. Run it again to resume. {reason}")


def _submit(task: dict[str, Any], adapter: Path | None, params: dict[str, Any], base: Path) -> Run:
    settings = parse(FleetSettings, params.get("fleet", {}), "agent.params.fleet")
    source, _, name = settings.agent.rpartition(":")
    own_params = {key: value for key, value in params.items() if key not in ("fleet", "logs")}
    named = files_named(own_params, base)
    hidden = _record_folders(adapter, params, base) + [
        file for file in _data_files(base) if file not in named
    ]
    role = {
        "agent": f"{base / source}:{name}" if source.endswith(".py") else settings.agent,
        "params": own_params,
        "base": str(base),
        "timeout_min": settings.timeout_min,
        "keep_unfinished": True,
        "exclude": [str(path) for path in hidden],
    }
    stage = {
        "id": _STAGE,
        "role": "agent",
        "inputs": {"task": {"value": task}},
        # A folder is copied to the store at submit, before hermit writes the next step's adapter to the same path.
        "folders": {"adapter": str(adapter.absolute())} if adapter else {},
        "retry": {"max": settings.retries, "backoff_ms": settings.backoff_ms},
    }
    request = RunRequest({"workflow_id": "hermit-rollout", "stages": [stage]}, "agent", "pipeline", role)
    with _opening:
        board = _board()
    return request.submit(board, maps=[base / settings.map] if settings.map else [])


def _record_folders(adapter: Path | None, params: dict[str, Any], base: Path) -> list[Path]:
    """Where hermit keeps its records. The agent must not get them: they hold the answers, and change at each step."""
    folders = [base / "runs", _logs(params, base)]
    if adapter and adapter.name == "rollout_adapter":
        folders.append(adapter.parent.parent)
    return [folder for folder in folders if not base.is_relative_to(folder)]


@cache
def _data_files(base: Path) -> list[Path]:
    """The tasks and splits, which hold the answers. hermit does not say which config it runs, so all are read."""
    files: list[Path] = []
    for file in sorted(base.glob("*.y*ml")):
        with suppress(BadInput):
            document = read_document(file)
            data = document.get("data") if isinstance(document, dict) else None
            if isinstance(data, dict):
                files += files_named([data.get(key) for key in ("tasks", "train", "val", "test")], base)
    return files


def _logs(params: dict[str, Any], base: Path) -> Path:
    return base / str(params.get("logs") or ".logs")


@cache
def _board() -> Board:
    board = Board.open()
    # The first use creates the store and the connections that the threads then share.
    board.nodes()
    atexit.register(board.close)
    return board
