"""The flags for reports and for the gate, which several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from workers.evaluation.commands.output import OutputOptions

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


def _finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    # Nothing is under NaN, so it would let everything pass.
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("should be a number")
    return value


report_option = click.option(
    "--report", type=_FILE, metavar="FILE.html", help="Write one page with the table and every answer."
)
markdown_option = click.option("--markdown", type=_FILE, metavar="FILE", help="Write a short summary.")
fail_on_option = click.option(
    "--fail-on", type=click.Choice(["worse"]), help="Exit 1 if it is worse than --baseline."
)
_SHARED = (
    click.option(
        "--fail-under",
        type=float,
        callback=_finite,
        metavar="SCORE",
        help="Exit 1 if the mean score is lower.",
    ),
    click.option(
        "--max-unscored",
        type=click.FloatRange(0, 1),
        callback=_finite,
        metavar="SHARE",
        help="Exit 1 if more of the runs are unscored or timed out. With another gate, the default is 0.",
    ),
    report_option,
    markdown_option,
    click.option("--junit", type=_FILE, metavar="FILE", help="Write JUnit XML."),
)


def gate_and_report_options(command: _Command) -> _Command:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def take_output_options(
    flags: dict[str, Any], folder: Path | None, material: Path | None, detach: bool
) -> "OutputOptions":
    """Takes the values of this module's flags out of `flags`."""
    from workers.evaluation.commands.output import OutputOptions
    from workers.evaluation.commands.report_files import ReportFiles
    from workers.evaluation.results.gate import Gate

    reports = ReportFiles(flags.pop("report"), flags.pop("markdown"), flags.pop("junit"))
    fail_on, fail_under, max_unscored = (
        flags.pop(name, None) for name in ("fail_on", "fail_under", "max_unscored")
    )
    gate = None
    if fail_on or fail_under is not None or max_unscored is not None:
        gate = Gate(fail_on == "worse", fail_under, max_unscored or 0.0)
    return OutputOptions(folder, material, detach, reports, gate)
