"""Waiting for a run in plain view."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from dispatch.cli import kit

if TYPE_CHECKING:
    from dispatch.board.run import Run
    from dispatch.model.views import RunView

_EXIT_CODES = {
    "completed": kit.DONE,
    "planned": kit.DONE,
    "failed": kit.RUN_FAILED,
    "cancelled": kit.RUN_FAILED,
}
_SECONDS_BETWEEN_COUNTS = 5


def follow(run: "Run", timeout: float | None = None) -> "RunView":
    """Wait until the run ends or needs a person, showing a live board on a terminal and plain lines elsewhere."""
    give_up_at = time.monotonic() + (float("inf") if timeout is None else timeout)
    try:
        with _live_board() if sys.stderr.isatty() else _plain_lines() as show:
            while True:
                view = run.wait(max(min(0.25, give_up_at - time.monotonic()), 0))
                show(view)
                if view.status != "running" or time.monotonic() >= give_up_at:
                    return view
    except KeyboardInterrupt:
        kit.say(
            f"\nThe run goes on.\n  Follow it: dispatch poll {run.id} --wait\n  Cancel it: dispatch cancel {run.id}"
        )
        raise click.exceptions.Exit(kit.INTERRUPTED) from None


def exit_code(view: "RunView") -> int:
    """0 done, 1 failed or cancelled, 3 it needs a person or more time."""
    return _EXIT_CODES.get(view.status, kit.NEEDS_PERSON_OR_TIME)


def print_run(view: "RunView") -> None:
    """The run's board, or its JSON, on stdout."""
    from dispatch.cli import render

    kit.emit(view, lambda: render.run_board(view))


@contextmanager
def _live_board() -> Iterator[Callable[["RunView"], None]]:
    from rich.console import Console
    from rich.live import Live

    from dispatch.cli import render

    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:
        yield lambda view: live.update(render.kanban(view), refresh=True)


@contextmanager
def _plain_lines() -> Iterator[Callable[["RunView"], None]]:
    from dispatch.cli import render

    last: dict[str, tuple[str, str | None]] = {}
    counted: dict[str, tuple[float, int]] = {}

    def show(view: "RunView") -> None:
        for card in view.cards:
            since, settled = counted.setdefault(card.stage, (time.monotonic(), 0))
            has_progressed = (
                card.state == "waiting"
                and card.settled_children > settled
                and time.monotonic() > since + _SECONDS_BETWEEN_COUNTS
            )
            is_quiet = card.state in ("todo", "ready") and not card.next_command
            if not is_quiet and (last.get(card.stage) != (card.state, card.next_command) or has_progressed):
                last[card.stage], counted[card.stage] = (
                    (card.state, card.next_command),
                    (time.monotonic(), card.settled_children),
                )
                kit.say(f"{card.stage}: {card.state}  {render.note(card)}".rstrip())

    yield show
