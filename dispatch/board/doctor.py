"""What this machine can reach, and what it lacks."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal

from dispatch import plugins
from dispatch.fleet.webhooks import signing_key
from dispatch.model.errors import DispatchError
from dispatch.runner.pool import RunnerPool, Workplace
from dispatch.store.schema import REVISIONS

if TYPE_CHECKING:
    from dispatch.board.board import Board


@dataclass(frozen=True)
class Finding:
    name: str
    # "missing" is something that only some kinds of work need.
    status: Literal["ok", "missing", "broken"]
    detail: str


def diagnose(board: "Board") -> Iterator[Finding]:
    yield Finding("dispatch", "ok", f"{version('dispatch-fleet')} on Python {platform.python_version()}")
    yield (store := _tried("store", lambda: f"{board._store.database}, version {REVISIONS[-1]}"))
    yield _tried("broker", lambda: _broker(board))
    yield _tried("runners", lambda: _runners(board))
    if store.status == "ok":
        yield from _nodes(board)
    if board._settings.webhook_url:
        yield _tried("webhook", lambda: f"signed with a key of {len(signing_key(board._settings))} bytes")
    for name in plugins.extension_names("dispatch.workers"):
        try:
            worker = plugins.load_extension("dispatch.workers", name)
        except DispatchError as error:
            yield Finding(name, "broken", str(error))
        else:
            yield from (
                Finding(what, "ok" if ok else "missing", detail) for what, ok, detail in worker.diagnose()
            )


def _tried(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", check())
    except (DispatchError, OSError) as error:
        return Finding(name, "broken", str(error))


def _broker(board: "Board") -> str:
    publisher = board._waker._publisher
    publisher.top_up(["default"])
    return publisher.name


def _runners(board: "Board") -> str:
    with RunnerPool(board._settings.environment()) as pool:
        run = pool.port_without_card(Workplace(pool.scratch))
        run(
            "run",
            "dispatch.runner.entries:run_command",
            {"argv": ["true"], "env": {}, "cwd": None, "stdin": ""},
            30,
        )
    return "one started and ran a program"


def _nodes(board: "Board") -> Iterator[Finding]:
    if nodes := board.nodes():
        yield Finding("nodes", "ok", f"{len(nodes)}, with {sum(node.slots for node in nodes)} slots")
    elif board._settings.embedded:
        yield Finding("nodes", "ok", "none now; they start when there is work")
    else:
        yield Finding("nodes", "missing", "none. Start one with: dispatch worker")
    for node in nodes:
        yield from (Finding(f"node {node.id}", "missing", why) for why in node.unfit.values())
    for queue in board.queues():
        if queue.paused:
            yield Finding(
                f"queue {queue.name}", "missing", f"paused. Go on with: dispatch resume {queue.name}"
            )
        elif queue.depth and not queue.nodes:
            yield Finding(
                f"queue {queue.name}", "missing", f"{queue.depth:,} cards are ready, and no node takes them"
            )
