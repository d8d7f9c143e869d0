"""What the meta-harness commands share: their options, their reading of files, and their envelope."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dispatch import BadInput
from dispatch.commands import command, emit, environment, together, wants_json, warn
from workers.repair.names import OPERATIONS

if TYPE_CHECKING:
    from workers.repair.models.endpoints import Endpoint

Document = dict[str, Any]
Decorator = Callable[[Any], Any]

_PARTIAL = 2


@dataclass(frozen=True)
class CommandAnswer:
    """`text` is for a terminal, which otherwise gets the data. With `errors` the command exits 2."""

    data: Document
    text: str = ""
    errors: Sequence[str] = ()


def subcommand(name: str) -> Callable[[Callable[..., CommandAnswer]], click.Command]:
    def decorate(function: Callable[..., CommandAnswer]) -> click.Command:
        @wraps(function)
        def enveloped(as_text: bool, **options: Any) -> None:
            started = time.monotonic()
            answer = function(**options)
            if wants_json() or not (as_text or sys.stdout.isatty()):
                click.echo(json.dumps(_envelope(name, answer, started), indent=2))
            else:
                emit(None, answer.text.rstrip() or json.dumps(answer.data, indent=2, ensure_ascii=False))
            if answer.errors:
                warn(list(answer.errors))
                raise click.exceptions.Exit(_PARTIAL)

        as_text = click.option(
            "--text", "as_text", is_flag=True, help="Print for a person, even into a pipe."
        )
        made: click.Command = as_text(command(name)(enveloped))
        return made

    return decorate


def _envelope(name: str, answer: CommandAnswer, started: float) -> Document:
    from importlib.metadata import version

    return {
        "command": f"meta-harness {name}",
        "status": "partial" if answer.errors else "success",
        "data": answer.data,
        "errors": list(answer.errors),
        "version": version("dispatch-fleet"),
        "duration_seconds": round(time.monotonic() - started, 6),
    }


# Options


def path_option(*flags: str, help: str, metavar: str = "FILE", **settings: Any) -> Decorator:
    return click.option(*flags, type=click.Path(path_type=Path), metavar=metavar, help=help, **settings)


def output_option(*more_flags: str, required: bool = True) -> Decorator:
    help = "Where the files go: a new or empty folder, or one that Dispatch wrote."
    return path_option("--output", *more_flags, "output", metavar="DIR", required=required, help=help)


def artefact_option(flag: str, kind: str, help: str, **settings: Any) -> Decorator:
    """An option whose file arrives read and checked, or as a list of such if it may be repeated."""

    def read(ctx: click.Context, option: click.Parameter, value: Path | tuple[Path, ...] | None) -> Any:
        if isinstance(value, tuple):
            return [_read(kind, path) for path in value]
        return None if value is None else _read(kind, value)

    return path_option(flag, help=help, callback=read, **settings)


def _read(kind: str, path: Path) -> Document:
    from workers.repair.rules import artefacts
    from workers.repair.rules.scoring import doubts_about

    document = artefacts.read(kind, path)
    warn([f"{path}: {doubt}" for doubt in doubts_about(document)] if kind == "task_run" else [])
    return document


def model_options(stage: str = "", does: str = "answers") -> Decorator:
    prefix = f"{stage}-" if stage else ""
    return together(
        click.option(
            f"--{prefix}model",
            multiple=True,
            metavar="SPEC",
            help=f'A model that {does}: "backend/model", "key=value,..." or JSON.',
        ),
        path_option(f"--{prefix}models-config", help="A list of such models."),
    )


brief_option = artefact_option("--brief", "brief", "What is to be found out.", required=True)
world_option = artefact_option("--world", "world", "The model of the problem.", required=True)
run_option = artefact_option("--run", "task_run", "One run's evidence.", required=True)
process_id_option = click.option(
    "--process-id", metavar="ID", help="Names the process. Default: made from the task."
)
task_options = together(
    click.option("--task-text", metavar="TEXT", help="The task, in prose."),
    path_option("--task-file", help="The task, in a file."),
    process_id_option,
)
planning_options = together(
    brief_option,
    artefact_option("--world", "world", "A world that the plan may use.", multiple=True, required=True),
    click.option(
        "--allowed-operation",
        "allowed",
        type=click.Choice(OPERATIONS),
        multiple=True,
        default=OPERATIONS,
        help=f"Block every other operation. One of {', '.join(OPERATIONS)}. Default: all.",
        metavar="NAME",
    ),
)
regeneration_options = together(
    brief_option,
    artefact_option("--source-world", "world", "The world to start from."),
    artefact_option("--governance-directive", "directive", "The change that was accepted."),
    process_id_option,
)


# Reading them


def task_from(text: str | None, file: Path | None) -> str:
    from dispatch import scrub_credentials
    from dispatch.files import read_text

    if text and file:
        raise BadInput("give --task-text or --task-file, not both")
    if not (task := (read_text(file) if file else text or "").strip()):
        raise BadInput(f"{file}: is empty" if file else "the task is missing or blank")
    return scrub_credentials(task)


def endpoints_from(specs: Sequence[str], file: Path | None) -> "list[Endpoint]":
    from workers.repair.models.endpoints import read_endpoints

    if specs or file:
        # These commands call models themselves, so they need the keys in the project's .env as a node does.
        os.environ.update(environment())
    return read_endpoints(specs, file)


def distinct(worlds: list[Document]) -> list[Document]:
    """Plans know worlds by id, so one id cannot stand for two."""
    by_id: dict[Any, Document] = {}
    for world in worlds:
        if by_id.setdefault(world.get("world_id"), world) != world:
            raise BadInput(f'two different worlds have the world_id "{world.get("world_id")}"')
    return list(by_id.values())


def warn_of_claim(outcome: Document) -> None:
    if outcome.get("approval"):
        warn(
            [
                'a decision says "decided_by": "human", which a command cannot verify. '
                "Run the process as the repair worker to have a person approve it on the board."
            ]
        )
