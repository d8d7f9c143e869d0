"""`dispatch eval`, `rejudge` and `compare`. What does their work is slow to import, so it is imported on use."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from dispatch.commands import command, open_board, run_options, timeout_option
from workers.evaluation.commands.output_flags import (
    CONFIG_KEYS,
    FOLDER,
    collect_option,
    detach_option,
    fail_on_option,
    gate_and_report_options,
    markdown_option,
    output_option,
    report_option,
    take_output_options,
)

if TYPE_CHECKING:
    from workers.base.run_request import RunOptions

_SECTION = "Evaluate agents and models"
_output_option = output_option("runs/")
_labels_option = click.option(
    "--labels",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Check the judge against these rows of id and label. For a run that has answers.",
)


@command("eval", section=_SECTION, config_keys=CONFIG_KEYS)
@click.argument("config", type=click.Path(path_type=Path), required=False)
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--adapter",
    metavar="PATH|none",
    help="A folder, a prompt file, or hermit train's root, final, tag or commit. Default: none.",
)
@click.option(
    "--baseline",
    metavar="none|PATH|RUN",
    help="Compare with this adapter, earlier run or results folder.",
)
@click.option("--split", metavar="SPLIT", help="train, val, test or all. Default: test.")
@click.option(
    "--repeats", type=click.IntRange(min=1), metavar="N", help="Trials of each task. Default: the config's."
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N tasks.")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Only N random tasks. A larger sample holds every smaller one.",
)
@click.option("--seed", type=int, metavar="N", help="Picks the sample. Default: 0.")
@click.option("--race", is_flag=True, default=None, help="Drop the arms of a matrix that cannot win.")
@click.option("--fresh", is_flag=True, default=None, help="Reuse no trial of an earlier evaluation.")
@_output_option
@click.option(
    "--material", type=FOLDER, metavar="DIR", help="Also write learning material in hermit's layout."
)
@detach_option
@timeout_option
@collect_option()
@_labels_option
@click.option("--check", is_flag=True, help="Check the config, tasks and code, and run nothing.")
@fail_on_option
@gate_and_report_options
@run_options
def evaluate(
    config: Path | None,
    overrides: tuple[str, ...],
    adapter: str | None,
    baseline: str | None,
    split: str | None,
    repeats: int | None,
    limit: int | None,
    sample: int | None,
    seed: int | None,
    race: bool | None,
    fresh: bool | None,
    output: Path | None,
    material: Path | None,
    detach: bool,
    collect: str | None,
    labels: Path | None,
    check: bool,
    **options: Any,
) -> None:
    """Score an agent on tasks, with error bars.

    KEY=VALUE overrides CONFIG. Exits 1 if it stopped early, every trial failed, over a tenth have no score, or
    a gate fails.

    \b
    Example:
      dispatch eval run.yaml --adapter adapter --baseline none --repeats 3
      dispatch eval run.yaml --sample 50 agent.params.temperature=0
      dispatch eval run.yaml --race 'matrix.model=[lab/small, lab/large]'
      dispatch eval run.yaml --baseline baseline --fail-on worse --report report.html
    """
    output_options = take_output_options(options, output, material, detach)
    for_new_run = [config, adapter, split, repeats, limit, sample, seed, race, fresh, *options.values()]
    if collect and (detach or check or any(value not in (None, ()) for value in for_new_run)):
        raise click.UsageError(
            "--collect goes only with --output, --material, --baseline, --labels, --timeout, a gate and reports."
        )
    if labels and not collect:
        raise click.UsageError(
            "--labels is about answers that exist, so it goes with --collect or `dispatch rejudge`."
        )
    if not (collect or config):
        raise click.UsageError("Missing argument 'CONFIG'.")
    from workers.evaluation.commands import eval_command

    if config is None:
        eval_command.collect(str(collect), baseline, labels, output_options)
        return
    flags = eval_command.EvalFlags(adapter, baseline, split, repeats, limit, sample, seed, race, fresh)
    action = eval_command.check if check else eval_command.evaluate
    action(config.absolute(), list(overrides), flags, cast("RunOptions", options), output_options)


@command(section=_SECTION, config_keys=("judge",))
@click.argument("run")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the judge from here. Default: the run's config.",
)
@_labels_option
@_output_option
@detach_option
@timeout_option
@gate_and_report_options
@run_options
def rejudge(
    run: str,
    overrides: tuple[str, ...],
    config: Path | None,
    labels: Path | None,
    output: Path | None,
    detach: bool,
    **options: Any,
) -> None:
    """Score stored answers with today's judge, in a new run.

    \b
    Example:
      dispatch rejudge last judge.path=stricter.py
      dispatch rejudge last --labels labels.csv
    """
    if labels and detach:
        raise click.UsageError(
            "--detach returns before there are scores. Give --labels to `dispatch eval --collect RUN`."
        )
    from workers.evaluation.commands import eval_command

    output_options = take_output_options(options, output, None, detach)
    eval_command.rejudge(run, config, list(overrides), labels, cast("RunOptions", options), output_options)


@command(section=_SECTION)
@click.argument("evaluations", nargs=-1, required=True, metavar="RUN|FOLDER...")
@report_option
@markdown_option
def compare(evaluations: tuple[str, ...], report: Path | None, markdown: Path | None) -> None:
    """Say whether evaluation B beats A, or rank several.

    RUN:STAGE picks one of a run's, as in last:eval/arm-2. Exits 1 if scores are lacking, and 2 if tasks or
    judges differ.

    \b
    Example:
      dispatch compare run_3f2a last
      dispatch compare results/small results/large results/tuned --report report.html
    """
    from workers.evaluation.commands import compare_command
    from workers.evaluation.commands.report_files import ReportFiles

    compare_command.compare(open_board(), evaluations, ReportFiles(report, markdown))
