"""What this machine can reach, and what it lacks."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from dispatch import plugins
from dispatch.board.backend import Backend
from dispatch.fleet.webhooks import signing_key
from dispatch.model.errors import DispatchError
from dispatch.model.worker import NodeCheck
from dispatch.runner.pool import RunnerPool, RunnerSpec
from dispatch.store import fleet_state
from dispatch.store.schema import REVISIONS


@dataclass(frozen=True)
class Diagnosis:
    name: str
    # "missing" is something that only some kinds of work need.
    status: Literal["ok", "missing", "broken"]
    detail: str


def diagnose(backend: Backend) -> Iterator[Diagnosis]:
    settings = backend.settings
    yield Diagnosis("dispatch", "ok", f"{version('dispatch-fleet')} on Python {platform.python_version()}")
    store = _tried("store", lambda: f"{backend.store.database}, version {REVISIONS[-1]}")
    yield store
    yield _tried("broker", lambda: backend.waker.check_broker())
    yield _tried("runners", lambda: _runners(backend))
    if store.status == "ok":
        yield from _nodes_and_queues(backend)
    if settings.webhook_url:
        yield _tried("webhook", lambda: f"signed with a key of {len(signing_key(settings))} bytes")
    yield from _workers()


def _workers() -> Iterator[Diagnosis]:
    for name in plugins.extension_names("dispatch.workers"):
        try:
            worker = plugins.load_extension("dispatch.workers", name)
        except DispatchError as error:
            yield Diagnosis(name, "broken", str(error))
            continue
        for what, is_there, detail in worker.diagnose():
            yield Diagnosis(what, "ok" if is_there else "missing", detail)


def _tried(name: str, check: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(name, "ok", check())
    except (DispatchError, OSError) as error:
        return Diagnosis(name, "broken", str(error))


def _runners(backend: Backend) -> str:
    with RunnerPool(backend.settings.environment()) as pool:
        port = pool.port_without_card(RunnerSpec(pool.scratch))
        # Only a worker's own check reports through `problem` and `warn`. A runner that fails raises.
        check = NodeCheck(port, problem=lambda _: None, warn=lambda _: None)
        check.run_command(["true"], timeout=30)
    return "one started and ran a program"


def _nodes_and_queues(backend: Backend) -> Iterator[Diagnosis]:
    with backend.store.read() as connection:
        now = backend.store.now(connection)
        nodes = fleet_state.live_nodes(connection, now)
        queues = fleet_state.queue_views(connection, now)
    if nodes:
        yield Diagnosis("nodes", "ok", f"{len(nodes)}, with {sum(node.slots for node in nodes)} slots")
    elif backend.settings.embedded:
        yield Diagnosis("nodes", "ok", "none now; they start when there is work")
    else:
        yield Diagnosis("nodes", "missing", "none. Start one with: dispatch worker")
    for node in nodes:
        yield from (Diagnosis(f"node {node.id}", "missing", why) for why in node.unfit.values())
    for queue in queues:
        if queue.paused:
            yield Diagnosis(
                f"queue {queue.name}", "missing", f"paused. Go on with: dispatch resume {queue.name}"
            )
        elif queue.depth and not queue.nodes:
            yield Diagnosis(
                f"queue {queue.name}", "missing", f"{queue.depth:,} cards are ready, and no node takes them"
            )
