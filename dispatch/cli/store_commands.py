"""Commands that look after the store and the installation."""

import re
from pathlib import Path

import click

from dispatch.cli.kit import command, emit, load_settings, open_board
from dispatch.model.errors import BadInput
from dispatch.outputs import check_output_folder

_DAYS_PER_UNIT = {"s": 1 / 86400, "min": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7}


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
        inner, outer = sorted((Path(output).resolve(), Path(fixtures).resolve()), reverse=True)
        if inner.is_relative_to(outer):
            raise BadInput(
                "--output and --fixtures each replace a whole folder, so neither can be in the other"
            )
        # Or the first would be written before the second is refused.
        check_output_folder(Path(fixtures))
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
    "--older-than", default="30d", show_default=True, metavar="AGE", help="Such as 90min, 12h, 30d or 4w."
)
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
def prune(older_than: str, dry_run: bool) -> None:
    """Delete runs that ended long ago, and files that nothing refers to.

    \b
    Example:
      dispatch prune --older-than 14d --dry-run
    """
    pruned = open_board().prune(_days_in(older_than), dry_run=dry_run)
    done = (
        f"Would delete {len(pruned['runs'])} runs."
        if dry_run
        else f"Deleted {len(pruned['runs'])} runs and {pruned['blobs']} blobs."
    )
    emit(pruned, "\n".join([*pruned["runs"], done]))


def _days_in(age: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([A-Za-z]*)", age)
    if found and found[2] in ("m", "M"):
        minutes, days = f"{found[1]}min", f"{float(found[1]) * 30:g}d"
        raise BadInput(f'--older-than "{age}" may mean minutes or months. Write {minutes} or {days}.')
    if not found or (found[2] or "d") not in _DAYS_PER_UNIT:
        raise BadInput(f'--older-than "{age}" should be an age such as 90min, 12h, 30d or 4w')
    return float(found[1]) * _DAYS_PER_UNIT[found[2] or "d"]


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
