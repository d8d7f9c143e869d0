"""Starts the one-stage run behind a command, and collects its output."""

import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dispatch.commands import exit_code, follow, open_board, print_run, say, warn
from workers.kernels.commands.options import Flags

if TYPE_CHECKING:
    from dispatch import Run, RunView

STAGE = "kernels"


def start_run(adapter: str, config: dict[str, Any], stage: dict[str, Any], flags: Flags) -> "Run":
    """Submit a workflow of one stage. Its role has the adapter's name, under which a map can add to it."""
    from workers.base.run_request import RunRequest

    workflow = {
        "workflow_id": f"kernels-{click.get_current_context().info_name}",
        "stages": [{"id": STAGE, "role": adapter, **stage}],
    }
    board = open_board()
    request = RunRequest(workflow, adapter, adapter, config)
    if "for_each" in stage and all(node.host == socket.gethostname() for node in board.nodes()):
        # A node has more slots than cores, which suits I/O. This work is CPU-bound, so the extra cards would only
        # cost memory.
        request.defaults[adapter] = {"limits": {"concurrency": os.cpu_count()}}
    run = request.submit(
        board, maps=flags["maps"], mode=flags["mode"], key=flags["key"], budget_usd=flags["budget_usd"]
    )
    warn(run.warnings)
    say(f"Run {run.id}")
    return run


def exit_unless_completed(view: "RunView") -> None:
    if view.status != "completed":
        print_run(view)
        raise click.exceptions.Exit(exit_code(view))


def await_output(run: "Run", flags: Flags) -> Any:
    exit_unless_completed(follow(run, flags["timeout"]))
    return run.output(STAGE)


def save_report(run: "Run", file: Path | None, stage: str | None = STAGE) -> None:
    if file:
        from workers.kernels.results.report import write_report
        from workers.kernels.results.stage import stage_results

        write_report(run, stage_results(run, stage), file)
        say(f"Wrote {file}")
