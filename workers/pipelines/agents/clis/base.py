"""What the Codex and Claude Code agents share: one run of a program in a fresh workspace."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any, ClassVar, TypeVar

from dispatch import SANDBOX_VARIABLE, SandboxNeeds, base_environment
from dispatch.programs import run_program
from workers.base.addresses import proxy_bypass
from workers.llm import ModelConfig, current_meter, model_problems
from workers.llm.config import Api
from workers.llm.relay import program_variable
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents import prompts
from workers.pipelines.agents.agent_check import AgentCheck
from workers.pipelines.agents.base import AgentFailed, file_prefix, output_folder
from workers.pipelines.agents.clis.logins import lent_login
from workers.pipelines.agents.clis.report import CliReport, events_in, raise_fault_of_tools
from workers.pipelines.agents.clis.settings import CliSettings, check_env, check_files, check_model
from workers.pipelines.agents.clis.workspace import TOOL_CALLS, copy_in
from workers.pipelines.agents.registry import RegisteredAgent
from workers.pipelines.types import RunOutput

_STDERR_CHARS = 2000
# How long the fleet holds back after a CLI has given up on a 429. Neither passes Retry-After on.
_HOLD_SECONDS = 5.0

SettingsT = TypeVar("SettingsT", bound=CliSettings)


@dataclass
class Invocation:
    """The arguments and the added variables with which a CLI is started."""

    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


class CliAgent(RegisteredAgent[SettingsT]):
    is_fully_metered = True
    runs_commands = True

    # Its name as a model's provider.
    provider: ClassVar[str]
    # The program's usual name, and the npm package that provides it.
    program_name: ClassVar[str]
    package: ClassVar[str]
    # The API through which it calls its model.
    api: ClassVar[Api]
    # The variable that says where it keeps its settings.
    home_variable: ClassVar[str]
    # When no endpoint is named: the variables that may hold its login, and those that choose its provider and model.
    login_keys: ClassVar[Sequence[str]]
    provider_variables: ClassVar[Sequence[str]]
    # Where in the home folder it keeps its login and its settings, and the hosts that these need.
    home_name: ClassVar[str]
    login_file: ClassVar[str]
    settings_file: ClassVar[str]
    own_hosts: ClassVar[Sequence[str]]

    def __init__(
        self, params: Mapping[str, Any] | None = None, base: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(params, base)
        settings = self.settings
        named = os.path.expanduser(settings.command or self.program_name)  # noqa: PTH111
        # A sandbox has another home folder, so there the node says where the program is.
        self.program = os.environ.get(program_variable(self.provider), named)
        # This is None if no endpoint is named. The CLI then uses its own provider and login.
        self.model = (
            ModelConfig.model_validate(settings.model) if isinstance(settings.model, Mapping) else None
        )
        self.model_id: str | None = self.model.model if self.model else settings.model
        self.prompt = prompts.text_or_file(settings.prompt or "", self.base)

    # What each CLI defines

    def prepare(self, workspace: Path, session: Session | None) -> Invocation:
        """Put the adapter in the workspace, and say how to start the program with its prompt on stdin."""
        raise NotImplementedError

    def report(self, events: Iterator[dict[str, Any]]) -> CliReport:
        raise NotImplementedError

    @classmethod
    def params_as_chat_model(cls, has_endpoint: bool) -> dict[str, Any]:
        """The params that switch its own tools off, so that it can stand in for a chat model."""
        raise NotImplementedError

    @classmethod
    def endpoints_in(cls, settings_file: Path) -> list[str]:
        """The addresses of the providers that its own settings name."""
        raise NotImplementedError

    def check_run(self, report: CliReport) -> None:
        """Raise if the run says nothing about the agent, although the program has ended well."""

    # Before it runs

    @classmethod
    def preflight(cls, settings: SettingsT, check: AgentCheck) -> None:
        check_files(settings, check)
        check_model(settings, check, cls.api, cls.login_keys)
        check_env(settings, check)

    @classmethod
    def sandbox_needs(cls, params: Mapping[str, Any], environment: Mapping[str, str]) -> SandboxNeeds:
        settings = cls.settings_type.model_validate(params)
        assert isinstance(settings, CliSettings)
        home = Path(environment.get("HOME") or Path.home())
        named = settings.command or cls.program_name
        program = str(home / named[2:]) if named.startswith("~/") else named
        program = shutil.which(program, path=environment.get("PATH")) or program
        needs = SandboxNeeds(programs=[program], variables={program_variable(cls.provider): program})
        if isinstance(settings.model, Mapping):
            model = ModelConfig.model_validate(settings.model)
            endpoint = model.messages_root if cls.api == "messages" else model.base_url
            needs.allow.append(endpoint or cls.own_hosts[0])
            names = [model.api_key_env or ""]
        else:
            own = {
                name: Template(str(value)).safe_substitute(environment)
                for name, value in settings.env.items()
            }
            cls._add_own_login(needs, home, {**environment, **own})
            names = [*cls.login_keys, *cls.provider_variables]
        needs.variables |= {name: environment[name] for name in names if name in environment}
        return needs

    @classmethod
    def _add_own_login(cls, needs: SandboxNeeds, home: Path, environment: Mapping[str, str]) -> None:
        folder = Path(environment.get(cls.home_variable) or home / cls.home_name)
        needs.variables[cls.home_variable] = str(folder)
        needs.write.append(folder / cls.login_file)
        needs.read.append(folder / cls.settings_file)
        endpoints = [environment.get(name, "") for name in cls.provider_variables if name.endswith("_URL")]
        # The CLI itself says what is wrong with a file that cannot be read.
        with suppress(OSError, ValueError, AttributeError):
            endpoints += cls.endpoints_in(folder / cls.settings_file)
        needs.allow += [*cls.own_hosts, *filter(None, endpoints)]

    def problems(self) -> list[str]:
        problems = model_problems(self.model) if self.model else []
        if not shutil.which(self.program):
            problems.append(f"{self.program} is not installed. Run: npm install --global {self.package}")
        return problems

    # One run

    def run(self, task: dict[str, Any], adapter: Path | None) -> RunOutput:
        started = time.monotonic()
        meter = current_meter()
        prompt = prompts.question(task, self.prompt, self.message_setting)
        workspace = self._new_workspace(task)
        with self.session(adapter) or nullcontext() as session:
            invocation = self.prepare(workspace, session)
        meter.throttle()
        try:
            exit_code = self._execute(invocation, prompt, workspace)
        finally:
            # The tokens have to be paid for even if the card was told to stop.
            report = self._charged_report(workspace)
        raise_fault_of_tools(workspace / TOOL_CALLS)
        self.check_run(report)
        has_answer = exit_code == 0 and report.answer is not None
        if not has_answer and not report.stopped_by:
            if report.http_status == 429 and not report.refuses_access:
                meter.back_off(_HOLD_SECONDS)
            raise self._failure(exit_code, report, workspace)
        return self._run_output(exit_code, report, workspace, time.monotonic() - started)

    def inherited_variables(self) -> dict[str, str]:
        """The model's commands can read these, so they are only what the CLI needs and what the role names."""
        card = current_meter().card
        names = card.named_variables if card else []
        if self.model is None:
            names += [self.home_variable, *self.login_keys, *self.provider_variables]
        elif self.model.api_key_env:
            names.append(self.model.api_key_env)
        return base_environment(os.environ) | {name: os.environ[name] for name in names if name in os.environ}

    def _new_workspace(self, task: dict[str, Any]) -> Path:
        workspaces = output_folder(self.path(self.settings.workspaces), "workspaces")
        workspace = Path(tempfile.mkdtemp(prefix=file_prefix(task), dir=workspaces)).resolve()
        copy_in((self.base / each for each in self.settings.files), workspace)
        return workspace

    def _execute(self, invocation: Invocation, prompt: str, workspace: Path) -> int | None:
        """The exit code, or None if time ran out."""
        # The output is put in the workspace only at the end, so that it is not in the agent's way.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
            self._own_home(workspace) as own_home,
        ):
            stdin.write(prompt.encode(errors="replace"))
            stdin.seek(0)
            try:
                return run_program(
                    [self.program, *invocation.args],
                    timeout=self.settings.timeout_s,
                    cwd=workspace,
                    env=self._environment(invocation, workspace, own_home),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                )
            finally:
                # The agent may have deleted its workspace.
                workspace.mkdir(exist_ok=True)
                for stream, suffix in [(stdout, "jsonl"), (stderr, "stderr")]:
                    stream.seek(0)
                    with self._output_file(workspace, suffix).open("wb") as kept:
                        shutil.copyfileobj(stream, kept)

    @contextmanager
    def _own_home(self, workspace: Path) -> Iterator[str]:
        """A new folder for the CLI's settings. In a sandbox, the CLI's own login is in it."""
        is_sandboxed = SANDBOX_VARIABLE in os.environ
        parent = Path.home() if is_sandboxed else workspace.parent
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            if self._borrows_login:
                node_home = Path(os.environ[self.home_variable])
                with lent_login(node_home, Path(folder), self.login_file, [self.settings_file]):
                    yield folder
            else:
                yield folder

    @property
    def _borrows_login(self) -> bool:
        return self.model is None and program_variable(self.provider) in os.environ

    def _environment(self, invocation: Invocation, workspace: Path, own_home: str) -> dict[str, str]:
        variables = {}
        if self.model:
            # With an endpoint it needs no login, and the instructions in the node's home are no part of the task.
            variables[self.home_variable] = own_home
        variables |= self.inherited_variables()
        variables["PWD"] = str(workspace)
        variables |= invocation.env
        variables |= self.settings.expanded_env()
        if self._borrows_login:
            variables[self.home_variable] = own_home
        endpoint = self.model.base_url if self.model else None
        return variables | proxy_bypass(variables, endpoint)

    def _output_file(self, workspace: Path, suffix: str) -> Path:
        return workspace / f"agent-{self.program_name}.{suffix}"

    def _charged_report(self, workspace: Path) -> CliReport:
        with self._output_file(workspace, "jsonl").open("rb") as lines:
            report = self.report(events_in(lines))
        report.cost_usd = report.cost_at(self.settings.price, self.model)
        report.charge(current_meter(), self.model_id, self.program_name)
        return report

    def _run_output(
        self, exit_code: int | None, report: CliReport, workspace: Path, wall_s: float
    ) -> RunOutput:
        extra = {
            "backend": self.program_name,
            "exit_code": exit_code,
            "timed_out": False,
            "usage": vars(report.usage) if report.usage else None,
            "workspace": str(workspace),
        }
        if report.stopped_by:
            extra["stopped_by"] = report.stopped_by
        return RunOutput(
            output=report.answer or "",
            log=workspace,
            cost_usd=None if report.has_unreported_usage else report.cost_usd,
            wall_s=wall_s,
            api_speed=None if report.model_calls is None else {"model_calls": report.model_calls},
            tokens=report.usage.total_tokens if report.usage else None,
            extra=extra,
        )

    def _failure(self, exit_code: int | None, report: CliReport, workspace: Path) -> Exception:
        name = self.program_name
        if fault := report.model_fault(name):
            return fault
        if exit_code is None:
            return AgentFailed(f"{name} was stopped after {self.settings.timeout_s:g} s (timeout_s)")
        stderr = self._output_file(workspace, "stderr").read_text(encoding="utf-8", errors="replace")
        program_text = report.error or stderr.strip()[-_STDERR_CHARS:]
        reason = program_text or "it gave no answer"
        return AgentFailed(f"{name} ended with exit code {exit_code}: {reason}", program_text=program_text)
