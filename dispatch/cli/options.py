"""The options that several commands take. Each is declared here alone, so it means the same everywhere."""

import math
from collections.abc import Callable
from typing import Any

import click

from dispatch.cli.definition import F
from dispatch.model.values import CommandLineText


class Number(click.FloatRange):
    """Refuses NaN, which is outside no range and would pass every limit."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail("should be a number", param, ctx)
        return number


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options."""

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _as_parameters(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for setting in given:
        name, has_value, value = setting.partition("=")
        if not has_value:
            raise click.BadParameter(f'"{setting}" should be NAME=VALUE')
        if name in parameters:
            raise click.BadParameter(f'"{name}" is given twice. Write a list as {name}=[a,b]')
        parameters[name] = CommandLineText(value)
    return parameters


# Starting a run

map_option = click.option(
    "--map",
    "maps",
    metavar="MAP",
    multiple=True,
    type=click.Path(),
    help="A runtime map: a file, dry-run or mock. Later ones override.",
)
mode_option = click.option(
    "--mode", type=click.Choice(["dry-run", "mock", "live"]), help="Override every role's mode."
)
budget_option = click.option(
    "--budget-usd",
    type=Number(min=0),
    metavar="USD",
    help="The run's whole budget. Cards that would pass it wait.",
)
key_option = click.option(
    "--key",
    metavar="KEY",
    help="Repeating a request with this key returns the same run.",
)
goal_option = click.option("--goal", metavar="TEXT", help="The instruction of stages that have none.")
parameters_option = click.option(
    "--param",
    "parameters",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_as_parameters,
    help="Set a workflow's parameter. Write a list as NAME=[a,b].",
)


def run_options(function: F) -> F:
    """The options of every command that starts a run. They arrive as `maps`, `mode`, `budget_usd` and `key`."""
    decorate: Callable[[F], F] = together(map_option, mode_option, budget_option, key_option)
    return decorate(function)


# Waiting for one

timeout_option = click.option(
    "--timeout",
    type=Number(min=0),
    metavar="S",
    help="Wait at most S seconds, then exit 3. The run goes on.",
)
wait_options = together(
    click.option("--wait", is_flag=True, help="Follow the run until it ends or needs a person."),
    timeout_option,
)

# Listing

filter_options = together(
    click.option("--workflow", metavar="NAME", help="Only runs of this workflow."),
    click.option(
        "--since",
        metavar="WHEN",
        help="From this date (2026-03-01, today, yesterday), time (09:30, 2026-03-01T09:30) or age (90min, 12h, 7d)."
        " Times are local, unless they end in Z or an offset.",
    ),
    click.option("--until", metavar="WHEN", help="Before this time or age, or through this date."),
)


def limit_option(default: int, meaning: str = "The most rows to show.") -> Callable[[F], F]:
    most = click.IntRange(1, 1_000_000)
    return click.option("--limit", type=most, default=default, show_default=True, metavar="N", help=meaning)
