"""What this machine can reach, and what it lacks."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from dispatch import disks, plugins
from dispatch.board.backend import Backend
from dispatch.board.node_versions import mismatches
from dispatch.containers.engine import ENGINE_VARIABLE, Engine
from dispatch.fleet.roles.sandboxes import RoleSandboxes
from dispatch.fleet.webhooks import signing_key
from dispatch.model.contract.sandbox import Sandbox, SandboxNeeds
from dispatch.model.contract.worker import NodeCheck
from dispatch.model.errors import DispatchError
from dispatch.model.wording.extras import EXTRAS
from dispatch.runner.pool import RunnerPool, RunnerSpec
from dispatch.store import fleet_state
from dispatch.store.access import require_writable
from dispatch.store.schema import REVISIONS, encoding_of
from dispatch.store.sql.failures import MOVE_TO_UTF8


@dataclass(frozen=True)
class Diagnosis:
    name: str
    # "missing" is something that only some kinds of work need.
    status: Literal["ok", "missing", "broken"]
    detail: str


def diagnose(backend: Backend) -> Iterator[Diagnosis]:
    settings = backend.settings
    yield Diagnosis("dispatch", "ok", f"{version('dispatch-fleet')} on Python {platform.python_version()}")
    store = _tried("store", lambda: _store(backend))
    yield store
    if why := disks.why_full(*settings.written_folders):
        yield Diagnosis("disk", "broken", why)
    yield _tried("broker", lambda: _broker(backend))
    yield _tried("runners", lambda: _runners(backend))
    yield _containers(settings.environment())
    yield _sandbox(backend)
    if store.status == "ok":
        yield from _encoding(backend)
        yield from _nodes_and_queues(backend)
    if settings.webhook_url:
        yield _tried("webhook", lambda: f"signed with a key of {len(signing_key(settings))} bytes")
    yield from _extras()
    yield from _workers()


def _extras() -> Iterator[Diagnosis]:
    for extra in EXTRAS:
        if extra.is_installed:
            yield Diagnosis(f"extra {extra.name}", "ok", f"{extra.module} is installed")
        else:
            yield Diagnosis(f"extra {extra.name}", "missing", extra.advice)


def _workers() -> Iterator[Diagnosis]:
    for name in plugins.extension_names("dispatch.workers"):
        try:
            worker = plugins.load_extension("dispatch.workers", name)
        except DispatchError as error:
            yield Diagnosis(name, "broken", str(error))
            continue
        for what, is_there, detail in worker.diagnose():
            yield Diagnosis(what, "ok" if is_there else "missing", detail)


def _containers(environment: Mapping[str, str]) -> Diagnosis:
    engine = Engine(environment)
    # Asking a Docker that nobody has named could start it, on a machine that never runs a container.
    is_named = bool(environment.get(ENGINE_VARIABLE))
    if problem := engine.why_unusable() if is_named else engine.why_missing():
        return Diagnosis("containers", "missing", problem)
    untried = f"{engine.program} is installed. Set {ENGINE_VARIABLE} to have it tried."
    return Diagnosis("containers", "ok", f"{engine.program} answers" if is_named else untried)


def _tried(name: str, check: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(name, "ok", check())
    except (DispatchError, OSError) as error:
        return Diagnosis(name, "broken", disks.why_failed(error) or str(error))


def _store(backend: Backend) -> str:
    database = backend.store.database
    require_writable(database)
    return f"{database}, version {REVISIONS[-1]}, on {database.product()}"


def _encoding(backend: Backend) -> Iterator[Diagnosis]:
    with backend.store.read() as connection:
        encoding = encoding_of(connection)
    if encoding != "UTF8":
        yield Diagnosis("encoding", "missing", f"{encoding} cannot hold every name or key. {MOVE_TO_UTF8}")


def _broker(backend: Backend) -> str:
    from dispatch.fleet.celery.app import App
    from dispatch.fleet.celery.publisher import Publisher

    with closing(Publisher(App(backend.settings))) as publisher:
        publisher.top_up(["default"])
        return publisher.name


def _runners(backend: Backend) -> str:
    with RunnerPool(backend.settings.environment()) as pool:
        port = pool.port_without_card(RunnerSpec(pool.scratch))
        # Only a worker's own check reports through `problem` and `warn`. A runner that fails raises.
        check = NodeCheck(port, problem=lambda _: None, warn=lambda _: None)
        check.run_command(["true"], timeout=30)
    return "one started and ran a program"


def _sandbox(backend: Backend) -> Diagnosis:
    try:
        with RunnerPool(backend.settings.environment()) as pool:
            plain_spec = RunnerSpec(pool.scratch / "empty")
            RoleSandboxes(Sandbox(), SandboxNeeds(), [], [], plain_spec, pool)
    except (DispatchError, OSError) as error:
        return Diagnosis("sandbox", "missing", disks.why_failed(error) or str(error))
    return Diagnosis("sandbox", "ok", "one started under bubblewrap")


def _nodes_and_queues(backend: Backend) -> Iterator[Diagnosis]:
    with backend.store.read() as connection:
        now = backend.store.now(connection)
        nodes = fleet_state.live_nodes(connection, now)
        queues = fleet_state.queue_views(connection, now)
    if nodes:
        yield Diagnosis("nodes", "ok", f"{len(nodes)}, with {sum(node.slots for node in nodes)} slots")
    elif why := backend.waker.why_failing():
        yield Diagnosis("nodes", "broken", f"the local node cannot work: {why}")
    elif backend.settings.embedded:
        yield Diagnosis("nodes", "ok", "none now; they start when there is work")
    else:
        yield Diagnosis("nodes", "missing", "none. Start one with: dispatch worker")
    yield from (Diagnosis("versions", "missing", line) for line in mismatches(nodes))
    for node in nodes:
        yield Diagnosis(f"node {node.id}", "ok", node.versions_text)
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
