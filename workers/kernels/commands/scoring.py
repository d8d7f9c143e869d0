"""verify, evaluate, tune and baselines."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dispatch.commands import command, emit, run_options, say
from workers.kernels.commands import shared
from workers.kernels.commands.shared import FILE, Flags, Row
from workers.kernels.output_files import CHECKSUM, check_output_files, write_output_file

if TYPE_CHECKING:
    from dispatch import Run

_candidates = click.argument("candidates", metavar="CANDIDATE...", nargs=-1, required=True, type=click.Path())
_no_stress = click.option("--no-stress", is_flag=True, help="Leave out the stress checks.")
_SEED = click.IntRange(min=0)


@command()
@_candidates
@click.option(
    "--dimension", type=click.IntRange(min=1), metavar="N", help="Of the random inputs. Default: 2."
)
@click.option("--seed", type=_SEED, metavar="N", help="Of the random inputs. Default: 0.")
@_no_stress
@shared.limit_options
@run_options
def verify(candidates: Sequence[str], no_stress: bool, **flags: Any) -> None:
    """Check that each candidate is a valid kernel. A rejection is a result, and exits with 0.

    \b
    Example:
      dispatch kernels verify candidates/*.json
    """
    config = {"action": "verify", "stress": not no_stress, **shared.given(flags, "dimension", "seed")}
    _show(_verdicts(candidates, config, flags)[1])


@command()
@_candidates
@shared.task_options
@click.option("--split", type=click.Choice(["train", "validation", "test"]), help="Of forecast or black-box.")
@click.option("--episodes", type=int, metavar="N", help="For each family of forecast or black-box.")
@click.option("--ahead", type=float, metavar="X", help="Plot this far past the data, in the input's units.")
@shared.report_option
@_no_stress
@shared.limit_options
@run_options
def evaluate(candidates: Sequence[str], report: Path | None, no_stress: bool, **flags: Any) -> None:
    """Verify and score each candidate. Higher scores are better.

    \b
    Example:
      dispatch kernels evaluate candidates/*.json --data data.csv --report report.html
    """
    check_output_files(report)
    run, rows = _verdicts(candidates, {"action": "evaluate", "stress": not no_stress}, flags)
    shared.save_report(run, report)
    _show(rows)


@command()
@click.argument("candidate", type=click.Path())
@shared.task_options
@click.option("--space", type=FILE, help="Ranges by dotted path. Default: around each fractional parameter.")
@click.option("--budget", type=click.IntRange(1, 64), metavar="N", help="Evenly spread trials. Default: 16.")
@click.option(
    "--adaptive", type=click.IntRange(0, 256), metavar="N", help="Adaptive trials after those. Default: 16."
)
@click.option("--seed", type=_SEED, metavar="N", help="Default: 0.")
@click.option("--output", type=FILE, help="Write the tuned candidate here.")
@shared.report_option
@shared.limit_options
@run_options
def tune(candidate: str, space: Path | None, output: Path | None, report: Path | None, **flags: Any) -> None:
    """Tune a candidate's parameters, and name the unused ones.

    \b
    Example:
      dispatch kernels tune candidate.json --data data.csv --output tuned.json
    """
    from dispatch.files import read_document
    from workers.kernels.records import read_candidate
    from workers.kernels.space import check_space
    from workers.kernels.verdicts import figure

    check_output_files(output, report)
    config = {"action": "tune", **shared.given(flags, "budget", "adaptive", "seed")}
    if space:
        config["space"] = read_document(space)
        check_space(config["space"], read_candidate(Path(candidate)).parameters, space)
    run, (row,) = _verdicts([candidate], config, flags)
    shared.save_report(run, report)
    if not (tuning := row.get("tuning")) or row["score"] is None:
        emit(row, _as_text([row]))
        say("Nothing was tuned.")
        raise click.exceptions.Exit(0 if row.get("synthesized") else 1)
    if output:
        write_output_file(output, json.dumps(row["candidate"] | {"x-checksum": CHECKSUM}, indent=2) + "\n")
        say(f"Wrote {output}")
    facts = {
        "Initial score": figure(tuning["initial_score"]),
        "Best Halton trial": figure(tuning["halton_score"]),
        "Best of all": f"{figure(row['score'])}, of {len(tuning['trials'])} trials",
        "Parameters": json.dumps(row["candidate"].get("parameters", {})),
        "Unused": ", ".join(tuning["unused_parameters"]),
        "Not tuned": ", ".join(tuning["not_tuned"]),
    }
    emit(row, "\n".join(f"{label:<19}{value}" for label, value in facts.items() if value))


@command()
@shared.task_options
@click.option("--baseline", "names", metavar="NAME", multiple=True, help="Default: standard.")
@shared.limit_options
@run_options
def baselines(names: Sequence[str], **flags: Any) -> None:
    """Score the known kernels that a candidate should beat.

    \b
    Example:
      dispatch kernels baselines --data data.csv
    """
    config = shared.config_from(flags) | {"action": "baselines", "baselines": list(names)}
    rows = shared.output_of(shared.start("kernel", config, {}, flags))["baselines"]
    _show(sorted(rows, key=lambda row: -row["score"]))


def _verdicts(
    files: Sequence[str], config: dict[str, Any], flags: Flags
) -> tuple["Run", list[dict[str, Any]]]:
    from dispatch import BadInput
    from workers.kernels.records import read_candidate

    items, problems = [], []
    for file in files:
        try:
            items.append(read_candidate(Path(file)).as_file())
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*problems)
    run = shared.start(
        "kernel", shared.config_from(flags) | config, {"for_each": items, "retry": {"max": 1}}, flags
    )
    verdicts = shared.output_of(run)
    if [verdict.get("name") for verdict in verdicts] != [item["name"] for item in items]:
        raise BadInput(f"the run {run.id} is about other candidates. Give this one a --key of its own.")
    return run, [{"file": file, **verdict} for file, verdict in zip(files, verdicts, strict=True)]


def _show(rows: Sequence[Row]) -> None:
    emit(rows, _as_text(rows))


def _as_text(rows: Sequence[Row]) -> str:
    from workers.kernels.verdicts import figure, status_of

    table = shared.table(
        rows,
        {
            "CANDIDATE": lambda row: row.get("file", row["name"]),
            "ID": lambda row: row["candidate_id"],
            "TIER": lambda row: "-" if row["tier"] is None else row["tier"],
            "VERDICT": status_of,
            "SCORE": lambda row: figure(row["score"]),
            "NOISE": lambda row: figure(row["jitter"]),
            "FITTED": lambda row: figure((row["fitted"] or {}).get("score")),
            "NOVELTY": lambda row: figure(row["novelty"], 3),
        },
    )
    notes = [f"{row['name']}: {note}" for row in rows for note in _notes(row)]
    isolations = [f"Isolation: {each}" for each in dict.fromkeys(row["isolation"] for row in rows) if each]
    return "\n\n".join(filter(None, [table, "\n".join(notes), *isolations]))


def _notes(row: Row) -> list[str]:
    notes = [row["detail"]] if row["detail"] else []
    stress = {check["name"]: check["passed"] for check in (row["evidence"] or {}).get("stress", ())}
    if row["tier"] and row["stress_failures"]:
        notes.append(f"under stress it fails at {', '.join(row['stress_failures'])}")
    elif row["failed_check"] == "execution" and stress.get("data range"):
        notes.append(
            "it does run within the data's own range, but the checks draw inputs from all real numbers"
        )
    if failures := (row["evaluation"] or {}).get("metadata", {}).get("failed_tasks"):
        notes.append(f"{failures} episodes failed, and count as a CRPS of 2")
    return notes
