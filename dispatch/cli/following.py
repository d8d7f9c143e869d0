"""Waiting for a run in plain view."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from dispatch.cli import kit
from dispatch.model.errors import StoreUnavailable
from dispatch.model.states import UNFINISHED

if TYPE_CHECKING:
    from dispatch.board.run import Run
    from dispatch.model.views import RunView

_EXIT_CODES = {
    "completed": kit.DONE,
    "planned": kit.DONE,
    "failed": kit.RUN_FAILED,
    "cancelled": kit.RUN_FAILED,
}
_SECONDS_BETWEEN_VIEWS = 0.25
_SECONDS_BETWEEN_COUNTS = 5
_warned: set[str] = set()


def follow(run: "Run", timeout: float | None = None) -> "RunView":
    """Wait until the run ends or needs a person, showing a live board on a terminal and plain lines elsewhere."""
    try:
        with _live_board() if sys.stderr.isatty() else _plain_lines() as show:
            show_at = 0.0
            for _ in run._while_running(timeout):
                if time.monotonic() >= show_at:
                    with suppress(StoreUnavailable):
                        show(run.poll())
                    show_at = time.monotonic() + _SECONDS_BETWEEN_VIEWS
        view = run.poll()
    except KeyboardInterrupt:
        kit.say(
            f"\nThe run goes on.\n  Follow it: dispatch poll {run.id} --wait\n  Cancel it: dispatch cancel {run.id}"
        )
        raise click.exceptions.Exit(kit.INTERRUPTED) from None
    _warn_once(view)
    return view


def exit_code(view: "RunView") -> int:
    """0 done, 1 failed or cancelled, 3 it needs a person or more time."""
    return _EXIT_CODES.get(view.status, kit.NEEDS_PERSON_OR_TIME)


def print_run(view: "RunView") -> None:
    """The run's board, or its JSON, on stdout."""
    from dispatch.cli import render

    _warn_once(view)
    kit.emit(view, lambda: render.run_board(view))


def _warn_once(view: "RunView") -> None:
    kit.warn([warning for warning in view.warnings if warning not in _warned])
    _warned.update(view.warnings)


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

    # By stage: how it stood, and when that was said.
    said: dict[str, tuple[tuple[str, str | None], int, float]] = {}

    def show(view: "RunView") -> None:
        is_first = not said
        for card in view.cards:
            # A parent wakes and waits again all the time, which is no news.
            is_busy_parent = (
                card.children and card.state in UNFINISHED and card.waiting_for in (None, "children")
            )
            stands = ("running" if is_busy_parent else card.state, card.next_command)
            stood, settled, said_at = said.get(card.stage, (None, 0, 0.0))
            has_progressed = (
                card.settled_children > settled and time.monotonic() > said_at + _SECONDS_BETWEEN_COUNTS
            )
            if stands == stood and not has_progressed:
                continue
            said[card.stage] = stands, card.settled_children, time.monotonic()
            is_quiet = stands[0] in ("todo", "ready") or (is_first and card.state not in UNFINISHED)
            if card.next_command or not is_quiet:
                counted = is_busy_parent and not card.next_command
                note = f"{card.settled_children:,} of {card.children:,}" if counted else render.note(card)
                kit.say(f"{card.stage}: {stands[0]}  {note}".rstrip())

    yield show
