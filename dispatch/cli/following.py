"""Waits for a run, and shows its progress meanwhile."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from dispatch.board.outages import deadline_after, retry_in_outage
from dispatch.cli import output
from dispatch.cli.invocation import wants_json
from dispatch.model.errors import StoreUnavailable
from dispatch.model.states import UNFINISHED

if TYPE_CHECKING:
    from dispatch.board.run import Run
    from dispatch.model.views.cards import CardView, LogChunk
    from dispatch.model.views.runs import RunView

_EXIT_CODES = {
    "completed": output.DONE,
    "planned": output.DONE,
    "failed": output.RUN_FAILED,
    "cancelled": output.RUN_FAILED,
    "moved": output.RUN_FAILED,
}
_SECONDS_BETWEEN_VIEWS = 0.25
_SECONDS_BETWEEN_COUNTS = 5
_LONGEST_CAUSE = 300
_warned: set[str] = set()


class LogReader:
    """Reads the log of one stage, or of all, from where it last stopped."""

    def __init__(self, run: "Run", stage: str | None) -> None:
        self._run = run
        self._stage = stage
        self._after = 0

    def new_chunks(self) -> Iterator["LogChunk"]:
        while page := self._next_page():
            yield from page

    def chunks_until_finished(self) -> Iterator["LogChunk"]:
        for _ in self._run.while_running(None, starts_fleet=False):
            # The card is looked at before its log is read, so that the last lines are not missed.
            if retry_in_outage(self._has_stage_ended):
                break
            yield from self._new_chunks_despite_outages()
        yield from self._new_chunks_despite_outages()

    def _new_chunks_despite_outages(self) -> Iterator["LogChunk"]:
        while page := retry_in_outage(self._next_page):
            yield from page

    def _next_page(self) -> list["LogChunk"]:
        page = self._run.logs(self._stage, after=self._after)
        if page:
            self._after = page[-1].id
        return page

    def _has_stage_ended(self) -> bool:
        return self._stage is not None and self._run.card(self._stage, whole=False).finished_at is not None


def follow(
    run: "Run",
    timeout: float | None = None,
    *,
    log_of: str | None = None,
    already_said: Collection[str] = (),
    follow_command: str | None = None,
) -> "RunView":
    """Wait until the run ends or needs a person, showing a live board on a terminal and plain lines elsewhere.

    The log of the stage `log_of` is shown as it comes, except for the lines in `already_said`. After Ctrl-C or
    the timeout, the user is told `follow_command` as the way to come back.
    """
    log = LogReader(run, log_of)
    deadline = deadline_after(timeout)
    warned_stages: set[str] = set()
    later = follow_command or f"dispatch poll {run.id} --wait"
    goes_on = f"The run goes on.\n  Follow it: {later}\n  Cancel it: dispatch cancel {run.id}"

    def say_log() -> None:
        if not log_of:
            return
        for chunk in log.new_chunks():
            for line in chunk.text.splitlines():
                if line not in already_said:
                    output.say(line)

    display = _live_board() if sys.stderr.isatty() else nullcontext(_ProgressLines().show)
    try:
        with display as show:
            show_at = 0.0
            for _ in run.while_running(timeout):
                if time.monotonic() >= show_at:
                    with suppress(StoreUnavailable):
                        say_log()
                        view = run.poll()
                        _warn_of_retries(view, warned_stages)
                        show(view)
                    show_at = time.monotonic() + _SECONDS_BETWEEN_VIEWS
        retry_in_outage(say_log, deadline)
        view = retry_in_outage(run.poll, deadline)
    except KeyboardInterrupt:
        output.say(f"\n{goes_on}")
        raise click.exceptions.Exit(output.INTERRUPTED) from None
    _warn_once(view)
    if timeout is not None and view.status == "running":
        output.say(f"The time is up. {goes_on}")
    return view


def exit_code(view: "RunView") -> int:
    """0 done, 1 failed, cancelled or moved, 3 it needs a person or more time."""
    return _EXIT_CODES.get(view.status, output.NEEDS_PERSON_OR_TIME)


def print_run(view: "RunView") -> None:
    """The run's board, or its JSON, on stdout."""
    _warn_once(view)
    output.emit(view, lambda: _board_of(view))


def exit_after_wait(run: "Run", wait: bool, timeout: float | None) -> None:
    """What --wait and --timeout ask for. It returns only if neither was given."""
    if wait or timeout is not None:
        view = follow(run, timeout)
        print_run(view)
        sys.exit(exit_code(view))


def announce(run: "Run", wait: bool, timeout: float | None) -> None:
    """Print a new run's id, and follow the run if the flags ask for that."""
    output.warn(run.warnings)
    if not wants_json():
        click.echo(run.id)
    exit_after_wait(run, wait, timeout)
    if wants_json():
        print_run(run.poll())
    else:
        output.say(f"Follow it: dispatch poll {run.id} --wait")


def _board_of(view: "RunView") -> object:
    # This loads rich, which JSON does not need.
    from dispatch.cli import renderables

    return renderables.run_board(view)


def _warn_once(view: "RunView") -> None:
    output.warn([warning for warning in view.warnings if warning not in _warned])
    _warned.update(view.warnings)


def _warn_of_retries(view: "RunView", warned_stages: set[str]) -> None:
    """Once for each stage. In an outage, its count of children would otherwise stand still with no reason given."""
    for card in view.cards:
        if card.child_error and card.stage not in warned_stages:
            from dispatch.rendering.formats import clip

            warned_stages.add(card.stage)
            cause = clip(" ".join(card.child_error.message.split()), _LONGEST_CAUSE)
            output.warn([f"a card of {card.stage} failed, and will be tried again: {cause}"])


@contextmanager
def _live_board() -> Iterator[Callable[["RunView"], None]]:
    from rich.console import Console
    from rich.live import Live

    from dispatch.cli import renderables

    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:
        yield lambda view: live.update(renderables.kanban(view), refresh=True)


@dataclass(frozen=True)
class _Progress:
    """How a stage stood at some moment."""

    state: str
    next_command: str | None
    settled_children: int
    at: float
    # What the outside system last said, while the stage waits for one.
    outside: str | None

    def is_news_since(self, before: "_Progress") -> bool:
        if (self.state, self.next_command) != (before.state, before.next_command):
            return True
        has_advanced = self.settled_children > before.settled_children or self.outside != before.outside
        return has_advanced and self.at > before.at + _SECONDS_BETWEEN_COUNTS


class _ProgressLines:
    """Prints a line whenever a stage changes, for output that is not a terminal."""

    def __init__(self) -> None:
        self._latest_news: dict[str, _Progress] = {}
        self._polled_attempts: set[tuple[str, int]] = set()

    def show(self, view: "RunView") -> None:
        is_first_view = not self._latest_news
        for card in view.cards:
            self._show_stage(card, is_first_view)

    def _show_stage(self, card: "CardView", is_first_view: bool) -> None:
        from dispatch.cli import renderables

        # Work that goes on outside runs here only for a moment at each poll, which is no news.
        attempt = (card.stage, card.attempt)
        if card.waiting_for == "external":
            self._polled_attempts.add(attempt)
        if card.state in ("ready", "running") and attempt in self._polled_attempts and not card.next_command:
            return
        # A parent wakes and waits again all the time, so it counts as running throughout.
        is_busy_parent = (
            card.children > 0 and card.state in UNFINISHED and card.waiting_for in (None, "children")
        )
        state = "running" if is_busy_parent else card.state
        outside = (card.message or "") if state == "waiting" and card.waiting_for == "external" else None
        progress = _Progress(state, card.next_command, card.settled_children, time.monotonic(), outside)
        before = self._latest_news.get(card.stage)
        if before and not progress.is_news_since(before):
            return
        self._latest_news[card.stage] = progress
        had_ended_already = is_first_view and card.state not in UNFINISHED
        if not card.next_command and (state in ("todo", "ready") or had_ended_already):
            return
        if is_busy_parent and not card.next_command:
            note = f"{card.settled_children:,} of {card.children:,}"
        else:
            note = renderables.note(card)
        output.say(f"{card.stage}: {state}  {note}".rstrip())
