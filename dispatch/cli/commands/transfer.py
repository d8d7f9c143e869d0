"""Commands that take a run, or the whole store, out to files and back."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

import click

from dispatch.cli.commands.schedules import warn_of_stalled
from dispatch.cli.definition import command
from dispatch.cli.invocation import open_board, wants_json
from dispatch.cli.output import emit, say, stdout_for_data, warn
from dispatch.model.errors import BadInput
from dispatch.model.wording.plurals import counted
from dispatch.outputs import check_output_folder

if TYPE_CHECKING:
    from dispatch.store.copies.backup import BackupContents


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
@click.option("--move", is_flag=True, help="Give the run up, so that it goes on only where it is imported.")
@click.option("--partial", is_flag=True, help="Write the results so far of an unfinished run or for_each.")
@click.option("--stage", metavar="STAGE", help="The list to write: STAGE, or STAGE.output.KEY.")
@click.option("--csv", metavar="FILE", help="Write that list as CSV; - is stdout.")
@click.option("--jsonl", metavar="FILE", help="Write that list as JSON lines; - is stdout.")
@click.option("--with-items", is_flag=True, help="Put each for_each item beside its output.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def export(
    run: str,
    output: str | None,
    fixtures: str | None,
    move: bool,
    partial: bool,
    stage: str | None,
    csv: str | None,
    jsonl: str | None,
    with_items: bool,
    overwrite: bool,
) -> None:
    """Write a run to a folder, or a stage's list to a file.

    \b
    Example:
      dispatch export last --output results
      dispatch export last --stage classify --with-items --csv labels.csv
    """
    if stage or csv or jsonl or with_items or overwrite:
        if output or fixtures or move:
            raise BadInput("a stage's list is written by itself, without --output, --fixtures or --move")
        _export_list(run, stage, csv, jsonl, with_items=with_items, partial=partial, overwrite=overwrite)
        return
    if not output and not fixtures:
        raise BadInput(
            "say where to: --output DIR, --fixtures DIR, or --stage STAGE with --csv or --jsonl FILE"
        )
    if (move or partial) and not output:
        raise BadInput("--move and --partial need --output DIR")
    if output and fixtures:
        _check_both_folders(Path(output), Path(fixtures))
    found = open_board().run(run)
    lines = []
    replay_map = None
    if output:
        found.export(output, move=move, partial=partial)
        lines.append(f"Exported {found.id} to {output}.")
    if move:
        lines.append(
            f"This store keeps only a record of it. To go on with it: dispatch import {quote(str(output))}"
        )
    if fixtures:
        replay_map = found.export_fixtures(fixtures)
        lines.append(f"Replay it offline with: --map {replay_map}")
    emit({"run_id": found.id, "output": output, "runtime_map": replay_map}, "\n".join(lines))


def _export_list(run: str, stage: str | None, csv: str | None, jsonl: str | None, **options: bool) -> None:
    file = csv or jsonl
    if not stage or not file or (csv and jsonl):
        raise BadInput("for a stage's list, give --stage STAGE and either --csv FILE or --jsonl FILE")
    if file == "-" and wants_json():
        raise BadInput("--json prints a report, so the list needs a file")
    found = open_board().run(run)
    target = stdout_for_data() if file == "-" else file
    done = found.export_list(stage, target, "csv" if csv else "jsonl", **options)
    warn(done.warnings)
    if file != "-":
        rows = counted(done.rows, "row")
        emit({"run_id": found.id, "file": file, **done.model_dump()}, f"Wrote {rows} to {file}.")


def _check_both_folders(output: Path, fixtures: Path) -> None:
    first, second = output.resolve(), fixtures.resolve()
    if first.is_relative_to(second) or second.is_relative_to(first):
        raise BadInput("--output and --fixtures each replace a whole folder, so neither can be in the other")
    # Otherwise the export would be written before the folder for fixtures is refused.
    check_output_folder(fixtures)


@command("import")
@click.argument("folder", metavar="DIR", type=click.Path())
@click.option("--take-over", is_flag=True, help="Go on with a run that its old store has not given up.")
def import_(folder: str, take_over: bool) -> None:
    """Bring an exported run into this store.

    \b
    Example:
      dispatch import results
    """
    view = open_board().import_run(folder, take_over=take_over).poll()
    if view.finished_at is None and not take_over:
        say("The run goes on here. Its old store keeps only a record of it.")
    emit(view, view.run_id)


@command()
@click.argument("file", type=click.Path())
@click.option(
    "--move", is_flag=True, help="Close this store for good, so that its runs go on only in the new one."
)
def backup(file: str, move: bool) -> None:
    """Write the whole store to a file, while work goes on.

    \b
    Example:
      dispatch backup ~/backups/dispatch.backup
    """
    contents = open_board().backup(file, move=move)
    lines = [f"Backed up {_described(contents)} to {file}."]
    if move:
        lines.append(f"This store is closed. To go on: dispatch restore {quote(file)} --store-url URL")
    emit({"file": file, **contents}, "\n".join(lines))


@command()
@click.argument("file", type=click.Path())
def restore(file: str) -> None:
    """Fill an empty store, SQLite or PostgreSQL, from a backup.

    \b
    Example:
      dispatch restore ~/backups/dispatch.backup --store-url postgresql://db/dispatch
    """
    board = open_board()
    contents = board.restore(file)
    lines = [f"Restored {_described(contents)}."]
    if contents["unfinished"]:
        lines.append(
            "Those go on here once a node runs, so the old store must have no more nodes or answers."
        )
    if paused := contents["paused_schedules"]:
        lines.append(
            f"These schedules are paused here, as the old store may still be starting their runs: {', '.join(paused)}."
            f" If it is not: dispatch schedule resume {paused[0]}"
        )
    if contents["tokens"]:
        lines.append(
            f"These tokens work here, even if they were revoked after the backup: {', '.join(contents['tokens'])}."
        )
    emit({"file": file, **contents}, "\n".join(lines))
    warn_of_stalled(board.schedules.all())


def _described(contents: "BackupContents") -> str:
    return f"{counted(contents['runs'], 'run')} ({len(contents['unfinished']):,} unfinished)"
