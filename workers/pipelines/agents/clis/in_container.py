"""Codex and Claude Code inside a task's container. The node's program is mounted there."""

import os
import platform
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, ClassVar

from dispatch import BadInput
from dispatch.containers import Container, ContainerUnavailable
from workers.pipelines.adapters.session import Session
from workers.pipelines.agents.base import AgentFailed, OutOfTime
from workers.pipelines.agents.clis.any_cli import AnyCliAgent, AnyCliSettings
from workers.pipelines.agents.clis.base import CliAgent, Invocation, SettingsT
from workers.pipelines.agents.clis.claude_code import ClaudeCodeAgent, ClaudeCodeSettings
from workers.pipelines.agents.clis.codex import CodexAgent, CodexSettings
from workers.pipelines.agents.registry import registered_agent
from workers.pipelines.types import RunOutput

# Where the container has the workspace. It holds only the CLI's home, so that the task's folder stays as it is.
_WORKSPACE = "/dispatch/agent"
_MOUNT = "/dispatch/cli"
_OUTPUT_BYTES = 128 * 1024 * 1024
_START_SECONDS = 120


@dataclass(frozen=True)
class Installation:
    # By their paths in the container.
    mounts: dict[str, str]
    program: str


def installation_of(command: str, environment: Mapping[str, str]) -> Installation:
    """Raises BadInput."""
    found = shutil.which(os.path.expanduser(command), path=environment.get("PATH"))  # noqa: PTH111
    if found is None:
        raise BadInput(f"{command} is not installed")
    program = Path(found).resolve()
    if program.suffix != ".js":
        return Installation(
            {f"{_MOUNT}/{Path(command).name}": str(program)}, f"{_MOUNT}/{Path(command).name}"
        )
    # Codex's script only starts a program, which npm puts in a package of its own, inside or beside the script's.
    package = program.parents[1]
    pattern = f"codex-linux-*/vendor/{platform.machine()}-*/bin/codex"
    for scope in (package / "node_modules" / "@openai", package.parent):
        for native in scope.glob(pattern):
            return Installation({_MOUNT: str(native.parents[1])}, f"{_MOUNT}/bin/codex")
    raise BadInput(f"{found} is a script, and cannot run in a container. Name a Linux program as `command`.")


class CliInContainer(CliAgent[SettingsT]):
    # The file in which a workspace has the adapter's context.
    context_file: ClassVar[str]
    # What differs from the CLI's defaults, because the container confines it.
    unconfined: ClassVar[dict[str, str]]
    _container: Container

    def __init__(self, params: Mapping[str, Any], base: Path) -> None:
        super().__init__({**self.unconfined, **params}, base)

    def problems(self) -> list[str]:
        problems = super().problems()
        if not (
            self.model or any(name in os.environ or name in self.settings.env for name in self.login_keys)
        ):
            keys = " or ".join(self.login_keys)
            problems.append(
                f"a container does not get its login. Set {keys}, or name a model with its provider."
            )
        if not problems:
            try:
                installation_of(self.program, os.environ)
            except BadInput as error:
                problems.append(str(error))
        return problems

    def run(
        self, task: dict[str, Any], adapter: Path | None, container: Container | None = None
    ) -> RunOutput:
        assert container is not None
        self._container = container
        return super().run(task, adapter)

    def _execute(self, invocation: Invocation, prompt: str, workspace: Path) -> int | None:
        with (
            self._output_file(workspace, "jsonl").open("wb") as stdout,
            self._output_file(workspace, "stderr").open("wb") as stderr,
        ):
            program = self._set_up(workspace)
            arguments = [argument.replace(str(workspace), _WORKSPACE) for argument in invocation.args]
            try:
                return self._container.stream(
                    [program, *arguments],
                    partial(self._keep, stdout),
                    partial(self._keep, stderr),
                    stdin=prompt,
                    env=self._variables(invocation),
                    # The task has a limit of its own.
                    timeout=self.settings.timeout_s if "timeout_s" in self.params else None,
                )
            except OutOfTime:
                # What it has printed says whether it was waiting for its provider, which is not the agent's fault.
                return None

    def _set_up(self, workspace: Path) -> str:
        """Returns the program's path in the container."""
        home = workspace / self.home_name
        home.mkdir(exist_ok=True)
        if (workspace / self.context_file).exists():
            (workspace / self.context_file).rename(home / self.context_file)
        self._container.upload(home, f"{_WORKSPACE}/{self.home_name}")
        program = installation_of(self.program, os.environ).program
        # The agent's user may be another than the image's.
        script = f'chmod -R a+rwX {_WORKSPACE} && "$0" --version'
        tried = self._container.run(["sh", "-c", script, program], user="0", timeout=_START_SECONDS)
        if tried.returncode != 0:
            raise ContainerUnavailable(
                f"the node's {self.program_name} does not run in this image, which may have another C library."
                f" Name a build that does as `command`. {tried.stderr.strip():.500}"
            )
        return program

    def _variables(self, invocation: Invocation) -> dict[str, str]:
        """The task can read these, so they are only what the CLI needs and what its params name."""
        names = [self.model.api_key_env or ""] if self.model else [*self.login_keys, *self.provider_variables]
        variables = {name: os.environ[name] for name in names if name in os.environ} | invocation.env
        variables |= self.settings.expanded_env()
        return variables | {self.home_variable: f"{_WORKSPACE}/{self.home_name}"}

    def _keep(self, file: IO[bytes], piece: bytes) -> None:
        if file.tell() > _OUTPUT_BYTES:
            raise AgentFailed(f"{self.program_name} printed more than {_OUTPUT_BYTES >> 20} MB")
        file.write(piece)


class CodexInContainer(CliInContainer[CodexSettings], CodexAgent):
    context_file = "AGENTS.md"
    unconfined = {"codex_sandbox": "danger-full-access"}

    def prepare(self, workspace: Path, session: Session | None) -> Invocation:
        invocation = super().prepare(workspace, session)
        invocation.args[invocation.args.index("-C") + 1] = "."
        return invocation


class ClaudeCodeInContainer(CliInContainer[ClaudeCodeSettings], ClaudeCodeAgent):
    context_file = "CLAUDE.md"
    unconfined = {"claude_permission_mode": "bypassPermissions"}

    def prepare(self, workspace: Path, session: Session | None) -> Invocation:
        invocation = super().prepare(workspace, session)
        # The adapter is in its home, which it reads only as the user's settings.
        invocation.args += ["--setting-sources", "user,project,local"]
        # Without this, it refuses to bypass permissions for root.
        invocation.env["IS_SANDBOX"] = "1"
        return invocation


def cli_in_container(name: str, params: Mapping[str, Any]) -> type[CliInContainer[Any]] | None:
    """None if the agent of this name is no CLI."""
    agent = registered_agent(name)
    if agent is AnyCliAgent:
        agent = AnyCliSettings.model_construct(**params).chosen_agent
    if agent is CodexAgent:
        return CodexInContainer
    return ClaudeCodeInContainer if agent is ClaudeCodeAgent else None
