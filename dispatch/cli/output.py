"""How a command answers: on stdout, on stderr, and with its exit code."""

import io
import json
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

import click

from dispatch.cli.invocation import wants_json
from dispatch.model.wording.money import format_budget, format_usd

if TYPE_CHECKING:
    from dispatch.model.views.runs import RunSummary

DONE = 0
RUN_FAILED = 1
BAD_INPUT = 2
NEEDS_PERSON_OR_TIME = 3
STORE_UNREACHABLE = 4
INTERRUPTED = 130

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def emit(value: Any, text: str | Callable[[], Any] = "") -> None:
    """A command's result: `value` with --json, else the text, or the Rich renderable that a function makes."""
    if wants_json():
        click.echo(json.dumps(value, indent=2, default=_as_json))
    elif callable(text):
        from rich.console import Console

        console = Console(highlight=False, markup=False, emoji=False)
        if not console.is_terminal:
            console.width = 160
        with console.capture() as drawn:
            console.print(text(), crop=False)
        click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))
    elif text:
        click.echo(printable(text))


def stdout_for_data() -> TextIO:
    """UTF-8 and unchanged for a pipe or a file, and without control characters for a terminal."""
    if sys.stdout.isatty():
        return _Terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return sys.stdout


class _Terminal(io.StringIO):
    def write(self, text: str) -> int:
        click.echo(printable(text), nl=False)
        return len(text)


def say(message: str) -> None:
    """Progress and remarks go to stderr, so that stdout can be piped."""
    click.echo(printable(message), err=True)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def cost_text(run: "RunSummary") -> str:
    """What a run has spent, with the attempts of unknown cost and its budget."""
    if run.cost_usd is None:
        return "unknown"
    text = format_usd(run.cost_usd)
    if run.unknown_cost_attempts:
        text += f" + {run.unknown_cost_attempts:,} unknown"
    if run.budget_usd is not None:
        text += f" of {format_budget(run.budget_usd)}"
    return text


def printable(text: str) -> str:
    """The text without control characters, with which a model could move the cursor or retitle the terminal."""
    return _TERMINAL_CONTROLS.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def _as_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)
