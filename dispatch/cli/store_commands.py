"""Commands that look after the store and the installation."""

from pathlib import Path

import click

from dispatch.cli.options import command, load_settings, open_board
from dispatch.cli.output import emit
from dispatch.model.errors import BadInput
from dispatch.model.times import DAY_SECONDS, age_seconds
from dispatch.outputs import check_output_folder


@command()
@click.argument("run")
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Write cards, events and artifacts here.",
)
@click.option(
    "--fixtures",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Write fixtures, and a mock map that replays them.",
)
def export(run: str, output: str | None, fixtures: str | None) -> None:
    """Write a run to a folder, or record it for offline replay.

    \b
    Example:
      dispatch export last --output results
    """
    if not output and not fixtures:
        raise BadInput("say where to: --output DIR, --fixtures DIR, or both")
    if output and fixtures:
        _check_both_folders(Path(output), Path(fixtures))
    found = open_board().run(run)
    lines = []
    replay_map = None
    if output:
        found.export(output)
        lines.append(f"Exported {found.id} to {output}.")
    if fixtures:
        replay_map = found.export_fixtures(fixtures)
        lines.append(f"Replay it offline with: --map {replay_map}")
    emit({"run_id": found.id, "output": output, "runtime_map": replay_map}, "\n".join(lines))


def _check_both_folders(output: Path, fixtures: Path) -> None:
    first, second = output.resolve(), fixtures.resolve()
    if first.is_relative_to(second) or second.is_relative_to(first):
        raise BadInput("--output and --fixtures each replace a whole folder, so neither can be in the other")
    # Otherwise the export would be written before the folder for fixtures is refused.
    check_output_folder(fixtures)


@command("import")
@click.argument("folder", metavar="DIR", type=click.Path())
def import_(folder: str) -> None:
    """Bring an exported run into this store.

    \b
    Example:
      dispatch import results
    """
    run = open_board().import_run(folder)
    emit(run.poll(), run.id)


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
