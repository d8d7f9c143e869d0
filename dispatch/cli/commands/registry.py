"""Commands that keep workflows in the store, and start them by name."""

import json
import os
import signal
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from dispatch import garbage
from dispatch.cli.definition import command
from dispatch.cli.following import announce
from dispatch.cli.invocation import load_settings, open_board
from dispatch.cli.options import (
    budget_option,
    goal_option,
    key_option,
    map_option,
    mode_option,
    parameters_option,
    wait_options,
)
from dispatch.cli.output import emit, say, warn
from dispatch.model.times import local_time

if TYPE_CHECKING:
    from dispatch.model.views.registry import ParameterView, WorkflowView


@command()
@click.argument("name")
@click.argument("workflow", type=click.Path())
@map_option
@mode_option
@goal_option
@budget_option
def register(name: str, workflow: str, maps: tuple[str, ...], goal: str | None, **options: Any) -> None:
    """Store a workflow with its code, to start it by name.

    The options hold for each run. Registering a name again makes its next version.

    \b
    Example:
      dispatch register triage workflow.yaml --map runtime-map.yaml
    """
    view = open_board().workflows.register(name, workflow, maps, goal=goal or "", **options)
    warn(view.warnings)
    emit(view, f"Registered {view.name}, version {view.version}.")
    required = "".join(f" --param {each.name}=VALUE" for each in view.parameters if each.required)
    say(f"Start it: dispatch start {view.name}{required}")


@command()
@click.argument("name")
@parameters_option
@goal_option
@budget_option
@key_option
@wait_options
def start(name: str, wait: bool, timeout: float | None, **options: Any) -> None:
    """Start a registered workflow, and print the run's id.

    Options replace the registered ones.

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
    found = open_board().workflows.all()
    text = "\n\n".join("\n".join(_lines(each)) for each in found)
    emit(found, text or "No registered workflows.")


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
    help="Work as if started in this folder.",
)
def mcp(project: str | None) -> None:
    """Let an agent start and follow registered workflows.

    It serves MCP on stdin and stdout. The agent cannot approve a gate or send code.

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


def _lines(workflow: "WorkflowView") -> Iterator[str]:
    registered = f"registered {local_time(workflow.registered_at)} by {workflow.registered_by}"
    yield f"{workflow.name}  version {workflow.version}, {registered}"
    if workflow.description:
        yield textwrap.indent(workflow.description.strip(), "  ")
    for parameter in workflow.parameters:
        yield f"  --param {parameter.name}  {_described(parameter)}"


def _described(parameter: "ParameterView") -> str:
    choices = [_spelt(choice) for choice in parameter.schema.get("enum", ())]
    kind = f"one of {', '.join(choices)}" if choices else " or ".join(parameter.types)
    default = "required" if parameter.required else f"default {_spelt(parameter.default)}"
    description = " ".join(parameter.description.split())
    return f"({kind}; {default})  {description}".rstrip()


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
