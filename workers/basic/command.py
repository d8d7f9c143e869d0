"""Runs a program from a list of arguments, never through a shell."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from dispatch import Completed, Config, Context, Failed, NodeCheck, Outcome, Preflight, Worker, as_json
from workers.basic.function import summary_of

_STDOUT_BYTES = 8 * 1024 * 1024


class CommandConfig(Config):
    argv: list[str] = Field(min_length=1)
    # Variables with values that are not secret. A role's own `env` names the secret ones.
    env: dict[str, str] = Field(default_factory=dict)

    @field_validator("argv", mode="before")
    @classmethod
    def _is_a_list(cls, argv: Any) -> Any:
        if isinstance(argv, str):
            raise ValueError('should be a list such as ["python", "run.py"]: no shell is there to split it')
        return argv


class CommandWorker(Worker[CommandConfig]):
    config_type = CommandConfig

    def preflight(self, check: Preflight) -> None:
        program = self.config.argv[0]
        # A relative argument that names a file beside the map is the user's own, and travels with the run.
        for argument in self.config.argv:
            if not argument.startswith(("/", "~")) and len(argument) < 255 and "\0" not in argument:
                path = self.path(argument)
                if (
                    argument
                    and path.exists()
                    and (argument != program or "/" in program)
                    and not _is_in_environment(path)
                ):
                    check.ship(argument)
                    check.ship(".", code=True)

    def preflight_node(self, check: NodeCheck) -> None:
        if not shutil.which(self._argv(self.code_folder)[0], path=self.config.env.get("PATH")):
            check.problem(f'the program "{self.config.argv[0]}" is missing or not executable')

    def plan(self, card: Context) -> Any:
        return {"argv": self.config.argv, "stdin": _card_as_json(card)}

    def submit(self, card: Context) -> Outcome:
        folder, artifacts, stdin, stdout = (
            card.workdir / name for name in ("code", "artifacts", "stdin", "stdout")
        )
        # A copy, as programs write where they stand.
        shutil.copytree(self.code_folder, folder, symlinks=True)
        artifacts.mkdir()
        stdin.write_text(
            json.dumps(
                _card_as_json(card) | {"folders": {name: str(card.folder(name)) for name in card.folders}}
            )
        )
        identity = {
            "DISPATCH_RUN_ID": card.run_id,
            "DISPATCH_STAGE": card.path,
            "DISPATCH_IDEMPOTENCY_KEY": card.idempotency_key,
            "DISPATCH_ARTIFACTS": str(artifacts),
        }
        request = {
            "argv": self._argv(folder),
            "cwd": folder,
            "env": self.config.env | identity,
            "stdin": stdin,
            "stdout": stdout,
            "keep_bytes": _STDOUT_BYTES,
        }
        status = card.run("workers.basic.in_runner:run_command", request)
        stray_links = _attach_all(card, artifacts)
        if status:
            ending = f"exited with code {status}" if status > 0 else f"was ended by signal {-status}"
            return Failed(
                "COMMAND_FAILED",
                f"{self.config.argv[0]} {ending}. Its output is in the card's log.",
                retryable=True,
            )
        if stray_links:
            return Failed(
                "OUTPUT_INVALID",
                f"$DISPATCH_ARTIFACTS/{stray_links[0]} is a link to nothing inside that folder. Copy the file there.",
            )
        if stdout.stat().st_size >= _STDOUT_BYTES:
            return Failed(
                "OUTPUT_INVALID",
                "it printed more than the limit of 8 MB. Write large results to $DISPATCH_ARTIFACTS.",
            )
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

    def _argv(self, folder: Path) -> list[str]:
        program, *arguments = self.config.argv
        if "/" not in program:
            return self.config.argv
        # An interpreter in a virtual environment does not travel, so it is looked for where it was.
        return [
            str(
                folder / program
                if (folder / program).exists()
                else Path(self.role.base) / Path(program).expanduser()
            ),
            *arguments,
        ]


def _is_in_environment(path: Path) -> bool:
    return (path.parent.parent / "pyvenv.cfg").exists()


def _card_as_json(card: Context) -> dict[str, Any]:
    return {
        name: getattr(card, name)
        for name in ("instruction", "params", "inputs", "item", "attempt", "idempotency_key")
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
