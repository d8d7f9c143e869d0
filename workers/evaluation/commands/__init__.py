"""`dispatch eval`, `rejudge` and `compare`. What does their work is slow to import, so it is imported on use."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from dispatch.commands import command, emit, open_board, run_options, say, warn

if TYPE_CHECKING:
    from workers.base.starting import RunOptions

_NO_VERDICT = 1
_FOLDER = click.Path(file_okay=False, path_type=Path)
_output_option = click.option(
    "--output",
    type=_FOLDER,
    metavar="DIR",
    help="For results.jsonl, summary.json and logs. Default: under runs/.",
)
detach_option = click.option("--detach", is_flag=True, help="Print the run's id and leave it running.")


@command("eval")
@click.argument("config", type=click.Path(path_type=Path), required=False)
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--adapter", metavar="PATH|none", help="Relative to the shell or to CONFIG. Default: none.")
@click.option(
    "--baseline",
    metavar="none|PATH|RUN",
    help="Compare with this adapter, or with an earlier run or its results.",
)
@click.option("--split", metavar="S", help="train, val, test or all. Default: test.")
@click.option(
    "--repeats", type=click.IntRange(min=1), metavar="N", help="Default: the config's eval.repeats."
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the split's first N tasks.")
@click.option("--sample", type=click.IntRange(min=1), metavar="N", help="Only N random tasks of the split.")
@click.option("--seed", type=int, metavar="N", help="Of the sample. Default: 0.")
@_output_option
@click.option(
    "--material", type=_FOLDER, metavar="DIR", help="Also write learning material in hermit's layout."
)
@detach_option
@click.option(
    "--collect", metavar="RUN", help="Start nothing: wait for this evaluation and write its results."
)
@click.option("--check", is_flag=True, help="Try the config on its tasks and callables, and run nothing.")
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
    output: Path | None,
    material: Path | None,
    detach: bool,
    collect: str | None,
    check: bool,
    **options: "Unpack[RunOptions]",
) -> None:
    """Evaluate an agent: act on and judge each task, with error bars.

    It exits 1 if it stopped early, if every run failed, or if over a tenth have no score.

    \b
    Examples:
      dispatch eval run.yaml --adapter adapter --baseline none --repeats 3
      dispatch eval run.yaml --sample 50 agent.params.temperature=0
    """
    for_new_run = [config, adapter, baseline, split, repeats, limit, sample, seed, *options.values()]
    if collect and (detach or check or any(value not in (None, ()) for value in for_new_run)):
        raise click.UsageError("--collect goes only with --output and --material.")
    if not (collect or config):
        raise click.UsageError("Missing argument 'CONFIG'.")
    from workers.evaluation.commands import eval_command
    from workers.evaluation.commands.output import OutputOptions

    output_options = OutputOptions(output, material, detach)
    if config is None:
        eval_command.collect(str(collect), output_options)
        return
    flags = eval_command.EvalFlags(adapter, baseline, split, repeats, limit, sample, seed)
    action = eval_command.check if check else eval_command.evaluate
    action(config.absolute(), list(overrides), flags, options, output_options)


@command()
@click.argument("run")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--config", type=click.Path(path_type=Path), help="Take the judge from here. Default: the run's config."
)
@_output_option
@detach_option
@run_options
def rejudge(
    run: str,
    overrides: tuple[str, ...],
    config: Path | None,
    output: Path | None,
    detach: bool,
    **options: "Unpack[RunOptions]",
) -> None:
    """Score an evaluation's stored answers with today's judge.

    This makes a new run. The agent is not run again.

    \b
    Example:
      dispatch rejudge last judge.path=stricter.py
    """
    from workers.evaluation.commands import eval_command
    from workers.evaluation.commands.output import OutputOptions

    eval_command.rejudge(run, config, list(overrides), options, OutputOptions(output, None, detach))


@command()
@click.argument("run_a")
@click.argument("run_b")
def compare(run_a: str, run_b: str) -> None:
    """Say whether evaluation B is better than A, paired by task.

    Write RUN:STAGE for a run with several evaluations, as in last:baseline. A folder of results stands for
    its run. It exits 1 if scores are lacking, and 2 if the tasks or the judges differ.

    \b
    Example:
      dispatch compare run_3f2a last
    """
    from workers.evaluation.results import comparison, printing
    from workers.evaluation.results.scoring import NoVerdict
    from workers.evaluation.results.stored import Evaluation

    board = open_board()
    try:
        compared = comparison.compare(Evaluation.find(board, run_a), Evaluation.find(board, run_b))
    except NoVerdict as reason:
        say(f"error: there is no verdict: {reason}")
        emit({"verdict": None, "no_verdict": str(reason)})
        raise click.exceptions.Exit(_NO_VERDICT) from None
    warn(compared["warnings"])
    emit(compared, printing.comparison_text(compared))
