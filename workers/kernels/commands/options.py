"""The flags that several commands take, and the role's config that they stand for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])
# A command's options, by name.
Flags = dict[str, Any]

FILE = click.Path(dir_okay=False, path_type=Path)
COLUMN_FLAGS = ("x", "y", "ignore", "categorical")
_TASK_FLAGS = (*COLUMN_FLAGS, "drop_missing", "noise", "ahead", "test", "holdout", "split", "episodes")


def _together(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            option(function)
        return function

    return decorate


def column_options(function: Function) -> Function:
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


def task_options(function: Function) -> Function:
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


def held_out_options(function: Function) -> Function:
    return _together(
        click.option("--test", type=FILE, help="Also measure predictions on this file's rows."),
        click.option(
            "--holdout",
            type=click.FloatRange(0, 1, min_open=True, max_open=True),
            metavar="SHARE",
            help="Or on this share of the data, such as 0.2, which is then not fitted to.",
        ),
    )(function)


def execution_options(function: Function) -> Function:
    return _together(
        click.option("--timeout-seconds", type=float, metavar="N", help="For each Gram matrix. Default: 20."),
        click.option("--cpu-seconds", type=int, metavar="N", help="For each Gram matrix. Default: 15."),
        click.option("--memory-mb", type=int, metavar="N", help="For a candidate's process. Default: 1024."),
    )(function)


def limit_options(function: Function) -> Function:
    no_cache = click.option("--no-cache", is_flag=True, help="Reuse no result of an earlier run.")
    return _together(execution_options, no_cache)(function)


def stage_option(function: Function) -> Function:
    meaning = "Which one, if several stages of the run have kernels."
    return click.option("--stage", metavar="STAGE", help=meaning)(function)


def report_option(function: Function) -> Function:
    meaning = "Write a report with plots: FILE.html, or FILE.svg for the best one's plot."
    return click.option("--report", type=FILE, help=meaning)(function)


def config_from(flags: Flags) -> dict[str, Any]:
    """The role's config that `task_options` and `limit_options` stand for."""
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
