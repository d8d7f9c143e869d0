"""Commands that start, follow, stop and redo runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from dispatch.cli.definition import command
from dispatch.cli.following import announce, exit_after_wait, print_run
from dispatch.cli.invocation import open_board
from dispatch.cli.options import (
    budget_option,
    goal_option,
    map_option,
    mode_option,
    parameters_option,
    run_options,
    wait_options,
)
from dispatch.cli.output import INTERRUPTED, emit, say, warn
from dispatch.model.wording.plurals import counted


@command()
@click.argument("workflow", type=click.Path())
@map_option
@mode_option
@goal_option
@parameters_option
def check(workflow: str, maps: tuple[str, ...], goal: str | None, **options: Any) -> None:
    """Find a workflow's problems, without starting it.

    \b
    Example:
      dispatch check workflow.yaml --map runtime-map.yaml
    """
    from dispatch.cli import renderables

    report = open_board().check(workflow, maps, goal=goal or "", **options)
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
    headings = ["STAGE", "ROLE", "WORKER", "QUEUE", "MODE", "AFTER"]
    renderables.emit_table({"ok": True, **vars(report)}, headings, rows)
    if report.left_out:
        say("Left out of snapshots:\n" + "\n".join(f"  {path}" for path in report.left_out))
    if report.warnings:
        say(f"{report.workflow_id}: it can run, with {counted(len(report.warnings), 'warning')}.")
    else:
        say(f"{report.workflow_id}: no problems.")


@command()
@click.argument("workflow", type=click.Path())
@run_options
@goal_option
@parameters_option
@wait_options
def submit(
    workflow: str, maps: tuple[str, ...], goal: str | None, wait: bool, timeout: float | None, **options: Any
) -> None:
    """Start a run, and print its id.

    \b
    Example:
      dispatch submit workflow.yaml --map runtime-map.yaml --goal "Ship 2.4" --wait
      dispatch submit workflow.yaml --map runtime-map.yaml --param threshold=0.8
    """
    announce(open_board().submit(workflow, maps, goal=goal or "", **options), wait, timeout)


@command()
@click.argument("run")
@wait_options
def poll(run: str, wait: bool, timeout: float | None) -> None:
    """Show a run's stages, and why any is not moving.

    \b
    Example:
      dispatch poll last --wait --timeout 600
    """
    found = open_board().run(run)
    exit_after_wait(found, wait, timeout)
    print_run(found.poll())


@command()
@click.argument("run")
@click.argument("stage", required=False)
@click.option("--reason", default="", help="Recorded with the cancel.", metavar="TEXT")
def cancel(run: str, stage: str | None, reason: str) -> None:
    """Stop a run, or one card and all below it.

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
@click.option("--refresh", is_flag=True, help="Take in edits to the workflow, maps and code.")
@click.option(
    "--errors",
    is_flag=True,
    help="Also redo failures that the run went on without, or that count as results.",
)
@budget_option
@wait_options
def retry(run: str, stage: str | None, wait: bool, timeout: float | None, **options: Any) -> None:
    """Redo what failed or was cancelled, keeping what completed.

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
    say(f"Reopened {counted(reopened, 'card')}.")
    exit_after_wait(found, wait, timeout)
    print_run(found.poll())


@command()
@click.argument("run")
@click.option("--from", "stage", required=True, metavar="STAGE", help="The first stage to redo.")
@click.option("--workflow", type=click.Path(), metavar="FILE", help="Use this workflow instead.")
@map_option
@mode_option
@goal_option
@parameters_option
@budget_option
@click.option("--check", is_flag=True, help="Say what would be taken over, and start nothing.")
@wait_options
def rerun(
    run: str,
    stage: str,
    maps: tuple[str, ...],
    check: bool,
    wait: bool,
    timeout: float | None,
    **changes: Any,
) -> None:
    """Start a new run that redoes a stage and all after it.

    It reads today's files, and takes over the other results. Options replace the earlier run's.

    \b
    Example:
      dispatch rerun last --from summarise --param tone=formal --wait
    """
    earlier = open_board().run(run)
    if check:
        report = earlier.check_rerun(stage, runtime_map=maps, **changes)
        warn(report.warnings)
        emit(report, str(report))
        return
    new = earlier.rerun(stage, runtime_map=maps, **changes)
    say(str(new.rerun_report()))
    announce(new, wait, timeout)


@contextmanager
def _explaining_ctrl_c(move: str, run_id: str) -> Iterator[None]:
    """A move that is stored is finished by a node."""
    try:
        yield
    except KeyboardInterrupt:
        say(f"\nA {move} that has begun goes on.\n  See whether it has: dispatch poll {run_id}")
        raise click.exceptions.Exit(INTERRUPTED) from None
