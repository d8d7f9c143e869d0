"""Commands that look after the store and the installation."""

import re

import click

from dispatch.cli.kit import command, emit, load_settings, open_board
from dispatch.model.errors import BadInput

_DAYS_PER_UNIT = {"s": 1 / 86400, "m": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7, "": 1}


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
    found = open_board().run(run)
    if output:
        found.export(output)
    replay_map = fixtures and found.export_fixtures(fixtures)
    lines = [
        output and f"Exported {found.id} to {output}.",
        replay_map and f"Replay it offline with: --map {replay_map}",
    ]
    emit(
        {"run_id": found.id, "output": output, "runtime_map": replay_map},
        "\n".join(map(str, filter(None, lines))),
    )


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
    "--older-than", default="30d", show_default=True, metavar="AGE", help="Such as 90m, 12h, 30d or 4w."
)
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
def prune(older_than: str, dry_run: bool) -> None:
    """Delete runs that ended long ago, and files that nothing refers to.

    \b
    Example:
      dispatch prune --older-than 14d --dry-run
    """
    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]?)", older_than)):
        raise BadInput(f'--older-than "{older_than}" should be an age such as 90m, 12h, 30d or 4w')
    pruned = open_board().prune(float(age[1]) * _DAYS_PER_UNIT[age[2]], dry_run=dry_run)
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
    from dispatch.cli import render

    found = plugins.extensions()
    rows = ([each.group, each.name, each.distribution, each.status, each.target] for each in found)
    emit(found, lambda: render.table(["GROUP", "NAME", "FROM", "STATUS", "TARGET"], rows))
