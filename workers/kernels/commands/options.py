"""The flags that several commands take, and the role's config that they stand for."""

from pathlib import Path
from typing import Any

import click

from dispatch.commands import Number, run_options, timeout_option, together

# A command's options, by name.
Flags = dict[str, Any]

FILE = click.Path(dir_okay=False, path_type=Path)
REPORT_HELP = "Write a report as FILE.html, or the best kernel's plot as FILE.svg."
COLUMN_FLAGS = ("x", "y", "ignore", "categorical")
_TASK_FLAGS = (*COLUMN_FLAGS, "drop_missing", "noise", "ahead", "test", "holdout", "split", "episodes")


column_options = together(
    click.option("--x", metavar="COLUMN", multiple=True, help="An input. Default: all but the target."),
    click.option("--y", metavar="COLUMN", help='The target. Default: "y".'),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="No input, such as an id."),
    click.option("--categorical", metavar="COLUMN", multiple=True, help="Treat its values as categories."),
    click.option("--drop-missing", is_flag=True, help="Leave out rows with gaps."),
    click.option(
        "--noise",
        type=Number(min=0, min_open=True),
        metavar="VARIANCE",
        multiple=True,
        help="Fix the noise at the best of these.",
    ),
)
task_options = together(
    click.option("--data", type=FILE, multiple=True, help="JSON, or CSV with named columns."),
    column_options,
    click.option("--task", metavar="NAME", help="dataset (the default), forecast, black-box or a plug-in."),
    click.option("--options", "options_file", type=FILE, help="The task's options, as JSON, YAML or TOML."),
)
held_out_options = together(
    click.option("--test", type=FILE, help="Also measure predictions on these rows."),
    click.option(
        "--holdout",
        type=Number(0, 1, min_open=True, max_open=True),
        metavar="SHARE",
        help="Test on this share: the latest rows if dated, else random ones.",
    ),
)
execution_options = together(
    click.option(
        "--timeout-seconds", type=float, metavar="S", help="Time for each Gram matrix. Default: 20."
    ),
    click.option("--cpu-seconds", type=int, metavar="S", help="CPU time for each Gram matrix. Default: 15."),
    click.option("--memory-mb", type=int, metavar="N", help="Memory for a candidate. Default: 1024."),
)
# Of every command here that starts a run.
kernel_run_options = together(
    execution_options,
    click.option("--no-cache", is_flag=True, help="Reuse no earlier result."),
    run_options,
    timeout_option,
)
stage_option = click.option("--stage", metavar="STAGE", help="Which stage, if several have kernels.")
report_option = click.option("--report", type=FILE, help=REPORT_HELP)
baseline_option = click.option(
    "--baseline",
    "baselines",
    metavar="NAME",
    multiple=True,
    help="Kernels to beat: standard, references or a plug-in.",
)
unsandboxed_option = click.option(
    "--allow-unsandboxed", is_flag=True, help="Run a model's code even without bubblewrap."
)


def config_from(flags: Flags) -> dict[str, Any]:
    """The role's config that `task_options` and `kernel_run_options` stand for."""
    config = given_flags(flags, "task")
    if flags["no_cache"]:
        config["cache"] = False
    if limits := execution_from(flags):
        config["execution"] = limits
    if options := given_flags(flags, *_TASK_FLAGS):
        config["options"] = options
    files = [str(path.absolute()) for path in flags.get("data", ())]
    if len(files) == 1:
        config["data"] = files[0]
    elif files:
        if config.get("task", "dataset") == "dataset":
            raise click.UsageError("the task dataset takes one --data file")
        config["data"] = files
    return config | given_flags(flags, "options_file")


def execution_from(flags: Flags) -> dict[str, Any]:
    return given_flags(flags, "timeout_seconds", "cpu_seconds", "memory_mb")


def names_a_file(source: str) -> bool:
    """Whether an argument that is either a run or a file is a file."""
    return Path(source).is_file() or "." in source or "/" in source


def given_flags(flags: Flags, *names: str) -> dict[str, Any]:
    """Those of the named flags that the user gave, as JSON values. A runtime map can set the others."""
    given: dict[str, Any] = {}
    for name in names:
        value = flags.get(name)
        if value is None or value is False or value == ():
            continue
        if isinstance(value, Path):
            value = str(value.absolute())
        elif isinstance(value, tuple):
            value = list(value)
        given[name] = value
    return given
