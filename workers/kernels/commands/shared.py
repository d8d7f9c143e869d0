"""The options, the submitting and the tables that the commands have in common."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dispatch.commands import exit_code, follow, open_board, print_run, say, warn

if TYPE_CHECKING:
    from dispatch import Run, RunView
    from workers.kernels.results.archive import RankingRow
    from workers.kernels.results.verdicts import Accuracy

F = TypeVar("F", bound=Callable[..., Any])
# A command's options, by name. Each function here takes out those that it uses.
Flags = dict[str, Any]
Row = TypeVar("Row")

FILE = click.Path(dir_okay=False, path_type=Path)
STAGE = "kernels"
_TASK_OPTIONS = (
    *("x", "y", "ignore", "categorical", "drop_missing"),
    *("noise", "ahead", "test", "holdout", "split", "episodes"),
)


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            option(function)
        return function

    return decorate


def column_options(function: F) -> F:
    return _together(
        click.option(
            "--x", metavar="COLUMN", multiple=True, help="An input column. Default: all but the target."
        ),
        click.option("--y", metavar="COLUMN", help='The target column. Default: the one named "y".'),
        click.option(
            "--ignore", metavar="COLUMN", multiple=True, help="A column that is no input, such as an id."
        ),
        click.option(
            "--categorical", metavar="COLUMN", multiple=True, help="A column whose values are categories."
        ),
        click.option("--drop-missing", is_flag=True, help="Leave out rows that have gaps."),
        click.option(
            "--noise",
            type=click.FloatRange(min=0, min_open=True),
            metavar="VARIANCE",
            multiple=True,
            help="Fix the noise instead of fitting it.",
        ),
    )(function)


def task_options(function: F) -> F:
    return _together(
        click.option("--data", type=FILE, multiple=True, help="JSON, or CSV with named columns."),
        column_options,
        click.option(
            "--task", metavar="NAME", help="dataset (the default), forecast, black-box or a plug-in."
        ),
        click.option(
            "--options", "options_file", type=FILE, help="The task's options, as JSON, YAML or TOML."
        ),
    )(function)


def held_out_options(function: F) -> F:
    return _together(
        click.option("--test", type=FILE, help="Also measure predictions on this file's rows."),
        click.option(
            "--holdout",
            type=click.FloatRange(0, 1, min_open=True, max_open=True),
            metavar="SHARE",
            help="Or on this share of the data, such as 0.2, which is then not fitted to.",
        ),
    )(function)


def execution_options(function: F) -> F:
    return _together(
        click.option("--timeout-seconds", type=float, metavar="N", help="For each Gram matrix. Default: 20."),
        click.option("--cpu-seconds", type=int, metavar="N", help="For each Gram matrix. Default: 15."),
        click.option("--memory-mb", type=int, metavar="N", help="For a candidate's process. Default: 1024."),
    )(function)


def limit_options(function: F) -> F:
    no_cache = click.option("--no-cache", is_flag=True, help="Reuse no result of an earlier run.")
    return _together(execution_options, no_cache)(function)


def stage_option(function: F) -> F:
    meaning = "Which one, if several stages of the run have kernels."
    return click.option("--stage", metavar="STAGE", help=meaning)(function)


def report_option(function: F) -> F:
    meaning = "Write a report with plots: FILE.html, or FILE.svg for the best one's plot."
    return click.option("--report", type=FILE, help=meaning)(function)


def config_from(flags: Flags) -> dict[str, Any]:
    """The role's config that `task_options` and `limit_options` stand for."""
    config = given(flags, "task")
    if flags.pop("no_cache"):
        config["cache"] = False
    if limits := execution_from(flags):
        config["execution"] = limits
    if options := given(flags, *_TASK_OPTIONS):
        config["options"] = options
    if data := [str(path.absolute()) for path in flags.pop("data", ())]:
        if len(data) > 1 and config.get("task", "dataset") == "dataset":
            raise click.UsageError("the task dataset takes one --data file")
        config["data"] = data if len(data) > 1 else data[0]
    return config | given(flags, "options_file")


def execution_from(flags: Flags) -> dict[str, Any]:
    return given(flags, "timeout_seconds", "cpu_seconds", "memory_mb")


def names_a_file(source: str) -> bool:
    """As opposed to a run."""
    return Path(source).is_file() or bool(set(source) & set("./"))


def accuracy_sentence(held_out: "Accuracy") -> str:
    return (
        f"On {held_out['rows']:,} rows whose target is known, the RMSE is {held_out['rmse']:.4g}, "
        f"and {held_out['coverage']:.0%} lie within their 95% interval."
    )


def given(flags: Flags, *names: str) -> dict[str, Any]:
    def as_json(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value.absolute())
        return list(value) if isinstance(value, tuple) else value

    values = {name: flags.pop(name, None) for name in names}
    is_given = {name: value not in (None, ()) and value is not False for name, value in values.items()}
    return {name: as_json(value) for name, value in values.items() if is_given[name]}


def start(adapter: str, config: dict[str, Any], stage: dict[str, Any], flags: Flags) -> "Run":
    """Submit a workflow of one stage. Its role has the adapter's name, under which a map can add to it."""
    from workers.base.starting import RunRequest

    workflow = {
        "workflow_id": f"kernels-{click.get_current_context().info_name}",
        "stages": [{"id": STAGE, "role": adapter, **stage}],
    }
    board, request = open_board(), RunRequest(workflow, adapter, adapter, config)
    if "for_each" in stage and all(node.host == socket.gethostname() for node in board.nodes()):
        # Slots are sized for work that waits. This work computes, so more cards than cores only cost memory.
        request.defaults[adapter] = {"limits": {"concurrency": os.cpu_count()}}
    run = request.submit(
        board, maps=flags["maps"], mode=flags["mode"], key=flags["key"], budget_usd=flags["budget_usd"]
    )
    warn(run.warnings)
    say(f"run {run.id}")
    return run


def exit_unless_completed(view: "RunView") -> None:
    if view.status != "completed":
        print_run(view)
        raise click.exceptions.Exit(exit_code(view))


def output_of(run: "Run") -> Any:
    exit_unless_completed(follow(run))
    return run.output(STAGE)


def save_report(run: "Run", file: Path | None, stage: str | None = STAGE) -> None:
    if file:
        from workers.kernels.results.findings import findings_of
        from workers.kernels.results.report import write_report

        write_report(run, findings_of(run, stage), file)
        say(f"Wrote {file}")


def table(rows: Sequence[Row], columns: Mapping[str, Callable[[Row], object]]) -> str:
    """Columns with nothing in them are left out."""
    padded_columns = []
    for heading, read in columns.items():
        values = [read(row) for row in rows]
        cells = ["" if value is None else str(value) for value in values]
        if any(cells):
            width = max(map(len, [heading, *cells]))
            padded_columns.append([cell.ljust(width) for cell in [heading, *cells]])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded_columns, strict=True))


def ranking_table(rows: Sequence["RankingRow"]) -> str:
    from workers.kernels.results.verdicts import figure, status_of

    return table(
        rows,
        {
            "NAME": lambda row: row["name"],
            "ID": lambda row: row["candidate_id"],
            "ORIGIN": lambda row: row["origin"],
            "VERDICT": status_of,
            "SCORE": lambda row: figure(row["score"]),
            "FAILED EPISODES": lambda row: row.get("failed_episodes") or "",
            "SELECTION": lambda row: (
                "" if row["selection_score"] == row["score"] else figure(row["selection_score"])
            ),
            "SECONDS": lambda row: figure(row["runtime_seconds"], 2),
            "FRONTIER": lambda row: "yes" if row["on_frontier"] else "",
        },
    )
