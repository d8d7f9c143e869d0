"""The flags that say what becomes of a run's results, which several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dispatch.commands import Number, together

if TYPE_CHECKING:
    from workers.evaluation.commands.output import OutputOptions

# The keys of an eval config that other tools take as options.
CONFIG_KEYS = ("model", "agent", "judge", "data", "matrix")

FOLDER = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


detach_option = click.option("--detach", is_flag=True, help="Print the run's id, and do not wait.")


def collect_option(*other_names: str) -> Callable[[Any], Any]:
    meaning = "Start nothing: wait for this earlier run, and write its results."
    return click.option("--collect", *other_names, "collect", metavar="RUN", help=meaning)


def output_option(default: str) -> Callable[[Any], Any]:
    return click.option(
        "--output", type=FOLDER, metavar="DIR", help=f"Where the results go. Default: under {default}."
    )


report_option = click.option(
    "--report", type=_FILE, metavar="FILE.html", help="Write one page with the table and every answer."
)
markdown_option = click.option(
    "--markdown", type=_FILE, metavar="FILE", help="Write a short summary, as for a pull request."
)
fail_on_option = click.option(
    "--fail-on", type=click.Choice(["worse"]), help="Exit 1 if it is worse than --baseline."
)
gate_and_report_options = together(
    click.option(
        "--fail-under",
        type=Number(),
        metavar="SCORE",
        help="Exit 1 if the mean score is lower.",
    ),
    click.option(
        "--max-unscored",
        type=Number(0, 1),
        metavar="SHARE",
        help="Exit 1 if more trials are unscored or timed out. Default: 0 with another gate.",
    ),
    report_option,
    markdown_option,
    click.option("--junit", type=_FILE, metavar="FILE", help="Write JUnit XML."),
)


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
    timeout = flags.pop("timeout")
    refuse_timeout_with_detach(timeout, detach)
    return OutputOptions(folder, material, detach, reports, gate, timeout)


def refuse_timeout_with_detach(timeout: float | None, detach: bool) -> None:
    if detach and timeout is not None:
        raise click.UsageError("--detach does not wait, so --timeout would have no effect.")
