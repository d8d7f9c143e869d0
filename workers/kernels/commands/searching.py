"""The command `task-run`, which starts a search."""

from pathlib import Path
from typing import Any

import click

from dispatch.commands import command, emit, follow, say
from workers.kernels.commands.options import (
    FILE,
    baseline_option,
    config_from,
    given_flags,
    kernel_run_options,
    report_option,
    task_options,
    unsandboxed_option,
)
from workers.kernels.commands.runs import STAGE, exit_unless_completed, save_report, start_run
from workers.kernels.commands.text import paragraphs, ranking_table
from workers.kernels.output_files import check_output_files, check_writable

_SHOWN_ROWS = 15


@command("task-run")
@task_options
@click.option(
    "--config", "config_file", type=FILE, required=True, help="TOML: the models, budgets and limits."
)
@baseline_option
@click.option("--context", "context_file", type=FILE, help="Text for the model, after the task's own.")
@click.option("--archive", type=FILE, help="Also add the candidates to this SQLite file.")
@click.option("--evolve", is_flag=True, help="Hold many conversations that build on each other's best.")
@click.option(
    "--conversations",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many; implies --evolve. Default: 12.",
)
@click.option(
    "--parallel",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many at once; implies --evolve. Default: 4.",
)
@unsandboxed_option
@report_option
@kernel_run_options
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
    from workers.kernels.results.search_output import SearchOutput
    from workers.kernels.results.stage import search_archive
    from workers.kernels.results.verdicts import figure

    config = config_from(flags)
    config |= given_flags(flags, "config_file", "context_file", "baselines", "allow_unsandboxed")
    evolution = given_flags(flags, "conversations", "parallel")
    if evolve or evolution:
        config["evolution"] = evolution
    check_output_files(report)
    if archive:
        check_writable(archive)
        if archive.exists():
            prepare_file(archive)
    run = start_run("kernel-search", config, {}, flags)
    try:
        view = follow(run, flags["timeout"])
    finally:
        # What has been found is worth keeping, however the wait ends.
        if archive:
            write_file(search_archive(run, STAGE), archive, run.id)
            say(f"Wrote {archive}")
    exit_unless_completed(view)
    save_report(run, report)
    output: SearchOutput = run.output(STAGE)
    held_out = [
        f"Held out: {each['name']} scores {figure(each['score']) or 'nothing'}"
        for each in output["held_out"].values()
    ]
    text = paragraphs(
        ranking_table(output["ranking"][:_SHOWN_ROWS]),
        "\n".join([view.cards[0].summary or "", *held_out]),
        conclusion(search_archive(run, STAGE).entries()),
    )
    emit({"run_id": run.id, "cost_usd": view.cost_usd, **output}, text)
