"""`dispatch token`: named tokens for the web board and its API."""

from typing import Any

import click

from dispatch.cli.options import command, common_options, open_board
from dispatch.cli.output import emit, say
from dispatch.model.security.callers import RIGHTS


@click.group()
@common_options()
def token() -> None:
    """Give people and programs their own tokens for the board.

    \b
    Example:
      dispatch token add ci --can submit
    """


@command()
@click.argument("name")
@click.option(
    "--can",
    required=True,
    multiple=True,
    metavar="|".join(RIGHTS),
    help="Repeat it, or use commas, for several. Each includes view.",
)
def add(name: str, can: tuple[str, ...]) -> None:
    """Make a token, and print it once. Moves are recorded under its name.

    \b
    Example:
      dispatch token add ci --can submit
      dispatch token add ana --can decide --can operate
    """
    rights: list[Any] = [right.strip() for given in can for right in given.split(",")]
    made = open_board().tokens.add(name, rights)
    emit({"token": made}, made)
    say("Keep it now: the store has only its hash.")


@command("list")
def list_tokens() -> None:
    """List the tokens' names and rights.

    \b
    Example:
      dispatch token list
    """
    from dispatch.cli import renderables
    from dispatch.model.times import local_time

    found = open_board().tokens.all()
    rows = [[each.name, ", ".join(each.can), local_time(each.created_at), each.created_by] for each in found]
    emit(found, lambda: renderables.table(["NAME", "CAN", "MADE", "BY"], rows))


@command()
@click.argument("name")
def revoke(name: str) -> None:
    """Stop a token at once, on every board and in every browser.

    \b
    Example:
      dispatch token revoke ci
    """
    open_board().tokens.revoke(name)
    emit({"revoked": name}, f"Revoked {name}.")


for subcommand in (add, list_tokens, revoke):
    token.add_command(subcommand)
