"""Commands that start, follow, stop and redo runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from dispatch.cli.following import print_run, wait_and_exit
from dispatch.cli.options import (
    command,
    mode_option,
    open_board,
    parameters_option,
    run_options,
    wait_option,
    wants_json,
)
from dispatch.cli.output import INTERRUPTED, emit, say, warn

if TYPE_CHECKING:
    from dispatch.board.run import Run

timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    metavar="S",
    help="Wait at most this many seconds, then exit 3.",
)
goal_option = click.option(
    "--goal", default="", help="The instruction of stages that have none of their own."
)


@command()
@click.argument("workflow", type=click.Path())
@click.option("--map", "maps", metavar="MAP", multiple=True, type=click.Path(), help="A runtime map.")
@mode_option
@goal_option
@parameters_option
def check(workflow: str, maps: tuple[str, ...], **options: Any) -> None:
    """Compile and preflight a workflow, without starting it.

    \b
    Example:
      dispatch check workflow.yaml --map runtime-map.yaml
    """
    from dispatch.cli import renderables

    report = open_board().check(workflow, maps, **options)
    warn(report.warnings)
    rows = [
        [
            stage["id"],
            stage["role"],
            stage["worker"],
            stage["queue"],
            stage["mode"],
            ", ".join(stage["depends_on"]),
        ]
        for stage in report.stages
    ]
    emit(
        {"ok": True, **vars(report)},
        lambda: renderables.table(["STAGE", "ROLE", "WORKER", "QUEUE", "MODE", "AFTER"], rows),
    )
    if report.left_out:
        say("Left out of snapshots:\n" + "\n".join(f"  {path}" for path in report.left_out))
    if count := len(report.warnings):
        say(f"{report.workflow_id}: can be submitted, with {count} warning{'' if count == 1 else 's'} above.")
    else:
        say(f"{report.workflow_id}: no problems.")


@command()
@click.argument("workflow", type=click.Path())
@run_options
@goal_option
@parameters_option
@wait_option
@timeout_option
def submit(workflow: str, maps: tuple[str, ...], wait: bool, timeout: float | None, **options: Any) -> None:
    """Start a run, and print its id.

    \b
    Example:
      dispatch submit workflow.yaml --map runtime-map.yaml --goal "Ship 2.4" --wait
      dispatch submit workflow.yaml --map runtime-map.yaml --param threshold=0.8
    """
    announce(open_board().submit(workflow, maps, **options), wait, timeout)


def announce(run: "Run", wait: bool, timeout: float | None) -> None:
    warn(run.warnings)
    if not wants_json():
        click.echo(run.id)
    if wait or timeout is not None:
        wait_and_exit(run, timeout)
    if wants_json():
        print_run(run.poll())
    else:
        say(f"Follow it: dispatch poll {run.id} --wait")


@command()
@click.argument("run")
@wait_option
@timeout_option
def poll(run: str, wait: bool, timeout: float | None) -> None:
    """Show a run's board, and why each card is not moving.

    RUN is a run's id, a unique start of one, or `last`.

    \b
    Example:
      dispatch poll last --wait --timeout 600
    """
    found = open_board().run(run)
    if wait or timeout is not None:
        wait_and_exit(found, timeout)
    print_run(found.poll())


@command()
@click.argument("run")
@click.argument("stage", required=False)
@click.option("--reason", default="", help="Recorded with the cancel.")
def cancel(run: str, stage: str | None, reason: str) -> None:
    """Cancel a run, or one card and all below it, and stop their work.

    \b
    Example:
      dispatch cancel last --reason "wrong branch"
    """
    found = open_board().run(run)
    if (status := found.summary().status) not in ("running", "waiting", "moved"):
        say(f"The run was already {status}.")
    with _explaining_ctrl_c("cancel", found.id):
        view = found.cancel(stage, reason=reason)
    warn(found.warnings)
    say(str(view.cancel))
    print_run(view)


@command()
@click.argument("run")
@click.argument("stage", required=False)
@click.option("--refresh", is_flag=True, help="Take today's workflow, map and code.")
@click.option(
    "--errors",
    is_flag=True,
    help="Also redo failures that the run went on without, or that count as results.",
)
@click.option(
    "--budget-usd", type=click.FloatRange(min=0), metavar="N", help="Set the run's whole budget, and go on."
)
@wait_option
@timeout_option
def retry(run: str, stage: str | None, wait: bool, timeout: float | None, **options: Any) -> None:
    """Redo what failed or was cancelled. What completed is kept.

    \b
    Example:
      dispatch retry last --refresh --wait
    """
    found = open_board().run(run)
    with _explaining_ctrl_c("retry", found.id):
        reopened = found.retry(stage, **options)
    for edit in found.applied_edits:
        say(f"applied: {edit}")
    if options["refresh"] and not found.applied_edits:
        say("No edit was applied.")
    warn(found.warnings)
    say(f"Reopened {reopened:,} card{'' if reopened == 1 else 's'}.")
    if wait or timeout is not None:
        wait_and_exit(found, timeout)
    print_run(found.poll())


@command()
@click.argument("run")
@click.option(
    "--from", "stage", required=True, metavar="STAGE", help="Run this stage again, and all after it."
)
@click.option("--workflow", type=click.Path(), help="Another workflow than the run's.")
@click.option(
    "--map",
    "runtime_map",
    metavar="MAP",
    multiple=True,
    type=click.Path(),
    help="In place of the run's maps.",
)
@mode_option
@click.option("--goal", help="In place of the run's goal.")
@parameters_option
@click.option("--budget-usd", type=click.FloatRange(min=0), metavar="N", help="In place of the run's budget.")
@click.option("--check", is_flag=True, help="Say what would be taken over, and start nothing.")
@wait_option
@timeout_option
def rerun(run: str, stage: str, check: bool, wait: bool, timeout: float | None, **changes: Any) -> None:
    """Start a new run with today's files, keeping what does not depend on a stage.

    \b
    Example:
      dispatch rerun last --from summarise --param tone=formal --wait
    """
    earlier = open_board().run(run)
    if check:
        report = earlier.check_rerun(stage, **changes)
        warn(report.warnings)
        emit(report, str(report))
        return
    new = earlier.rerun(stage, **changes)
    say(str(new.rerun_report()))
    announce(new, wait, timeout)


@contextmanager
def _explaining_ctrl_c(move: str, run_id: str) -> Iterator[None]:
    """Click would say "Aborted!", but a move that is stored is finished by a node."""
    try:
        yield
    except KeyboardInterrupt:
        say(f"\nA {move} that has begun goes on.\n  See whether it has: dispatch poll {run_id}")
        raise click.exceptions.Exit(INTERRUPTED) from None
