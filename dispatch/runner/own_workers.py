"""A user's own worker class, named by a role's `module`. It lives in runners; the engine holds a proxy."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

from dispatch.files.spelling import with_spellings
from dispatch.model.contract.card import Card
from dispatch.model.contract.context import Context, RunnerFunction
from dispatch.model.contract.outcomes import (
    Child,
    Completed,
    Failed,
    Outcome,
    Spawned,
    Stopped,
    Take,
    Waiting,
)
from dispatch.model.contract.role import Role
from dispatch.model.contract.worker import (
    Config,
    NodeCheck,
    RoleOrigin,
    Worker,
    settle_sandbox,
    stored_config,
    traits_of,
    worker_from_stored,
    written_part,
)
from dispatch.model.errors import BadInput
from dispatch.runner import process
from dispatch.runner.loading import load_code
from dispatch.runner.worker_mistakes import misspelt_methods, problems_of
from dispatch.snapshots.snapshot import SnapshotPaths
from dispatch.validation import Findings

_RESULT_CLASSES: Mapping[str, type] = {
    kind.__name__: kind for kind in (Completed, Failed, Waiting, Spawned, Stopped)
}


class WorkerAddress(TypedDict):
    """What a runner needs to build the worker."""

    # A Role, as JSON.
    role: dict[str, Any]
    # Where the role's snapshot is laid out.
    folder: str


class MethodRequest(WorkerAddress):
    method: str


class MethodReply(TypedDict):
    # A key of `_RESULT_CLASSES`, whose fields `value` then holds, or None for a plain value.
    result_class: str | None
    value: Any


class NodeFindings(TypedDict):
    problems: list[str]
    warnings: list[str]


class PreflightRequest(TypedDict):
    # A Role and its Cards, as JSON.
    role: dict[str, Any]
    cards: list[dict[str, Any]]
    # How the config's values were spelt in their file, from `spellings_of`.
    spellings: Any


class PreflightReply(TypedDict):
    config: dict[str, Any]
    paid: bool
    # The role's Sandbox as JSON, if it has one.
    sandbox: dict[str, Any] | None


_CHECK_NODE = RunnerFunction[WorkerAddress, NodeFindings]("dispatch.runner.own_workers:check_node")
_CALL_METHOD = RunnerFunction[MethodRequest, MethodReply]("dispatch.runner.own_workers:call_method")


class WorkerProxy(Worker[Config]):
    """Passes each call of the contract on to the real class in a runner."""

    def __init__(self, role: Role, config: Config, locate: SnapshotPaths) -> None:
        super().__init__(role, config, locate)
        self._address = WorkerAddress(role=role.model_dump(mode="json"), folder=str(locate.folder))

    def preflight_node(self, check: NodeCheck) -> None:
        findings = _CHECK_NODE(check, self._address)
        for message in findings["problems"]:
            check.problem(message)
        for message in findings["warnings"]:
            check.warn(message)

    def plan(self, card: Context) -> Any:
        return self._call("plan", card)

    def synthesize(self, card: Context) -> Completed | None:
        return self._call("synthesize", card)  # type: ignore[no-any-return]

    def submit(self, card: Context) -> Outcome:
        return self._call("submit", card)  # type: ignore[no-any-return]

    def poll(self, card: Context) -> Outcome:
        return self._call("poll", card)  # type: ignore[no-any-return]

    def cancel(self, card: Context) -> Stopped:
        return self._call("cancel", card)  # type: ignore[no-any-return]

    def _call(self, method: str, card: Context) -> Any:
        reply = _CALL_METHOD(card, {**self._address, "method": method})
        value = reply["value"]
        if reply["result_class"] is None:
            return value
        if reply["result_class"] == "Spawned":
            if self.role.sandbox:
                raise BadInput("a worker in a sandbox cannot spawn cards, which would run outside it")
            value["children"] = [_child_from_json(*child) for child in value["children"]]
        return _RESULT_CLASSES[reply["result_class"]](**value)


# The rest runs in a runner.


def describe(_: None, module: str) -> dict[str, Any]:
    # The proxy polls cards one by one.
    return traits_of(_worker_class(module)).model_dump() | {"polls_many": False}


def preflight(_: None, request: PreflightRequest) -> PreflightReply | None:
    """None if the class or its config is not valid."""
    role = Role.model_validate(request["role"])
    worker_class = _worker_class(role.module)
    check = _RemotePreflight(request["cards"])
    for message in misspelt_methods(worker_class):
        check.warn(message)
    if mistakes := list(problems_of(worker_class, is_live=role.mode == "live")):
        for message in mistakes:
            check.problem(message)
        return None
    findings = Findings()
    written = with_spellings(role.config, request["spellings"])
    config = findings.validate(
        worker_class.config_type, written_part(worker_class, written), context=check.locate
    )
    for problem in findings.problems:
        process.node.ask("problem", problem.message, problem.place)
    for warning in findings.warnings:
        process.node.ask("warn", warning.message, warning.place)
    if config is None:
        return None
    worker = worker_class(role, config, check.locate)
    settle_sandbox(worker, check)
    worker.preflight(check)
    sandbox = role.sandbox.model_dump(mode="json") if role.sandbox else None
    return {"config": stored_config(worker), "paid": worker.paid, "sandbox": sandbox}


def check_node(_: None, address: WorkerAddress) -> NodeFindings:
    findings = NodeFindings(problems=[], warnings=[])
    check = NodeCheck(process.node.ask, findings["problems"].append, findings["warnings"].append)
    _instantiate(address).preflight_node(check)
    return findings


def call_method(card: Context, request: MethodRequest) -> MethodReply:
    returned = getattr(_instantiate(request), request["method"])(card)
    if isinstance(returned, Spawned):
        children = [_child_to_json(child) for child in returned.children]
        return {"result_class": "Spawned", "value": vars(returned) | {"children": children}}
    if type(returned) in _RESULT_CLASSES.values():
        return {"result_class": type(returned).__name__, "value": returned}
    return {"result_class": None, "value": returned}


class _RemotePreflight:
    """Passes each call of `Preflight` on to the compiler's."""

    def __init__(self, cards: list[dict[str, Any]]) -> None:
        self.cards = [Card(**card) for card in cards]

    def locate(self, path: str | Path, *, ship: bool = True, code: bool = False) -> Path:
        return Path(process.node.ask("locate_at", path, ship, code))

    def ship(self, path: str | Path, *, code: bool = False) -> Path:
        return self.locate(path, code=code)

    def add_role(
        self, name: str, definition: Mapping[str, Any], like: str = "", origin: RoleOrigin | None = None
    ) -> None:
        process.node.ask("add_role", name, definition, like, origin and list(origin))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # Only a method's last argument is ever given by name.
        return lambda *arguments, **last: process.node.ask(name, *arguments, *last.values())


def _worker_class(module: str | None) -> type[Worker[Any]]:
    found = load_code(module or "")
    if not (isinstance(found, type) and issubclass(found, Worker)):
        raise BadInput(f"{module} is not a subclass of dispatch.Worker")
    return found


def _instantiate(address: WorkerAddress) -> Worker[Any]:
    role = Role.model_validate(address["role"])
    locate = SnapshotPaths(role, Path(address["folder"]))
    worker_class = _worker_class(locate.code(role.module or ""))
    return worker_from_stored(worker_class, role, locate)


def _child_to_json(child: Child) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The child's fields, and which of its values are a Take, as JSON cannot tell one from a mapping."""
    takes = [
        (field, name)
        for field in ("inputs", "folders")
        for name, value in getattr(child, field).items()
        if isinstance(value, Take)
    ]
    return asdict(child), takes


def _child_from_json(child: dict[str, Any], takes: list[list[str]]) -> Child:
    for field, name in takes:
        child[field][name] = Take(**child[field][name])
    return Child(**child)
