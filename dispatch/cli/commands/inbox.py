"""The command that lists what waits for a person."""

import shlex
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dispatch.cli.definition import command
from dispatch.cli.invocation import open_board
from dispatch.cli.options import (
    limit_option,
)
from dispatch.cli.output import emit, printable

if TYPE_CHECKING:
    from dispatch.model.views.runs import RunQuestions


@command()
@click.argument("run", required=False)
@limit_option(20, "Questions to show of each run.")
def inbox(run: str | None, limit: int) -> None:
    """List what waits for a person, and how to answer.

    \b
    Example:
      dispatch inbox
    """
    found = open_board().questions(run, limit_per_run=limit)
    text = "\n\n".join("\n".join(_lines(each)) for each in found)
    emit(found, text or "Nothing waits for a person.")


def _lines(run: "RunQuestions") -> Iterator[str]:
    goal = textwrap.shorten(run.goal, 60, placeholder=" ...")
    yield f"{run.run_id}  {run.workflow_id}  {run.status}  {goal}".rstrip()
    for asked in run.questions:
        yield f"  {asked.stage} ({asked.waiting_for})"
        # The bar keeps a line of a question, which a model may have written, from passing for our command.
        for line in printable(asked.question).strip().splitlines():
            yield f"    | {line}".rstrip()
        if asked.waiting_for != "budget":
            yield f"    {shlex.join(['dispatch', 'show', run.run_id, asked.stage])}"
        yield f"    {asked.command}"
    if more := run.question_count - len(run.questions):
        yield f"  and {more:,} more: dispatch inbox {run.run_id} --limit {run.question_count}"
