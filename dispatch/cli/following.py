"""Waiting for a run in plain view."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from dispatch.cli import kit
from dispatch.model.errors import StoreUnavailable
from dispatch.model.states import UNFINISHED

if TYPE_CHECKING:
    from dispatch.board.run import Run
    from dispatch.model.views import LogChunk, RunView

_EXIT_CODES = {
    "completed": kit.DONE,
    "planned": kit.DONE,
    "failed": kit.RUN_FAILED,
    "cancelled": kit.RUN_FAILED,
}
_SECONDS_BETWEEN_VIEWS = 0.25
_SECONDS_BETWEEN_COUNTS = 5
_warned: set[str] = set()


class LogReader:
    """Reads the log of one stage, or of all, from where it last stopped."""

    def __init__(self, run: "Run", stage: str | None) -> None:
        self._run = run
        self._stage = stage
        self._after = 0

    def new_chunks(self) -> Iterator["LogChunk"]:
        while page := self._run.logs(self._stage, after=self._after):
            self._after = page[-1].id
            yield from page

    def chunks_until_finished(self) -> Iterator["LogChunk"]:
        for _ in self._run.while_running(None, starts_fleet=False):
            # Asked before reading, so that the last lines are not missed.
            has_ended = self._stage and self._run.card(self._stage, whole=False).finished_at is not None
            yield from self.new_chunks()
            if has_ended:
                return
        yield from self.new_chunks()


def follow(
    run: "Run",
    timeout: float | None = None,
    *,
    log_of: str | None = None,
    already_said: Collection[str] = (),
    follow_command: str | None = None,
) -> "RunView":
    """Wait until the run ends or needs a person, showing a live board on a terminal and plain lines elsewhere.

    The log of the stage `log_of` is shown as it comes, except for the lines in `already_said`. After Ctrl-C, the user
    is told `follow_command` as the way to come back.
    """
    log = LogReader(run, log_of)

    def say_log() -> None:
        for chunk in log.new_chunks() if log_of else ():
            for line in chunk.text.splitlines():
                if line not in already_said:
                    kit.say(line)

    try:
        with _live_board() if sys.stderr.isatty() else _plain_lines() as show:
            show_at = 0.0
            for _ in run.while_running(timeout):
                if time.monotonic() >= show_at:
                    with suppress(StoreUnavailable):
                        say_log()
                        show(run.poll())
                    show_at = time.monotonic() + _SECONDS_BETWEEN_VIEWS
        say_log()
        view = run.poll()
    except KeyboardInterrupt:
        later = follow_command or f"dispatch poll {run.id} --wait"
        kit.say(f"\nThe run goes on.\n  Follow it: {later}\n  Cancel it: dispatch cancel {run.id}")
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
