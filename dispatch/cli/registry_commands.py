"""Commands that keep workflows in the store, and start them by name."""

import json
from typing import TYPE_CHECKING, Any

import click

from dispatch.cli.options import command, mode_option, open_board, parameters_option, wait_option
from dispatch.cli.output import emit, say, warn
from dispatch.cli.run_commands import announce, goal_option, timeout_option

if TYPE_CHECKING:
    from dispatch.model.registry_views import ParameterView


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


def _described(parameter: "ParameterView") -> str:
    default = "" if parameter.required else f" = {json.dumps(parameter.default, ensure_ascii=False)}"
    return f"{parameter.name}: {' or '.join(parameter.types)}{default}"
