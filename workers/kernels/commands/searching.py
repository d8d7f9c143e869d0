"""task-run."""

from pathlib import Path
from typing import Any

import click

from dispatch.commands import command, emit, follow, run_options, say
from workers.kernels.commands import shared
from workers.kernels.commands.shared import FILE, STAGE
from workers.kernels.output_files import check_output_files, check_writable

_SHOWN_ROWS = 15


@command("task-run")
@shared.task_options
@click.option(
    "--config", "config_file", type=FILE, required=True, help="TOML: the models, budgets and limits."
)
@click.option(
    "--baseline", "baselines", metavar="NAME", multiple=True, help="standard, references or a plug-in."
)
@click.option("--context", "context_file", type=FILE, help="Text for the model, after the task's own.")
@click.option("--archive", type=FILE, help="Also write the archive to this SQLite file.")
@click.option("--evolve", is_flag=True, help="Hold many conversations that build on each other's best.")
@click.option(
    "--conversations", type=click.IntRange(min=1), metavar="N", help="Implies --evolve. Default: 12."
)
@click.option("--parallel", type=click.IntRange(min=1), metavar="N", help="Implies --evolve. Default: 4.")
@click.option("--allow-unsandboxed", is_flag=True, help="Run a live model's code even without bubblewrap.")
@shared.report_option
@shared.limit_options
@run_options
def task_run(
    archive: Path | None,
    evolve: bool,
    report: Path | None,
    **flags: Any,
) -> None:
    """Let a model search for kernels.

    \b
    Example:
      dispatch kernels task-run --task black-box --config model.toml --baseline references --evolve
    """
    from workers.kernels.results.archive_file import prepare_file, write_file
    from workers.kernels.results.conclusion import conclusion
    from workers.kernels.results.findings import search_archive
    from workers.kernels.results.verdicts import figure

    config = shared.config_from(flags) | shared.given(
        flags, "config_file", "context_file", "baselines", "allow_unsandboxed"
    )
    if (evolution := shared.given(flags, "conversations", "parallel")) or evolve:
        config["evolution"] = evolution
    check_output_files(report)
    if archive:
        check_writable(archive)
    if archive and archive.exists():
        prepare_file(archive)
    run = shared.start("kernel-search", config, {}, flags)
    try:
        view = follow(run)
    finally:
        # What has been found is worth keeping, however the wait ends.
        if archive:
            write_file(search_archive(run, STAGE), archive, run.id)
            say(f"Wrote {archive}")
    shared.exit_unless_completed(view)
    shared.save_report(run, report)
    output = run.output(STAGE)
    held_out = [
        f"Held out: {each['name']} scores {figure(each['score']) or 'nothing'}"
        for each in output["held_out"].values()
    ]
    parts = [
        shared.ranking_table(output["ranking"][:_SHOWN_ROWS]),
        "\n".join([view.cards[0].summary or "", *held_out]),
        conclusion(search_archive(run, STAGE).entries()),
    ]
    emit({"run_id": run.id, "cost_usd": view.cost_usd, **output}, "\n\n".join(filter(None, parts)))
