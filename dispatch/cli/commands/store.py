"""Commands that look after the store."""

import click

from dispatch.cli.definition import command
from dispatch.cli.invocation import open_board
from dispatch.cli.output import emit
from dispatch.model.times import DAY_SECONDS, age_seconds
from dispatch.model.wording.plurals import counted


@command()
@click.option(
    "--older-than",
    default="30d",
    show_default=True,
    metavar="AGE",
    help="How long ago a run must have ended, such as 12h or 4w.",
)
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
def prune(older_than: str, dry_run: bool) -> None:
    """Delete old runs, and files that nothing refers to.

    \b
    Example:
      dispatch prune --older-than 14d --dry-run
    """
    days = age_seconds(older_than, "--older-than") / DAY_SECONDS
    pruned = open_board().prune(days, dry_run=dry_run)
    runs = counted(len(pruned["runs"]), "run")
    files = counted(pruned["blobs"] or 0, "stored file")
    done = f"Would delete {runs}." if dry_run else f"Deleted {runs} and {files}."
    emit(pruned, "\n".join([*pruned["runs"], done]))


@command()
def migrate() -> None:
    """Upgrade the store to this version of Dispatch.

    \b
    Example:
      dispatch migrate
    """
    before, after = open_board().migrate()
    emit(
        {"from": before, "to": after},
        f"The store is {'already' if before == after else 'now'} at version {after}.",
    )
