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

F = TypeVar("F", bound=Callable[..., Any])
# A command's options, by name. Each function here takes out those that it uses.
Flags = dict[str, Any]
Row = Mapping[str, Any]

FILE = click.Path(dir_okay=False, path_type=Path)
STAGE = "kernels"


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            option(function)
        return function

    return decorate


def task_options(function: F) -> F:
    return _together(
        click.option("--data", type=FILE, multiple=True, help="JSON, or CSV with named columns."),
        click.option(
            "--x", metavar="COLUMN", multiple=True, help="An input column. Default: all but the target."
        ),
        click.option("--y", metavar="COLUMN", help='The target column. Default: "y", or else the last.'),
        click.option(
            "--task", metavar="NAME", default="dataset", help="dataset, forecast, black-box or a plug-in."
        ),
        click.option(
            "--options", "options_file", type=FILE, help="The task's options, as JSON, YAML or TOML."
        ),
        click.option(
            "--noise", type=float, multiple=True, help="A noise variance to use instead of the grid."
        ),
    )(function)


def limit_options(function: F) -> F:
    return _together(
        click.option("--timeout-seconds", type=float, metavar="N", help="For each Gram matrix. Default: 20."),
        click.option("--cpu-seconds", type=int, metavar="N", help="For each Gram matrix. Default: 15."),
        click.option("--memory-mb", type=int, metavar="N", help="For a candidate's process. Default: 1024."),
        click.option("--no-cache", is_flag=True, help="Reuse no result of an earlier run."),
    )(function)


def report_option(function: F) -> F:
    meaning = "Write a report with plots: FILE.html, or FILE.svg for the best one's plot."
    return click.option("--report", type=FILE, help=meaning)(function)


def config_from(flags: Flags) -> dict[str, Any]:
    """The role's config that `task_options` and `limit_options` stand for."""
    config: dict[str, Any] = {"cache": not flags.pop("no_cache"), "task": flags.pop("task", "dataset")}
    if limits := given(flags, "timeout_seconds", "cpu_seconds", "memory_mb"):
        config["execution"] = limits
    config["options"] = given(flags, "x", "y", "noise", "ahead", "split", "episodes")
    if data := [str(path.absolute()) for path in flags.pop("data", ())]:
        if len(data) > 1 and config["task"] == "dataset":
            raise click.UsageError("the task dataset takes one --data file")
        config["data"] = data if len(data) > 1 else data[0]
    return config | given(flags, "options_file")


def given(flags: Flags, *names: str) -> dict[str, Any]:
    def as_json(value: Any) -> Any:
        return (
            list(value)
            if isinstance(value, tuple)
            else str(value.absolute())
            if isinstance(value, Path)
            else value
        )

    values = {name: flags.pop(name, None) for name in names}
    return {name: as_json(value) for name, value in values.items() if value not in (None, ())}


def start(adapter: str, config: dict[str, Any], stage: dict[str, Any], flags: Flags) -> "Run":
    """Submit a workflow of one stage. Its role has the adapter's name, under which a map can override it."""
    from dispatch import BadInput, Problem

    workflow = {
        "workflow_id": f"kernels-{click.get_current_context().info_name}",
        "stages": [{"id": STAGE, "role": adapter, **stage}],
    }
    board, role = open_board(), {"adapter": adapter, "config": config}
    if "for_each" in stage and all(node.host == socket.gethostname() for node in board.nodes()):
        # Slots are sized for work that waits. This work computes, so more cards than cores only cost memory.
        role["limits"] = {"concurrency": os.cpu_count()}
    maps = [{"roles": {adapter: role}}, *flags["maps"]]
    try:
        run = board.submit(
            workflow, maps, mode=flags["mode"], key=flags["key"], budget_usd=flags["budget_usd"]
        )
    except BadInput as error:
        if flags["maps"]:
            raise
        # The user wrote no runtime map, so a place in it would tell them nothing.
        problems = [
            Problem(each.message, place=each.place.partition(".config.")[2]) for each in error.problems
        ]
        raise BadInput(*dict.fromkeys(problems)) from None
    warn([each.removeprefix(f"runtime map: roles.{adapter}: ") for each in run.warnings])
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
        from workers.kernels.report import write_report
        from workers.kernels.results import findings_of

        write_report(run, findings_of(run, stage), file)
        say(f"Wrote {file}")


def table(rows: Sequence[Row], columns: Mapping[str, Callable[[Row], object]]) -> str:
    """Columns with nothing in them are left out."""
    cells = [
        ["" if (value := read(row)) is None else str(value) for row in rows] for read in columns.values()
    ]
    kept = [[heading, *column] for heading, column in zip(columns, cells, strict=True) if any(column)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in kept]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def ranking_table(rows: Sequence[Row]) -> str:
    from workers.kernels.verdicts import figure, status_of

    return table(
        rows,
        {
            "NAME": lambda row: row["name"],
            "ID": lambda row: row["candidate_id"],
            "ORIGIN": lambda row: row["origin"],
            "VERDICT": status_of,
            "SCORE": lambda row: figure(row["score"]),
            "SELECTION": lambda row: (
                "" if row["selection_score"] == row["score"] else figure(row["selection_score"])
            ),
            "SECONDS": lambda row: figure(row["runtime_seconds"], 2),
            "FRONTIER": lambda row: "yes" if row["on_frontier"] else "",
        },
    )
