"""What the Codex and Claude Code agents share: one run of a program in a fresh workspace."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from dispatch import Retryable, base_environment
from dispatch.programs import run_program
from workers.base.addresses import proxy_bypass
from workers.llm import AccessRefused, ModelConfig, ModelError, Usage, current_meter, model_problems
from workers.llm.errors import ACCESS_REFUSED, RETRYABLE, is_access_refusal
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents import prompts
from workers.pipelines.agents.base import Agent, AgentFailed, file_prefix, output_folder
from workers.pipelines.agents.settings import CliSettings
from workers.pipelines.agents.workspace import TOOL_CALLS, copy_in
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
    is_temporary: bool = False
    # Whether every run would end alike, as without a login.
    refuses_access: bool = False
    # Whether the error is the provider's answer to a request.
    is_the_providers: bool = False
    http_status: int | None = None
    # "max_tokens" or "refusal", if the model's last reply ended so.
    stopped_by: str | None = None
    usage: Usage | None = None
    # Whether it bought more than `usage` says, as a run that is cut short does.
    used_more: bool = False
    cost_usd: float | None = None
    model_calls: int | None = None


class CliAgent(Agent):
    # The program's usual name, and the npm package that provides it.
    backend: ClassVar[str]
    package: ClassVar[str]
    # The variable that says where it keeps its settings.
    home_variable: ClassVar[str]
    # Those through which it finds its own provider and login, when no endpoint is named.
    login_variables: ClassVar[Sequence[str]]

    def __init__(
        self, params: Mapping[str, Any] | None = None, base: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(params, base)
        self.settings = settings = CliSettings.model_validate(self.params)
        self.program = os.path.expanduser(settings.command or self.backend)  # noqa: PTH111
        # Without an endpoint, the CLI uses its own provider and login.
        self.model = (
            ModelConfig.model_validate(settings.model) if isinstance(settings.model, Mapping) else None
        )
        self.model_id: str | None = self.model.model if self.model else settings.model
        self.prompt = prompts.text_or_file(settings.prompt or "", self.base)

    def problems(self) -> list[str]:
        """What keeps this machine from running it."""
        problems = model_problems(self.model) if self.model else []
        if not shutil.which(self.program):
            problems.append(f"{self.program} is not installed. Run: npm install --global {self.package}")
        return problems

    def inherited_variables(self) -> dict[str, str]:
        """The model's commands can read these, so they are only what the CLI needs and what the role names."""
        card = current_meter().card
        names = card.named_variables if card else []
        names += [self.model.api_key_env or ""] if self.model else [self.home_variable, *self.login_variables]
        return base_environment(os.environ) | {name: os.environ[name] for name in names if name in os.environ}

    def launch(self, workspace: Path, session: Session | None) -> Launch:
        """Deploy the adapter, and say how to start the program so that it reads its prompt from stdin."""
        raise NotImplementedError

    def report(self, events: Iterator[dict[str, Any]]) -> Report:
        raise NotImplementedError

    def run(self, task: dict[str, Any], adapter: Path | None) -> RunOutput:
        started, meter = time.monotonic(), current_meter()
        prompt = prompts.question(task, self.prompt, "prompt")
        workspaces = output_folder(self.path(self.settings.workspaces), "workspaces")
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
        _raise_fault_of_tools(workspace / TOOL_CALLS)
        if not report.stopped_by and (exit_code != 0 or report.answer is None):
            if report.http_status == 429 and not report.refuses_access:
                meter.back_off(_HOLD_SECONDS)
            raise self._failure(exit_code, report, workspace)
        extra = {
            "backend": self.backend,
            "exit_code": exit_code,
            "timed_out": False,
            "usage": report.usage and vars(report.usage),
            "workspace": str(workspace),
        }
        if report.stopped_by:
            extra["stopped_by"] = report.stopped_by
        return RunOutput(
            output=report.answer or "",
            log=workspace,
            cost_usd=None if report.used_more else report.cost_usd,
            wall_s=time.monotonic() - started,
            api_speed=None if report.model_calls is None else {"model_calls": report.model_calls},
            tokens=report.usage.total_tokens if report.usage else None,
            extra=extra,
        )

    def _execute(self, launch: Launch, prompt: str, workspace: Path) -> int | None:
        """The exit code, or None if time ran out."""
        own = {
            name: os.path.expandvars(value) if isinstance(value, str) else json.dumps(value)
            for name, value in self.settings.env.items()
        }
        endpoint = self.model.base_url if self.model else None
        # Files, because a daemon that the agent starts would hold a pipe open. They are kept out of the
        # agent's way until it has finished.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
            tempfile.TemporaryDirectory(dir=workspace.parent, ignore_cleanup_errors=True) as empty_home,
        ):
            # With an endpoint it needs no login, and the instructions in the node's home are no part of the task.
            home = {self.home_variable: empty_home} if self.model else {}
            variables = home | self.inherited_variables() | {"PWD": str(workspace)} | launch.env | own
            stdin.write(prompt.encode(errors="replace"))
            stdin.seek(0)
            try:
                return run_program(
                    [self.program, *launch.args],
                    timeout=self.settings.timeout_s,
                    cwd=workspace,
                    env=variables | proxy_bypass(variables, endpoint),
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
        is_stated = self.settings.price or (self.model and not self.model.is_list_price)
        if price and report.usage and (is_stated or report.cost_usd is None):
            # The usage is that of all requests together, which says nothing of how long any one was.
            report.cost_usd = price.model_copy(update={"above": None}).cost_of(report.usage)
        if report.usage or report.answer is not None:
            meter.charge(report.cost_usd, report.usage.total_tokens if report.usage else 0)
        if report.used_more:
            meter.charge(None)
        return report

    def _failure(self, exit_code: int | None, report: Report, workspace: Path) -> Exception:
        is_the_providers = report.is_the_providers or report.http_status is not None
        if report.refuses_access or (
            is_the_providers and is_access_refusal(report.http_status, report.error)
        ):
            return AccessRefused(
                f"{self.backend} cannot use its model: {report.error}",
                report.http_status,
                provider_text=report.error,
            )
        if report.is_temporary:
            return Retryable(f"{self.backend} could not reach its model: {report.error}")
        if is_the_providers:
            return ModelError(
                f"the model refused {self.backend}: {report.error}",
                report.http_status,
                provider_text=report.error,
            )
        if exit_code is None:
            return AgentFailed(f"{self.backend} was stopped after {self.settings.timeout_s:g} s (timeout_s)")
        stderr = (workspace / f"agent-{self.backend}.stderr").read_text(encoding="utf-8", errors="replace")
        said = report.error or stderr.strip()[-_STDERR_CHARS:]
        reason = said or "it gave no answer"
        return AgentFailed(f"{self.backend} ended with exit code {exit_code}: {reason}", program_text=said)


def _raise_fault_of_tools(audit_log: Path) -> None:
    """A CLI shows the model a tool's outage as an ordinary error, and goes on. That run must not be scored."""
    if not audit_log.is_file():
        return
    with audit_log.open("rb") as lines:
        for call in _events(lines):
            if call.get("code") == RETRYABLE:
                raise Retryable(f"the tool {call['tool']}: {call['error']}")
            if call.get("code") == ACCESS_REFUSED:
                raise AccessRefused(f"the tool {call['tool']}: {call['error']}")


def _events(lines: Iterator[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        # A program that is killed may leave half a line.
        with suppress(ValueError):
            if isinstance(event := json.loads(line), dict):
                yield event
