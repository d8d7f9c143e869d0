"""`dispatch token`: named tokens for the web board and its API."""

from typing import Any

import click

from dispatch.cli.definition import command, group
from dispatch.cli.invocation import open_board
from dispatch.cli.output import emit, say
from dispatch.model.security.callers import RIGHTS
from dispatch.model.times import local_time


@command()
@click.argument("name")
@click.option(
    "--can",
    required=True,
    multiple=True,
    metavar="|".join(RIGHTS),
    help="Its rights. Each includes view.",
)
def add(name: str, can: tuple[str, ...]) -> None:
    """Make a token, and print it once.

    What its holder does is recorded under NAME.

    \b
    Example:
      dispatch token add ci --can submit
      dispatch token add ana --can decide --can operate
    """
    rights: list[Any] = [right.strip() for given in can for right in given.split(",")]
    made = open_board().tokens.add(name, rights)
    emit({"name": name, "token": made}, made)
    say("Keep it now: the store has only its hash.")


@command("list")
def list_tokens() -> None:
    """List the tokens' names and rights.

    \b
    Example:
      dispatch token list
    """
    from dispatch.cli import renderables

    found = open_board().tokens.all()
    rows = [[each.name, ", ".join(each.can), local_time(each.created_at), each.created_by] for each in found]
    renderables.emit_table(found, ["NAME", "CAN", "MADE", "BY"], rows, "No tokens.")


@command()
@click.argument("name")
def revoke(name: str) -> None:
    """Stop a token at once, on every board and in every browser.

    \b
    Example:
      dispatch token revoke ci
    """
    open_board().tokens.revoke(name)
    emit({"removed": name}, f"Revoked {name}.")


@group("token", [add, list_tokens, revoke])
def token() -> None:
    """Give people and programs their own access to the board.

    \b
    Example:
      dispatch token add ci --can submit
    """
