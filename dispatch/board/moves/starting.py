"""The steps that `submit`, `start` and `rerun` share."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, get_args

from dispatch.board.backend import Backend
from dispatch.board.moves import run_keys
from dispatch.board.node_versions import mismatches
from dispatch.compiler.compilation import Compiled, compile_run
from dispatch.fleet.registered import RegisteredWorkflow
from dispatch.fleet.webhooks import signing_key
from dispatch.model.errors import check_choice, listed
from dispatch.model.names import new_run_id
from dispatch.model.security.callers import Author, name_of
from dispatch.model.states import Mode
from dispatch.model.values import Source, amount
from dispatch.model.workflow.plan import Plan
from dispatch.model.workflow.spec import approvers_of
from dispatch.settings import Settings
from dispatch.store import fleet_state
from dispatch.store.blobs import put_spooled
from dispatch.store.moves import creation
from dispatch.store.registry import tokens


def as_list(runtime_map: Source | Sequence[Source] | None) -> list[Source]:
    if runtime_map is None:
        return []
    if isinstance(runtime_map, str | PathLike | Mapping):
        return [runtime_map]
    return list(runtime_map)


def compile_request(
    settings: Settings,
    workflow: Source,
    runtime_map: Source | Sequence[Source] | None,
    goal: str,
    mode: Mode | None,
    parameters: Mapping[str, Any] | None,
) -> Compiled:
    check_choice("mode", mode, get_args(Mode))
    maps = as_list(runtime_map)
    return compile_run(workflow, maps, goal=goal or "", mode=mode, settings=settings, parameters=parameters)


def compile_registered(
    backend: Backend,
    workflow: RegisteredWorkflow,
    parameters: Mapping[str, Any],
    goal: str | None,
    by: Author,
) -> Compiled:
    environment = backend.environments.for_start(workflow.view.name, by)
    backend.environments.require(workflow, environment)
    # A token's holder cannot read the disk all the same, as each of their values is marked.
    return workflow.compile(backend.settings, environment, parameters, goal=goal, may_read_disk=True)


def check_here(backend: Backend, compiled: Compiled) -> list[str]:
    """Raises BadInput if the local fleet could not run it, and returns all of its warnings."""
    # A registered workflow was checked when it was registered. Checking it again would run its code.
    of_roles = [] if compiled.plan.origin.registered else backend.local_checks.run(compiled)
    return [*map(str, compiled.warnings), *of_roles]


def start_run(
    backend: Backend, compiled: Compiled, key: str | None, budget_usd: float | None, by: Author
) -> tuple[str, list[str]]:
    """Returns the id of the new run, or of the one that has the key, and warnings."""
    if budget_usd is not None:
        amount(budget_usd, "the budget")
    if key is not None and (existing := run_keys.find_run(backend.store, key, compiled.bundle)):
        warnings = run_keys.check_repeat(backend.store, key, existing, compiled.plan, budget_usd)
        backend.waker.ensure_fleet()
        return existing, warnings
    warnings = check_here(backend, compiled)
    new_id = prepare_run(backend, compiled, by)
    with backend.store.read() as connection:
        warnings += mismatches(fleet_state.live_nodes(connection, backend.store.now(connection)))
    warnings += unknown_approvers(backend, compiled.plan)
    with backend.store.write(new_id, may_pause=key is None) as transaction:
        run_id = creation.create_run(transaction, new_id, compiled.plan, key, budget_usd)
    if key is not None and run_id != new_id:
        # Another request took the key meanwhile.
        backend.environments.forget(new_id)
        warnings += run_keys.check_repeat(backend.store, key, run_id, compiled.plan, budget_usd)
    return run_id, warnings + backend.waker.wake(transaction.woken_queues)


def prepare_run(backend: Backend, compiled: Compiled, by: Author) -> str:
    """Keep what a new run needs before its cards are stored, and return its id."""
    if backend.settings.embedded:
        # A bad webhook key would stop the local fleet, so it is refused before anything is stored.
        signing_key(backend.settings)
    compiled.plan.submitted_by = name_of(by)
    put_spooled(backend.store, compiled.bundle.blobs)
    backend.waker.replace_stale_fleet()
    run_id = new_run_id()
    registered = compiled.plan.origin.registered
    backend.environments.keep(
        run_id, backend.environments.for_start(registered.name, by) if registered else None
    )
    return run_id


def unknown_approvers(backend: Backend, plan: Plan) -> list[str]:
    """A warning, as the tokens may yet be made while the gate waits."""
    named = {name for stage in plan.all_stages() for name in approvers_of(stage.spec)}
    if not named:
        return []
    with backend.store.read() as connection:
        deciders = {token.name for token in tokens.all_tokens(connection) if "decide" in token.can}
    if unknown := sorted(named - deciders):
        return [
            f"these approvers have no token that can decide: {listed(unknown, 10)}."
            f" Make one: dispatch token add {unknown[0]} --can decide"
        ]
    return []
