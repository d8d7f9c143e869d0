"""What the Codex and Claude Code agents share: one run of a program in a fresh workspace."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import psutil

from dispatch import Retryable, parse
from workers.llm import ModelConfig, ModelError, Usage, current_meter, model_problems, resolve_model
from workers.llm.backends import names_an_endpoint
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents import prompts
from workers.pipelines.agents.base import Agent, AgentFailed, file_prefix, output_folder
from workers.pipelines.agents.settings import CliSettings
from workers.pipelines.agents.workspace import copy_in
from workers.pipelines.types import RunOutput

_STDERR_CHARS = 2000
# How long the fleet holds back after a CLI has given up on a 429. Neither passes Retry-After on.
_HOLD_SECONDS = 5.0


@dataclass
class Launch:
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


@dataclass
class Report:
    """What a CLI's events say of its run."""

    # None unless the run came to a proper end.
    answer: str | None = None
    error: str = ""
    # Whether the error is the provider's or the network's, and may pass.
    is_passing: bool = False
    http_status: int | None = None
    usage: Usage | None = None
    # Whether it bought more than `usage` says, as a run that is cut short does.
    used_more: bool = False
    cost_usd: float | None = None
    model_calls: int | None = None


class CliAgent(Agent):
    # The program's usual name, and the npm package that provides it.
    backend: ClassVar[str]
    package: ClassVar[str]

    def __init__(
        self, params: Mapping[str, Any] | None = None, base: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(params, base)
        self.settings = settings = parse(CliSettings, self.params, "agent.params")
        self.program = os.path.expanduser(settings.command or self.backend)  # noqa: PTH111
        # Without an endpoint, the CLI uses its own provider and login.
        self.model: ModelConfig | None = (
            resolve_model(settings.model) if names_an_endpoint(settings.model) else None
        )
        self.model_id: str | None = self.model.model if self.model else settings.model
        self.prompt = prompts.text_or_file(settings.prompt or "", self.base)

    def problems(self) -> list[str]:
        """What keeps this machine from running it."""
        missing = f"{self.program} is not installed. Run: npm install --global {self.package}"
        return (model_problems(self.model) if self.model else []) + (
            [] if shutil.which(self.program) else [missing]
        )

    def launch(self, workspace: Path, session: Session | None) -> Launch:
        """Deploy the adapter, and say how to start the program so that it reads its prompt from stdin."""
        raise NotImplementedError

    def report(self, events: Iterator[dict[str, Any]]) -> Report:
        raise NotImplementedError

    def run(self, task: dict[str, Any], adapter: Path | None) -> RunOutput:
        started, meter = time.monotonic(), current_meter()
        prompt = prompts.question(task, self.prompt, "prompt")
        workspaces = output_folder(self.path(self.settings.workspaces), ".logs/workspaces")
        workspace = Path(tempfile.mkdtemp(prefix=file_prefix(task), dir=workspaces)).resolve()
        copy_in((self.base / each for each in self.settings.files), workspace)
        with self.session(adapter) or nullcontext() as session:
            launch = self.launch(workspace, session)
        meter.throttle()
        try:
            exit_code = self._execute(launch, prompt, workspace)
        finally:
            # Also when the card is told to stop: what was used by then has to be paid for.
            report = self._charged_report(workspace)
        if exit_code != 0 or report.answer is None:
            if report.http_status == 429:
                meter.back_off(_HOLD_SECONDS)
            raise self._failure(exit_code, report, workspace)
        return RunOutput(
            output=report.answer,
            log=workspace,
            cost_usd=report.cost_usd,
            wall_s=time.monotonic() - started,
            api_speed=None if report.model_calls is None else {"model_calls": report.model_calls},
            tokens=report.usage.total_tokens if report.usage else None,
            extra={
                "backend": self.backend,
                "exit_code": 0,
                "timed_out": False,
                "usage": report.usage and vars(report.usage),
                "workspace": str(workspace),
            },
        )

    def _execute(self, launch: Launch, prompt: str, workspace: Path) -> int | None:
        """The exit code, or None if time ran out."""
        own = {
            name: os.path.expandvars(value) if isinstance(value, str) else json.dumps(value)
            for name, value in self.settings.env.items()
        }
        # Files, because a daemon that the agent starts would hold a pipe open. They are kept out of the
        # agent's way until it has finished.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            stdin.write(prompt.encode(errors="replace"))
            stdin.seek(0)
            try:
                return _run_to_end(
                    [self.program, *launch.args],
                    self.settings.timeout_s,
                    cwd=workspace,
                    env=os.environ | {"PWD": str(workspace)} | launch.env | own,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                )
            finally:
                workspace.mkdir(exist_ok=True)
                for stream, suffix in [(stdout, "jsonl"), (stderr, "stderr")]:
                    stream.seek(0)
                    with (workspace / f"agent-{self.backend}.{suffix}").open("wb") as kept:
                        shutil.copyfileobj(stream, kept)

    def _charged_report(self, workspace: Path) -> Report:
        with (workspace / f"agent-{self.backend}.jsonl").open("rb") as lines:
            report = self.report(_events(lines))
        price, meter = self.settings.price or (self.model and self.model.price), current_meter()
        if price and report.usage:
            report.cost_usd = price.cost_of(report.usage)
        if report.usage or report.answer is not None:
            meter.charge(report.cost_usd, report.usage.total_tokens if report.usage else 0)
        if report.used_more:
            meter.charge(None)
        return report

    def _failure(self, exit_code: int | None, report: Report, workspace: Path) -> Exception:
        if report.is_passing:
            return Retryable(f"{self.backend} could not reach its model: {report.error}")
        if report.http_status:
            return ModelError(f"the model refused {self.backend}: {report.error}", report.http_status)
        if exit_code is None:
            return AgentFailed(f"{self.backend} was stopped after {self.settings.timeout_s:g} s (timeout_s)")
        stderr = (workspace / f"agent-{self.backend}.stderr").read_text(encoding="utf-8", errors="replace")
        reason = report.error or stderr.strip()[-_STDERR_CHARS:] or "it gave no answer"
        return AgentFailed(f"{self.backend} ended with exit code {exit_code}: {reason}")


def _events(lines: Iterator[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        # A program that is killed may leave half a line.
        with suppress(ValueError):
            if isinstance(event := json.loads(line), dict):
                yield event


def _run_to_end(argv: list[str], timeout: float, **options: Any) -> int | None:
    # It stays in the runner's process group, which the engine ends at cancel or when the node dies.
    process = subprocess.Popen(argv, **options)
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _kill_with_descendants(process)


def _kill_with_descendants(process: "subprocess.Popen[Any]") -> None:
    if process.poll() is not None:
        return
    found: list[psutil.Process] = []
    pending = [psutil.Process(process.pid)]
    while pending:
        found.append(pending.pop())
        with suppress(psutil.Error):
            # Stopped first, so that it starts nothing between being asked and being killed.
            found[-1].suspend()
            pending += found[-1].children()
    for each in found:
        with suppress(psutil.Error):
            each.kill()
    process.wait()
