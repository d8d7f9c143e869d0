"""Commands with which a person answers a waiting card."""

from typing import TYPE_CHECKING, TextIO

import click

from dispatch.cli.definition import command
from dispatch.cli.following import exit_after_wait
from dispatch.cli.invocation import open_board
from dispatch.cli.options import (
    wait_options,
)
from dispatch.cli.output import emit

if TYPE_CHECKING:
    from dispatch.board.run import Run
    from dispatch.model.security.callers import Caller

_note_option = click.option(
    "--note",
    default="",
    help="Recorded with your name. A revision gets it as feedback; evidence, in its summary.",
    metavar="TEXT",
)
_subject_option = click.option(
    "--subject", metavar="HASH", help="Refuse unless the gate still asks about this, as `show` printed it."
)
_token_option = click.option(
    "--token-file",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    metavar="FILE",
    help="Answer as this token's holder, for a gate with approvers. - is stdin.",
)


@command()
@click.argument("run")
@click.argument("stage")
@click.option("--choice", type=int, metavar="N", help="The entry to pick, counted from 0.")
@_note_option
@_subject_option
@_token_option
@wait_options
def approve(
    run: str,
    stage: str,
    choice: int | None,
    note: str,
    subject: str | None,
    token_file: TextIO | None,
    wait: bool,
    timeout: float | None,
) -> None:
    """Let a gate pass, or pick one of its choices.

    \b
    Example:
      dispatch approve last review --note "Reads well"
      dispatch approve last pick --choice 1
    """
    found, by = _open(run, token_file)
    found.approve(stage, choice=choice, note=note, subject=subject, by=by)
    _report(found, f"Approved {stage}." if choice is None else f"Chose {choice} at {stage}.", wait, timeout)


@command()
@click.argument("run")
@click.argument("stage")
@click.option("--needs-changes", is_flag=True, help="Ask for a new try instead of failing the gate.")
@_note_option
@_subject_option
@_token_option
@wait_options
def reject(
    run: str,
    stage: str,
    needs_changes: bool,
    note: str,
    subject: str | None,
    token_file: TextIO | None,
    wait: bool,
    timeout: float | None,
) -> None:
    """Fail a gate, or send the work back with a note.

    \b
    Example:
      dispatch reject last review --needs-changes --note "Shorter, please"
    """
    found, by = _open(run, token_file)
    found.reject(stage, needs_changes=needs_changes, note=note, subject=subject, by=by)
    _report(found, f"Asked for changes at {stage}." if needs_changes else f"Rejected {stage}.", wait, timeout)


@command()
@click.argument("run")
@click.argument("stage")
@click.option(
    "--evidence", required=True, metavar="FILE", type=click.Path(), help="The result, as JSON or YAML."
)
@_note_option
@_token_option
@wait_options
def complete(
    run: str,
    stage: str,
    evidence: str,
    note: str,
    token_file: TextIO | None,
    wait: bool,
    timeout: float | None,
) -> None:
    """Hand in the work that a card waits for.

    \b
    Example:
      dispatch complete last draft_prices --evidence prices.json
    """
    found, by = _open(run, token_file)
    found.complete(stage, evidence, note=note, by=by)
    _report(found, f"Evidence for {stage} accepted.", wait, timeout)


def _open(run: str, token_file: TextIO | None) -> tuple["Run", "Caller | None"]:
    board = open_board()
    caller = board.tokens.verify(token_file.read()) if token_file else None
    return board.run_to_answer(run), caller


def _report(run: "Run", message: str, wait: bool, timeout: float | None) -> None:
    exit_after_wait(run, wait, timeout)
    emit(run.poll(), f"{message} Follow it: dispatch poll {run.id} --wait")
