"""Commands that only read."""

import textwrap
from typing import Any, get_args

import click

from dispatch.cli.definition import command
from dispatch.cli.following import LogReader
from dispatch.cli.invocation import open_board, wants_json
from dispatch.cli.options import (
    filter_options,
    limit_option,
)
from dispatch.cli.output import emit, printable, say
from dispatch.model.states import RunStatus
from dispatch.model.times import local_time

_STATUSES = (*get_args(RunStatus), "stalled")
_MOST_STALLS_EXPLAINED = 3


@command()
@click.argument("run")
@click.argument("stage")
def show(run: str, stage: str) -> None:
    """Show one card in full, or what a gate asks about.

    \b
    Example:
      dispatch show last review
    """
    from dispatch.cli import renderables

    card = open_board().run(run).card(stage)
    emit(card, lambda: renderables.card_in_full(card))


@command()
@click.option(
    "--status", type=click.Choice(_STATUSES), metavar="STATUS", help=f"One of {', '.join(_STATUSES)}."
)
@filter_options
@click.option("--search", default="", help="Look in ids, workflows' names and goals.", metavar="TEXT")
@limit_option(50)
def runs(limit: int, **filters: Any) -> None:
    """List runs by when they were submitted, newest first.

    \b
    Example:
      dispatch runs --status waiting
      dispatch runs --workflow nightly --since 7d
    """
    from dispatch.cli import renderables

    found = open_board().runs(limit=limit + 1, **filters)
    has_more = len(found) > limit
    del found[limit:]
    rows = [
        [
            run.run_id,
            run.workflow_id,
            renderables.run_status(run),
            "{:,}/{:,}".format(*renderables.progress(run)),
            renderables.cost_and_forecast(run),
            local_time(run.created_at),
            textwrap.shorten(run.goal, 120, placeholder=" ..."),
        ]
        for run in found
    ]
    headings = ["RUN", "WORKFLOW", "STATUS", "CARDS", "COST", "SUBMITTED", "GOAL"]
    renderables.emit_table(found, headings, rows, "No runs match." if any(filters.values()) else "No runs.")
    stalled = [(run.run_id, run.stalled) for run in found if run.stalled]
    for run_id, stall in stalled[:_MOST_STALLS_EXPLAINED]:
        say(f"{run_id} is stalled: {stall.why}\n  Next: {stall.next_command}")
    if has_more:
        say(f"These are the newest {limit:,}. For more, raise --limit.")


@command()
@click.argument("run")
@click.argument("stage", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run, or the card, stops.")
def logs(run: str, stage: str | None, follow: bool) -> None:
    """Print what a run's cards, or one card, have logged.

    \b
    Example:
      dispatch logs last research -f
    """
    reader = LogReader(open_board().run(run), stage)
    chunks = reader.chunks_until_finished() if follow else reader.new_chunks()
    if wants_json():
        emit(list(chunks))
        return
    for chunk in chunks:
        for line in printable(chunk.text).removesuffix("\n").split("\n"):
            click.echo(line if stage else f"[{chunk.stage}] {line}")
