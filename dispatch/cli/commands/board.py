"""The command that serves the web board."""

import os
import re
import secrets
import sys

import click

from dispatch import garbage
from dispatch.cli.definition import command
from dispatch.cli.invocation import load_settings, open_board
from dispatch.cli.output import emit, say, warn
from dispatch.model.errors import BadInput
from dispatch.model.urls import BOARD_PORT

_TOKEN_VARIABLE = "DISPATCH_BOARD_TOKEN"


@command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=BOARD_PORT,
    show_default=True,
    metavar="N",
    help="The port; 0 picks a free one.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen. In a container, 0.0.0.0.",
)
def board(port: int, host: str) -> None:
    """Watch and steer runs in a browser.

    It prints a link with a token, which DISPATCH_BOARD_TOKEN can set. It also serves /api, /healthz and
    /metrics.

    \b
    Example:
      dispatch board --port 8080
    """
    from dispatch.web.server import Listener

    given = _given_token()
    token = given or secrets.token_urlsafe(24)
    opened = open_board()
    # A store that cannot be used should end the command, not fail every page.
    opened.statistics.now()
    with Listener(host, port) as listener:
        # A service's output is a log, and whoever set the token does not need it there.
        withheld = given and not listener.is_loopback and not sys.stdout.isatty()
        link = listener.link(None if withheld else token)
        emit({"url": link, "port": listener.port, "token": None if withheld else token}, link)
        if not listener.is_loopback:
            warn(["other machines can reach the board, and it speaks plain HTTP. Put TLS in front of it."])
        say("The board is up. Ctrl-C stops it; runs go on.")
        garbage.collect_as_usual()
        listener.serve(opened, token)


def _given_token() -> str:
    token = load_settings().environment().get(_TOKEN_VARIABLE, "").strip()
    # A move may start the local fleet, which would hand the variable on to users' code.
    os.environ.pop(_TOKEN_VARIABLE, None)
    if not re.fullmatch(r"[!-~]*", token):
        raise BadInput(
            f"{_TOKEN_VARIABLE} must fit in a header: use ASCII letters, digits and signs, and no spaces"
        )
    return token
