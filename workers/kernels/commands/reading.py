"""archive and report."""

import json
from pathlib import Path

import click

from dispatch.commands import command, emit, open_board, say
from workers.kernels.commands import shared
from workers.kernels.commands.shared import FILE


@command()
@click.argument("source", metavar="[RUN|FILE]", default="last")
@click.option("--archive", "file", type=FILE, hidden=True, help="The same as FILE, and as task-run calls it.")
@shared.stage_option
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
    from workers.kernels.results.findings import findings_of

    if file or shared.names_a_file(source):
        if not (file := file or Path(source)).exists():
            read_bytes(file)
        found, origin = read_file(file), file.name
    else:
        run = open_board().run(source)
        found, origin = findings_of(run, stage).archive, run.id
    if output:
        write_file(found, output, origin)
        say(f"Wrote {output}")
    if candidate:
        if len(matches := found.entries(candidate)) != 1:
            raise NotFound(f'{len(matches)} candidates have an id that starts with "{candidate}"')
        emit(document := matches[0].candidate.as_file(), json.dumps(document, indent=2))
        return
    rows = ranking(found.entries())
    best = [row for row in rows if row["on_frontier"]]
    shown = (best if frontier else rows)[:limit]
    words = conclusion(found.entries())
    text = "\n\n".join(filter(None, [shared.ranking_table(shown) or "No candidates.", words]))
    emit({"ranking": shown, "frontier": best[:limit], "conclusion": words}, text)


@command()
@click.argument("run", default="last")
@shared.stage_option
@click.option(
    "--output", type=FILE, default="kernels.html", help="FILE.html, or FILE.svg for the best one's plot."
)
def report(run: str, stage: str | None, output: Path) -> None:
    """Write a run's ranking, evidence and plots to one file.

    \b
    Example:
      dispatch kernels report last --output report.html
    """
    shared.save_report(open_board().run(run), output, stage)
    emit({"file": str(output)})
