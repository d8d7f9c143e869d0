"""Commands with which a new user starts."""

import shlex
import shutil
import sys
from pathlib import Path

import click

from dispatch.cli import output
from dispatch.cli.definition import command
from dispatch.cli.examples import FIRST_COMMANDS, copy_example
from dispatch.cli.following import exit_code, follow, print_run
from dispatch.cli.invocation import open_board
from dispatch.cli.output import emit, say
from dispatch.model.errors import BadInput, unknown_name

_COLOURS = {"ok": "green", "missing": "yellow", "broken": "red"}


@command()
def demo() -> None:
    """Run a workflow that uses every worker, offline.

    \b
    Example:
      dispatch demo
    """
    from dispatch.files import data_folder

    showcase = data_folder("examples") / "showcase"
    run = open_board().submit(showcase / "workflow.yaml", showcase / "runtime-map.yaml")
    say("Hermes and the models are mocked. Everything else really runs, on a local fleet.")
    while (view := follow(run)).needs_person:
        for stage in view.needs_person:
            say(f"\n{stage} asks: {run.card(stage).message}")
            say(f"The demo answers for you: dispatch approve {run.id} {stage}\n")
            run.approve(stage, by="the demo")
    print_run(view)
    ideas = {
        f"show {run.id} review": "what the judge and the gate saw",
        "board": "this run, in a browser",
        "init my-project": "a project of your own",
    }
    say(
        "\nTry next:\n"
        + "\n".join(f"  {_program('dispatch')} {words:<36} # {why}" for words, why in ideas.items())
    )
    say(f"The demo's files are in {showcase}")
    sys.exit(exit_code(view))


@command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--example",
    default="starter",
    metavar="NAME",
    help=f"One of {', '.join(FIRST_COMMANDS)}. Default: starter.",
)
def init(folder: Path, example: str) -> None:
    """Copy an example, to start a project from.

    It overwrites nothing. All examples but harbor run offline.

    \b
    Example:
      dispatch init my-project --example evaluation
    """
    if example not in FIRST_COMMANDS:
        raise BadInput(unknown_name("example", example, FIRST_COMMANDS))
    files = copy_example(example, folder)
    steps = [] if folder == Path() else [shlex.join(["cd", str(folder)])]
    steps += [_with_programs(step) for step in FIRST_COMMANDS[example]]
    names = dict.fromkeys(f"{file.parts[0]}/" if len(file.parts) > 1 else file.name for file in files)
    emit(
        {"folder": folder, "files": files, "next": steps},
        "\n".join([f"Wrote {', '.join(names)}. Next:", *(f"  {step}" for step in steps)]),
    )


@command()
def doctor() -> None:
    """Say what is reachable and what is missing.

    Exits 4 if the store is unreachable, and 1 if anything else is broken.

    \b
    Example:
      dispatch doctor
    """
    from rich.text import Text

    from dispatch.cli import renderables

    found = open_board().diagnose()
    broken = [each.name for each in found if each.status == "broken"]
    rows = [[each.name, Text(each.status, _COLOURS[each.status]), each.detail] for each in found]
    renderables.emit_table({"ok": not broken, "checks": found}, ["CHECK", "STATUS", "DETAIL"], rows)
    if "store" in broken:
        sys.exit(output.STORE_UNREACHABLE)
    sys.exit(output.RUN_FAILED if broken else output.DONE)


@command()
def extensions() -> None:
    """List the installed plug-ins, without importing them.

    \b
    Example:
      dispatch extensions
    """
    from dispatch import plugins
    from dispatch.cli import renderables

    found = plugins.extensions()
    rows = [[each.group, each.name, each.distribution, each.status, each.target] for each in found]
    renderables.emit_table(found, ["GROUP", "NAME", "FROM", "STATUS", "TARGET"], rows)


def _with_programs(step: str) -> str:
    return " ".join(
        _program(word) if word in ("dispatch", "python", "pip") else word for word in step.split()
    )


def _program(name: str) -> str:
    """After `make demo`, the programs are in a virtual environment that is not on the PATH."""
    ours = Path(sys.executable).with_name(name)
    found = shutil.which(name)
    if not ours.exists() or (found and ours.samefile(found)):
        return name
    return shlex.quote(str(ours))
