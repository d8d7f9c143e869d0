"""Commands that look after the store and the installation."""

import click

from dispatch.cli.options import command, load_settings, open_board
from dispatch.cli.output import emit
from dispatch.model.times import DAY_SECONDS, age_seconds


@command()
@click.option(
    "--older-than", default="30d", show_default=True, metavar="AGE", help="Such as 90min, 12h, 30d or 4w."
)
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
def prune(older_than: str, dry_run: bool) -> None:
    """Delete runs that ended long ago, and files that nothing refers to.

    \b
    Example:
      dispatch prune --older-than 14d --dry-run
    """
    days = age_seconds(older_than, "--older-than") / DAY_SECONDS
    pruned = open_board().prune(days, dry_run=dry_run)
    done = (
        f"Would delete {len(pruned['runs'])} runs."
        if dry_run
        else f"Deleted {len(pruned['runs'])} runs and {pruned['blobs']} blobs."
    )
    emit(pruned, "\n".join([*pruned["runs"], done]))


@command()
def migrate() -> None:
    """Bring the store's tables up to this version of Dispatch.

    \b
    Example:
      dispatch migrate
    """
    from dispatch.store import schema
    from dispatch.store.store import database_for

    before, after = schema.migrate(database_for(load_settings()))
    emit(
        {"from": before, "to": after},
        f"The store is {'already' if before == after else 'now'} at version {after}.",
    )


@command()
def extensions() -> None:
    """List installed plug-ins, without importing them.

    \b
    Example:
      dispatch extensions
    """
    from dispatch import plugins
    from dispatch.cli import renderables

    found = plugins.extensions()
    rows = ([each.group, each.name, each.distribution, each.status, each.target] for each in found)
    emit(found, lambda: renderables.table(["GROUP", "NAME", "FROM", "STATUS", "TARGET"], rows))
