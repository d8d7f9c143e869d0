"""Commands that run and size the fleet."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dispatch.cli.commands.schedules import warn_of_stalled
from dispatch.cli.definition import command
from dispatch.cli.invocation import common_flags, load_settings, open_board
from dispatch.cli.output import emit, warn
from dispatch.model.errors import BadInput, DispatchError
from dispatch.model.wording.plurals import counted

if TYPE_CHECKING:
    from dispatch.board.board import Board

_concurrency_option = click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many cards may run at once. Default: 16.",
)


@command()
@click.option("--queues", default="", metavar="A,B", help="The queues to serve. Default: all.")
@_concurrency_option
@click.option(
    "--mount", "mounts", multiple=True, metavar="NAME=PATH", help="Where this machine has a role's mount."
)
@click.option(
    "--grace-seconds",
    type=click.FloatRange(min=0),
    metavar="S",
    help="How long cards may go on after TERM. Default: 30.",
)
@click.option("--supervised", is_flag=True, hidden=True)
def worker(
    queues: str,
    concurrency: int | None,
    mounts: tuple[str, ...],
    grace_seconds: float | None,
    supervised: bool,
) -> None:
    """Run one node in the foreground.

    TERM or Ctrl-C lets its cards finish; a second Ctrl-C hands them back at once.

    \b
    Example:
      dispatch worker --queues pipelines,judges --concurrency 32
    """
    from dispatch.fleet.serve import serve
    from dispatch.model.names import queue_name

    settings = load_settings(slots=concurrency, grace_seconds=grace_seconds)
    for mount in mounts:
        name, _, path = mount.partition("=")
        if not path:
            raise BadInput(f'--mount "{mount}" should be NAME=PATH')
        settings.mounts[name] = Path(path).expanduser().absolute()
    names = [queue_name(name.strip()) for name in queues.split(",") if name.strip()]
    serve(settings, names, supervised=supervised)


@command()
@_concurrency_option
def up(concurrency: int | None) -> None:
    """Start this machine's nodes, and keep them until `down`.

    \b
    Example:
      dispatch up --concurrency 32
    """
    board = open_board()
    board.up(slots=concurrency)
    nodes = board.wait_for_local_nodes()
    if why := board.why_broker_fails():
        warn([f"{why}. Meanwhile nodes find their work in the store, and Celery's tools do not work."])
    home = ["--home", str(board.home)] if common_flags().get("home") else []
    stop = shlex.join(["dispatch", *home, "down"])
    emit({"nodes": nodes}, f"Working for {board.store_name}. Stop with: {stop}")


@command()
def down() -> None:
    """Stop this machine's nodes.

    Unfinished cards keep their place.

    \b
    Example:
      dispatch down
    """
    board = open_board()
    stopped = board.down()
    text = f"Stopped the nodes of {board.home}." if stopped else f"No node was running from {board.home}."
    emit({"stopped": stopped}, text)
    if stopped:
        # The fleet must be able to stop without its store.
        with suppress(DispatchError):
            warn_of_stalled(board.schedules.all())


@command()
@click.argument("sizes", metavar="QUEUE=N|MIN:MAX...", nargs=-1, required=True)
def scale(sizes: tuple[str, ...]) -> None:
    """Give a queue its own slots on this machine.

    MIN:MAX follows the backlog.

    \b
    Example:
      dispatch scale pipelines=32 judges=0:8
    """
    wanted: dict[str, tuple[int, int]] = {}
    for size in sizes:
        if not (parsed := re.fullmatch(r"(.+)=(\d{1,9})(?::(\d{1,9}))?", size)):
            raise BadInput(f'"{size}" should be QUEUE=N or QUEUE=MIN:MAX')
        wanted[parsed[1]] = int(parsed[2]), int(parsed[3] or parsed[2])
    scaled = open_board().up(scale=wanted)
    lines = []
    for queue, (least, most) in scaled.items():
        slots = counted(most, "slot")
        lines.append(f"{queue}: {slots}" if least == most else f"{queue}: {least:,} to {slots}")
    emit({queue: {"min": least, "max": most} for queue, (least, most) in scaled.items()}, "\n".join(lines))


@command()
def queues() -> None:
    """Show the queues, what holds them up, and the nodes.

    \b
    Example:
      dispatch queues
    """
    from rich.console import Group, RenderableType

    from dispatch.cli import renderables

    board = open_board()
    found = board.queues()
    rows = (
        [
            f"{each.name} (paused)" if each.paused else each.name,
            each.depth,
            None if each.oldest_ready_seconds is None else f"{each.oldest_ready_seconds:,.0f} s",
            each.running,
            each.slots,
            each.nodes,
            each.finished_last_minute,
        ]
        for each in found
    )
    parts: list[RenderableType] = [
        renderables.table(["QUEUE", "READY", "OLDEST", "RUNNING", "SLOTS", "NODES", "DONE/MIN"], rows)
    ]
    if holdups := board.holdups():
        reasons = ([each.queue, each.cards, each.run_id, each.why, each.next_command] for each in holdups)
        parts += ["", renderables.table(["QUEUE", "HELD UP", "RUN", "WHY", "TO MOVE THEM"], reasons)]
    if nodes := board.nodes():
        parts += ["", renderables.nodes_table(nodes)]
    emit(found, lambda: Group(*parts))
    warn(board.version_mismatches())


@command()
@click.argument("queue")
def pause(queue: str) -> None:
    """Start no more cards on a queue, on any machine.

    \b
    Example:
      dispatch pause hermes
    """
    board = open_board()
    _warn_if_unused(board, queue)
    board.pause(queue)
    emit({"queue": queue, "paused": True}, f"Paused {queue}. Running cards, polls and stops go on.")


@command()
@click.argument("queue")
def resume(queue: str) -> None:
    """Let a paused queue start cards again.

    \b
    Example:
      dispatch resume hermes
    """
    board = open_board()
    _warn_if_unused(board, queue)
    board.resume(queue)
    emit({"queue": queue, "paused": False}, f"Resumed {queue}.")


def _warn_if_unused(board: "Board", queue: str) -> None:
    known = [each.name for each in board.queues()]
    if queue not in known:
        warn([f'nothing uses a queue named "{queue}" now. In use: {", ".join(known)}.'])
