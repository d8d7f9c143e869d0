"""Runs a program from a list of arguments, never through a shell."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from dispatch import (
    Completed,
    Config,
    Context,
    Failed,
    NodeCheck,
    Outcome,
    Preflight,
    RunnerFunction,
    SandboxNeeds,
    Worker,
    as_json,
    summary_of,
    unknown_name,
)
from dispatch.containers import ContainerSpec, container_for, engine_problems
from workers.base.workdirs import keep_workdir
from workers.basic import starting_folders, verdicts
from workers.basic.in_container import ContainerRequest
from workers.basic.in_runner import ProgramRequest

_STDOUT_BYTES = 8 * 1024 * 1024
# A verdict's feedback needs the end of the output.
_VERDICT_BYTES = 256 * 1024 * 1024
_LONGEST_FILE_NAME = 255
_CODE_IN_CONTAINER = "/dispatch/code"
_ARTIFACTS_IN_CONTAINER = "/dispatch/artifacts"

_RUN_COMMAND = RunnerFunction[ProgramRequest, int]("workers.basic.in_runner:run_command")
_RUN_IN_CONTAINER = RunnerFunction[ContainerRequest, int]("workers.basic.in_container:run_command")


class CommandConfig(Config):
    argv: list[str] = Field(min_length=1)
    # Variables with values that are not secret. A role's own `env` names the secret ones.
    env: dict[str, str] = Field(default_factory=dict)
    # Whether the folder in which the program ran becomes the artifact "workdir", for a judge to look at.
    keep_workdir: bool = False
    # The name of the card's folder in which it starts. Default: its git folder, if it has just one.
    cwd: str | None = None
    # For a test command: any exit code is an answer, and 0 is a pass.
    verdict: Literal["exit-code"] | None = None

    @field_validator("argv", mode="before")
    @classmethod
    def _is_a_list(cls, argv: Any) -> Any:
        if isinstance(argv, str):
            raise ValueError('should be a list such as ["python", "run.py"]: no shell is there to split it')
        return argv


class CommandWorker(Worker[CommandConfig]):
    config_type = CommandConfig
    preload = ("workers.basic.in_runner",)
    takes_container = True

    def preflight(self, check: Preflight) -> None:
        for argument in filter(self._names_own_file, self.config.argv):
            check.ship(argument)
            check.ship(".", code=True)
        cwd = self.config.cwd
        for card in check.cards:
            if cwd is not None and cwd not in card.folders:
                check.problem(f'"{card.path}": {unknown_name("folder", cwd, card.folders)}', "cwd")

    def preflight_node(self, check: NodeCheck) -> None:
        program = self.config.argv[0]
        is_relative = "/" in program and not program.startswith(("/", "~"))
        if is_relative and self.config.cwd and not self.role.container:
            # It may be in the card's folder.
            return
        if self.role.container:
            for problem in engine_problems(self.environment):
                check.problem(problem)
        elif not shutil.which(self._argv(self.code_folder)[0], path=self.config.env.get("PATH")):
            advice = ". If it is in a folder of the card, name that in cwd." if is_relative else ""
            check.problem(f'the program "{program}" is missing or not executable{advice}')

    def sandbox_needs(self) -> SandboxNeeds:
        return SandboxNeeds(programs=self._argv(self.code_folder)[:1])

    def plan(self, card: Context) -> Any:
        return {"argv": self.config.argv, "stdin": _card_as_json(card)}

    def submit(self, card: Context) -> Outcome:
        artifacts = card.workdir / "artifacts"
        artifacts.mkdir()
        stdout = card.workdir / "stdout"
        # The program gets a copy of the code, as it may write to its working folder.
        shutil.copytree(self.code_folder, card.workdir / "code", symlinks=True)
        run = self._run_in_container if self.role.container else self._run
        start = starting_folders.name_of(card, self.config.cwd)
        status = run(card, start, artifacts, stdout)
        stray_links = _attach_all(card, artifacts)
        is_check = "checks" in card.stage
        is_verdict = self.config.verdict is not None and status >= 0
        if status and not is_verdict:
            ending = f"exited with code {status}" if status > 0 else f"was ended by signal {-status}"
            message = f"{self.config.argv[0]} {ending}. Its output is in the card's log."
            if is_check and status > 0:
                message += " If that should send the work back, add verdict: exit-code to its config."
            return Failed("COMMAND_FAILED", message, retryable=True)
        if stray_links:
            return Failed(
                "OUTPUT_INVALID",
                f"$DISPATCH_ARTIFACTS/{stray_links[0]} is a link to nothing inside that folder. Copy the file there.",
            )
        if self.config.keep_workdir:
            keep_workdir(card, card.folder(start) if start else card.workdir / "code")
        # Nothing takes a check's artifacts, so what its tests leave lying around must not fail it.
        if not is_check:
            card.attach_checkouts()
        if is_verdict:
            places = self._folder_paths(card).values()
            return verdicts.from_exit_code(shlex.join(self.config.argv), status, stdout, places)
        return _outcome_from(card, stdout, artifacts)

    def _run(self, card: Context, start: str | None, artifacts: Path, stdout: Path) -> int:
        folder = card.workdir / "code"
        stdin = card.workdir / "stdin"
        folders = self._folder_paths(card)
        stdin.write_text(json.dumps(_card_as_json(card) | {"folders": folders}))
        request = ProgramRequest(
            argv=self._argv_within(card, start, folder) if start else self._argv(folder),
            cwd=folders[start] if start else str(folder),
            env=self.config.env | _identity(card, str(artifacts)),
            stdin_file=str(stdin),
            stdout_file=str(stdout),
            keep_bytes=self._keep_bytes,
            keeps_stderr=self.config.verdict is not None,
        )
        return _RUN_COMMAND(card, request)

    def _run_in_container(self, card: Context, start: str | None, artifacts: Path, stdout: Path) -> int:
        handed = self._folder_paths(card)
        folders = {_CODE_IN_CONTAINER: card.workdir / "code", _ARTIFACTS_IN_CONTAINER: artifacts}
        folders |= {path: card.folder(name) for name, path in handed.items()}
        cwd = handed[start] if start else _CODE_IN_CONTAINER
        argv = self._argv_within(card, start, Path(_CODE_IN_CONTAINER)) if start else self.config.argv
        copied_back = [_ARTIFACTS_IN_CONTAINER, *(handed[name] for name in handed if card.checkout(name))]
        if self.config.keep_workdir:
            copied_back.append(cwd)
        named = {name: self.environment[name] for name in self.role.env}
        with container_for(card, self._container_spec()) as address:
            request = ContainerRequest(
                container=address,
                argv=argv,
                env=named | self.config.env | _identity(card, _ARTIFACTS_IN_CONTAINER),
                stdin=json.dumps(_card_as_json(card) | {"folders": handed}),
                cwd=cwd,
                folders={path: str(folder) for path, folder in folders.items()},
                copied_back=list(dict.fromkeys(copied_back)),
                stdout_file=str(stdout),
                keep_bytes=self._keep_bytes,
                keeps_stderr=self.config.verdict is not None,
            )
            return _RUN_IN_CONTAINER(card, request)

    @property
    def _keep_bytes(self) -> int:
        return _VERDICT_BYTES if self.config.verdict else _STDOUT_BYTES

    def _container_spec(self) -> ContainerSpec:
        container = self.role.container
        assert container is not None
        spec = ContainerSpec(**container.model_dump())
        if container.build:
            spec.build = str(self.path(container.build))
        # The code's folder has a link to each mount, which must lead to the same place in the container.
        for name in self.role.mounts:
            data = str((self.code_folder / name).readlink())
            spec.mounts[data] = data
        return spec

    def _folder_paths(self, card: Context) -> dict[str, str]:
        """Where the program finds each of the card's folders."""
        if self.role.container:
            return {name: f"/dispatch/folders/{name}" for name in card.folders}
        return {name: str(card.folder(name)) for name in card.folders}

    def _argv_within(self, card: Context, start: str, code: Path) -> list[str]:
        """A relative path means what the card's folder has there. Failing that, it means the file beside the map."""

        def located(argument: str) -> str:
            is_own = self._names_own_file(argument) and not starting_folders.holds(card, start, argument)
            return str(code / argument) if is_own else argument

        program, *arguments = map(located, self.config.argv)
        is_on_node = program.startswith("~") or _is_in_virtual_environment(Path(self.role.base) / program)
        if is_on_node and not self.role.container:
            program = self._argv(code)[0]
        return [program, *arguments]

    def _names_own_file(self, argument: str) -> bool:
        """A relative argument that names a file beside the map is the user's own, and travels with the run."""
        could_be_path = 0 < len(argument) < _LONGEST_FILE_NAME and "\0" not in argument
        if not could_be_path or argument.startswith(("/", "~")):
            return False
        # A program without a slash is looked up on PATH.
        if argument == self.config.argv[0] and "/" not in argument:
            return False
        path = self.path(argument)
        return path.exists() and not _is_in_virtual_environment(path)

    def _argv(self, folder: Path) -> list[str]:
        program, *arguments = self.config.argv
        if "/" not in program:
            return self.config.argv
        path = folder / program
        if not path.exists():
            # An interpreter in a virtual environment does not travel, so it is looked for where it was.
            path = Path(self.role.base) / Path(program).expanduser()
        return [str(path), *arguments]


def _is_in_virtual_environment(path: Path) -> bool:
    return (path.parent.parent / "pyvenv.cfg").exists()


def _identity(card: Context, artifacts: str) -> dict[str, str]:
    return {
        "DISPATCH_RUN_ID": card.run_id,
        "DISPATCH_STAGE": card.path,
        "DISPATCH_IDEMPOTENCY_KEY": card.idempotency_key,
        "DISPATCH_ARTIFACTS": artifacts,
    }


def _card_as_json(card: Context) -> dict[str, Any]:
    return {
        name: getattr(card, name)
        for name in ("instruction", "params", "inputs", "item", "parameters", "attempt", "idempotency_key")
    }


def _attach_all(card: Context, folder: Path) -> list[str]:
    """A link is attached as what it leads to. Returns the names of those that lead nowhere inside the folder."""
    stray_links = []
    for path in sorted(folder.iterdir()):
        target = Path(os.path.realpath(path))
        if target.exists() and folder.resolve() in target.parents:
            card.attach(path.name, target)
        else:
            stray_links.append(path.name)
    return stray_links


def _outcome_from(card: Context, stdout: Path, artifacts: Path) -> Outcome:
    if stdout.stat().st_size >= _STDOUT_BYTES:
        message = "it printed more than the limit of 8 MB. Write large results to $DISPATCH_ARTIFACTS."
        return Failed("OUTPUT_INVALID", message)
    try:
        output = _output(stdout.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        if not (artifacts / "stdout").exists():
            card.attach("stdout", stdout)
        return Failed(
            "OUTPUT_INVALID",
            f"what it printed is not UTF-8 text (at byte {error.start}). Write such data to $DISPATCH_ARTIFACTS.",
        )
    return Completed(summary_of(output), output)


def _output(printed: str) -> Any:
    """What the program printed: its value if that is JSON and loses nothing, and otherwise the text."""
    text = printed.removesuffix("\n").removesuffix("\r") if printed.endswith("\n") else printed
    try:
        value = json.loads(text)
        if isinstance(value, dict | list | str):
            return as_json(value, fallback=str)
        # 42 is a number. 2.20 and 71e4096 may be a version and a hash, which a number would respell.
        return value if json.dumps(value, allow_nan=False) == text.strip() else text
    except (ValueError, RecursionError):
        return text
