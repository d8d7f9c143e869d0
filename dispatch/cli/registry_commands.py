"""Commands that keep workflows in the store, and start them by name."""

import json
import os
import signal
from typing import TYPE_CHECKING, Any

import click

from dispatch import garbage
from dispatch.cli.options import (
    command,
    load_settings,
    mode_option,
    open_board,
    parameters_option,
    wait_option,
)
from dispatch.cli.output import emit, say, warn
from dispatch.cli.run_commands import announce, goal_option, timeout_option

if TYPE_CHECKING:
    from dispatch.model.views.registry import ParameterView


@command()
@click.argument("name")
@click.argument("workflow", type=click.Path())
@click.option("--map", "maps", metavar="MAP", multiple=True, type=click.Path(), help="A runtime map.")
@mode_option
@goal_option
@click.option("--budget-usd", type=click.FloatRange(min=0), metavar="N", help="The budget of each run.")
def register(name: str, workflow: str, maps: tuple[str, ...], **options: Any) -> None:
    """Store a workflow with its code, to start it by name.

    Registering a name again makes its next version.

    \b
    Example:
      dispatch register triage workflow.yaml --map runtime-map.yaml
    """
    view = open_board().workflows.register(name, workflow, maps, **options)
    warn(view.warnings)
    emit(view, f"Registered {view.name}, version {view.version}.")
    required = "".join(f" --param {each.name}=VALUE" for each in view.parameters if each.required)
    say(f"Start it: dispatch start {view.name}{required}")


@command()
@click.argument("name")
@parameters_option
@click.option("--goal", help="In place of the goal that it was registered with.")
@click.option("--budget-usd", type=click.FloatRange(min=0), metavar="N", help="In place of its budget.")
@click.option("--key", help="The same request with this key again returns the same run.")
@wait_option
@timeout_option
def start(name: str, wait: bool, timeout: float | None, **options: Any) -> None:
    """Start a run of a registered workflow, and print its id.

    \b
    Example:
      dispatch start triage --param issue=42 --wait
    """
    announce(open_board().workflows.start(name, **options), wait, timeout)


@command()
def workflows() -> None:
    """List the registered workflows and their parameters.

    \b
    Example:
      dispatch workflows
    """
    from dispatch.cli import renderables

    found = open_board().workflows.all()
    rows = [
        [
            each.name,
            each.version,
            f"{renderables.moment(each.registered_at)} by {each.registered_by}",
            "\n".join(map(_described, each.parameters)),
        ]
        for each in found
    ]
    emit(found, lambda: renderables.table(["NAME", "VERSION", "REGISTERED", "PARAMETERS"], rows))


@command()
@click.argument("name")
def unregister(name: str) -> None:
    """Remove a registered workflow. Its runs go on.

    \b
    Example:
      dispatch unregister triage
    """
    open_board().workflows.remove(name)
    emit({"removed": name}, f"Removed {name}.")


@command()
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Work as if started in this folder. A client may start it anywhere.",
)
def mcp(project: str | None) -> None:
    """Let an agent start and follow registered workflows.

    It is an MCP server on stdin and stdout, for the agent's client to start. The agent cannot
    approve a gate or send code.

    \b
    Example:
      dispatch mcp --project ~/triage
    """
    import asyncio

    from dispatch.mcp.server import serve
    from dispatch.mcp.tools import Service

    if project:
        os.chdir(project)
    service = Service(open_board(), load_settings().board_url)
    # A KeyboardInterrupt would wait for the thread that reads stdin.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    say("Serving MCP on stdin and stdout. Runs go on when it stops.")
    garbage.collect_as_usual()
    asyncio.run(serve(service))


def _described(parameter: "ParameterView") -> str:
    default = "" if parameter.required else f" = {json.dumps(parameter.default, ensure_ascii=False)}"
    return f"{parameter.name}: {' or '.join(parameter.types)}{default}"
