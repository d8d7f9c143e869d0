"""The commands that read what a run has found: `archive` and `report`."""

import json
from pathlib import Path

import click

from dispatch.commands import command, emit, open_board, say
from workers.kernels.commands.options import FILE, REPORT_HELP, names_a_file, stage_option
from workers.kernels.commands.runs import save_report
from workers.kernels.commands.text import paragraphs, ranking_table


@command()
@click.argument("source", metavar="[RUN|FILE]", default="last")
@click.option("--archive", "file", type=FILE, hidden=True, help="The same as FILE, and as task-run calls it.")
@stage_option
@click.option("--frontier", is_flag=True, help="Only those that no other beats on both score and runtime.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the best N.")
@click.option("--candidate", metavar="ID", help="Print this candidate's file instead. A prefix will do.")
@click.option("--output", type=FILE, help="Also write the archive to this SQLite file.")
def archive(
    source: str,
    file: Path | None,
    stage: str | None,
    frontier: bool,
    limit: int | None,
    candidate: str | None,
    output: Path | None,
) -> None:
    """Rank the candidates of a run, or of an archive's SQLite file.

    \b
    Example:
      dispatch kernels archive last --frontier
    """
    from dispatch import NotFound
    from dispatch.files import read_bytes
    from workers.kernels.results.archive import ranking
    from workers.kernels.results.archive_file import read_file, write_file
    from workers.kernels.results.conclusion import conclusion
    from workers.kernels.results.stage import stage_results

    if file or names_a_file(source):
        file = file or Path(source)
        if not file.exists():
            # This raises the usual error for a missing file, which is clearer than SQLite's.
            read_bytes(file)
        found = read_file(file)
        origin = file.name
    else:
        run = open_board().run(source)
        found = stage_results(run, stage).archive
        origin = run.id
    if output:
        write_file(found, output, origin)
        say(f"Wrote {output}")
    if candidate:
        matches = found.entries(candidate)
        if len(matches) != 1:
            raise NotFound(f'{len(matches)} candidates have an id that starts with "{candidate}"')
        document = matches[0].candidate.as_file()
        emit(document, json.dumps(document, indent=2))
        return
    entries = found.entries()
    rows = ranking(entries)
    frontier_rows = [row for row in rows if row["on_frontier"]]
    shown = frontier_rows[:limit] if frontier else rows[:limit]
    summary = conclusion(entries)
    text = paragraphs(ranking_table(shown) or "No candidates.", summary)
    emit({"ranking": shown, "frontier": frontier_rows[:limit], "conclusion": summary}, text)


@command()
@click.argument("run", default="last")
@stage_option
@click.option("--output", type=FILE, default="kernels.html", show_default=True, help=REPORT_HELP)
def report(run: str, stage: str | None, output: Path) -> None:
    """Write a run's ranking, evidence and plots to one file.

    \b
    Example:
      dispatch kernels report last --output report.html
    """
    save_report(open_board().run(run), output, stage)
    emit({"file": str(output)})
