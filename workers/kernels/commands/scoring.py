"""The commands that score given kernels: `verify`, `evaluate`, `tune` and `baselines`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dispatch.commands import RUN_FAILED, command, emit, say
from workers.kernels.commands.options import (
    FILE,
    Flags,
    baseline_option,
    config_from,
    given_flags,
    held_out_options,
    kernel_run_options,
    report_option,
    task_options,
)
from workers.kernels.commands.runs import await_output, save_report, start_run
from workers.kernels.commands.text import tuning_text, verdicts_text
from workers.kernels.output_files import CHECKSUM, check_output_files, write_output_file

if TYPE_CHECKING:
    from dispatch import Run
    from workers.kernels.results.verdicts import Verdict

_candidates = click.argument("candidates", metavar="CANDIDATE...", nargs=-1, required=True, type=click.Path())
_no_stress = click.option("--no-stress", is_flag=True, help="Skip the stress checks.")
_seed_option = click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", help="For random draws. Default: 0."
)


@command()
@_candidates
@click.option(
    "--dimension", type=click.IntRange(min=1), metavar="N", help="Of the random inputs. Default: 2."
)
@_seed_option
@_no_stress
@kernel_run_options
def verify(candidates: Sequence[str], no_stress: bool, **flags: Any) -> None:
    """Check that each candidate is a valid kernel.

    A rejection is a result, and exits 0.

    \b
    Example:
      dispatch kernels verify candidates/*.json
    """
    config = {"action": "verify", **_stress_config(no_stress), **given_flags(flags, "dimension", "seed")}
    _, rows = _run_candidates(candidates, config, flags)
    _show(rows)


@command()
@_candidates
@task_options
@held_out_options
@click.option(
    "--split",
    type=click.Choice(["train", "validation", "test"]),
    help="Of forecast or black-box. Default: train.",
)
@click.option(
    "--episodes", type=int, metavar="N", help="For each family. Default: 3 for forecast, 2 for black-box."
)
@click.option("--ahead", type=float, metavar="X", help="Plot this far past the data, in the input's units.")
@report_option
@_no_stress
@kernel_run_options
def evaluate(candidates: Sequence[str], report: Path | None, no_stress: bool, **flags: Any) -> None:
    """Verify and score each candidate.

    Higher is better.

    \b
    Example:
      dispatch kernels evaluate candidates/*.json --data data.csv --report report.html
    """
    check_output_files(report)
    run, rows = _run_candidates(candidates, {"action": "evaluate", **_stress_config(no_stress)}, flags)
    save_report(run, report)
    _show(rows)


@command()
@click.argument("candidate", type=click.Path())
@task_options
@held_out_options
@click.option(
    "--space", type=FILE, help="Up to 12 ranges by dotted path. Default: around each fractional parameter."
)
@click.option(
    "--budget", type=click.IntRange(1, 64), metavar="N", help="Evenly spread trials, up to 64. Default: 16."
)
@click.option(
    "--adaptive",
    type=click.IntRange(0, 256),
    metavar="N",
    help="Adaptive trials after those, up to 256. Default: 16.",
)
@_seed_option
@click.option("--output", type=FILE, help="Write the tuned candidate here.")
@report_option
@kernel_run_options
def tune(candidate: str, space: Path | None, output: Path | None, report: Path | None, **flags: Any) -> None:
    """Tune a candidate's parameters, and name the unused ones.

    \b
    Example:
      dispatch kernels tune candidate.json --data data.csv --output tuned.json
    """
    from dispatch.files import read_document
    from workers.kernels.candidates.files import read_candidate
    from workers.kernels.tuning.space import check_space

    if output and output.suffix.lower() == ".py":
        raise click.UsageError("a tuned candidate is written as JSON, so name the output .json")
    check_output_files(output, report)
    config = {"action": "tune", **given_flags(flags, "budget", "adaptive", "seed")}
    if space:
        config["space"] = read_document(space)
        check_space(config["space"], read_candidate(Path(candidate)).parameters, space)
    run, (row,) = _run_candidates([candidate], config, flags)
    save_report(run, report)
    tuning = row.get("tuning")
    if not tuning or row["score"] is None:
        emit(row, verdicts_text([row]))
        say("Nothing was tuned.")
        raise click.exceptions.Exit(0 if row.get("synthesized") else RUN_FAILED)
    if output:
        write_output_file(output, json.dumps(row["candidate"] | {"x-checksum": CHECKSUM}, indent=2) + "\n")
        say(f"Wrote {output}")
    emit(row, tuning_text(row, tuning))


@command()
@task_options
@held_out_options
@baseline_option
@kernel_run_options
def baselines(**flags: Any) -> None:
    """Score the known kernels that a candidate should beat.

    The default is standard.

    \b
    Example:
      dispatch kernels baselines --data data.csv
    """
    from workers.kernels.results.archive import rank_key

    config = config_from(flags) | given_flags(flags, "baselines") | {"action": "baselines"}
    run = start_run("kernel", config, {}, flags)
    rows = await_output(run, flags)["baselines"]
    _show(sorted(rows, key=rank_key))


def _run_candidates(
    files: Sequence[str], config: dict[str, Any], flags: Flags
) -> tuple["Run", list["Verdict"]]:
    from dispatch import BadInput, Problem
    from workers.kernels.candidates.files import read_candidate

    items = []
    problems: list[Problem] = []
    for file in files:
        try:
            items.append(read_candidate(Path(file)).as_file())
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*problems)
    stage = {"for_each": items, "retry": {"max": 1}}
    run = start_run("kernel", config_from(flags) | config, stage, flags)
    verdicts = await_output(run, flags)
    if [verdict.get("name") for verdict in verdicts] != [item["name"] for item in items]:
        raise BadInput(f"the run {run.id} is about other candidates. Give this one a --key of its own.")
    for file, verdict in zip(files, verdicts, strict=True):
        verdict["file"] = file
    return run, verdicts


def _stress_config(no_stress: bool) -> dict[str, bool]:
    return {"stress": False} if no_stress else {}


def _show(rows: Sequence["Verdict"]) -> None:
    emit(rows, verdicts_text(rows))
