"""`dispatch schedule`: registered workflows that start by the clock."""

from typing import TYPE_CHECKING, Any

import click

from dispatch.cli.definition import command, group
from dispatch.cli.invocation import open_board
from dispatch.cli.options import (
    limit_option,
    parameters_option,
)
from dispatch.cli.output import emit, warn

if TYPE_CHECKING:
    from dispatch.model.views.registry import ScheduleView, Tick


@command()
@click.argument("workflow")
@click.option("--cron", required=True, metavar="CRON", help="Minute, hour, day, month and day of the week.")
@click.option(
    "--timezone",
    default="UTC",
    show_default=True,
    metavar="ZONE",
    help="The clock's zone, such as Europe/Paris.",
)
@parameters_option
@click.option("--name", help="The schedule's name. Default: the workflow's.", metavar="NAME")
@click.option(
    "--overlap",
    type=click.Choice(["allow", "skip"]),
    default="allow",
    show_default=True,
    help="With skip, a tick starts nothing while an earlier run has not ended.",
)
def add(workflow: str, **options: Any) -> None:
    """Start a registered workflow at each tick.

    \b
    Example:
      dispatch schedule add triage --cron "0 2 * * *" --timezone Europe/Paris --param issue=42
    """
    added = open_board().schedules.add(workflow, **options)
    _report(added, f"Added {added.name}. {added.meaning}, in {added.timezone}.")


@command("list")
def list_schedules() -> None:
    """List the schedules, with their last and next ticks.

    \b
    Example:
      dispatch schedule list
    """
    from dispatch.cli import renderables

    found = open_board().schedules.all()
    rows = [
        [
            each.name,
            each.workflow,
            f"{each.cron} ({each.timezone})",
            "paused" if each.next_at is None else _spelt(each, each.next_at),
            f"{_spelt(each, each.last_tick.due_at)} {_result(each.last_tick)}" if each.last_tick else None,
        ]
        for each in found
    ]
    renderables.emit_table(found, ["NAME", "WORKFLOW", "WHEN", "NEXT", "LAST"], rows, "No schedules.")
    warn_of_stalled(found)


@command()
@click.argument("name")
@limit_option(20)
def ticks(name: str, limit: int) -> None:
    """Show what became of a schedule's latest ticks.

    \b
    Example:
      dispatch schedule ticks triage
    """
    from dispatch.cli import renderables

    schedules = open_board().schedules
    view, found = schedules.get(name), schedules.ticks(name, limit=limit)
    rows = [[_spelt(view, each.due_at), _result(each)] for each in found]
    renderables.emit_table(found, ["DUE", "RESULT"], rows, "No ticks yet.")


@command()
@click.argument("name")
def pause(name: str) -> None:
    """Start no more runs until it is resumed.

    \b
    Example:
      dispatch schedule pause triage
    """
    _report(open_board().schedules.pause(name), f"Paused {name}.")


@command()
@click.argument("name")
def resume(name: str) -> None:
    """Go on from the next tick.

    \b
    Example:
      dispatch schedule resume triage
    """
    _report(open_board().schedules.resume(name), f"Resumed {name}.")


@command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a schedule. Its runs stay.

    \b
    Example:
      dispatch schedule remove triage
    """
    open_board().schedules.remove(name)
    emit({"removed": name}, f"Removed {name}.")


def warn_of_stalled(schedules: "list[ScheduleView]") -> None:
    warn([f'the schedule "{each.name}": {each.stalled}' for each in schedules if each.stalled])


def _report(view: "ScheduleView", message: str) -> None:
    emit(view, message if view.next_at is None else f"{message} Next: {_spelt(view, view.next_at)}")
    warn_of_stalled([view])


def _spelt(view: "ScheduleView", moment: float) -> str:
    from dispatch.model.cron import Cron

    return Cron(view.cron, view.timezone).spell(moment)


def _result(tick: "Tick") -> str:
    return f"{tick.outcome}: {tick.run_id or tick.why}"


@group("schedule", [add, list_schedules, ticks, pause, resume, remove])
def schedule() -> None:
    """Start registered workflows on a schedule.

    \b
    Example:
      dispatch schedule add triage --cron "0 2 * * *" --timezone Europe/Paris
    """
