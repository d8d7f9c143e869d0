"""A user's own worker class, named by a role's `module`. It lives in runners; the engine holds a stand-in."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dispatch.files.spelling import with_spellings
from dispatch.model.card import Card
from dispatch.model.context import Context
from dispatch.model.errors import BadInput
from dispatch.model.outcomes import Child, Completed, Failed, Outcome, Spawned, Stopped, Take, Waiting
from dispatch.model.role import Role
from dispatch.model.worker import (
    Config,
    NodeCheck,
    RoleOrigin,
    Worker,
    stored_config,
    traits_of,
    worker_from_stored,
    written_part,
)
from dispatch.runner import process
from dispatch.runner.loading import load_code
from dispatch.snapshots import SnapshotPaths
from dispatch.validation import Findings

_HERE = "dispatch.runner.own_workers"
_RETURNED: Mapping[str, type] = {
    kind.__name__: kind for kind in (Completed, Failed, Waiting, Spawned, Stopped)
}


class StandIn(Worker[Config]):
    """Passes each call of the contract on to the real class in a runner."""

    def __init__(self, role: Role, config: Config, locate: SnapshotPaths) -> None:
        super().__init__(role, config, locate)
        self._whereabouts = {"role": role.model_dump(mode="json"), "folder": locate.folder}

    def preflight_node(self, check: NodeCheck) -> None:
        for kind, message in check.run(f"{_HERE}:check_node", self._whereabouts):
            getattr(check, kind)(message)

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
        kind, value = card.run(f"{_HERE}:call", self._whereabouts | {"method": method})
        if kind == "Spawned":
            value["children"] = [_child_from_json(*child) for child in value["children"]]
        return _RETURNED[kind](**value) if kind else value


# The rest runs in a runner.


def describe(_: None, module: str) -> dict[str, Any]:
    # The stand-in polls cards one by one.
    return traits_of(_worker_class(module)).model_dump() | {"polls_many": False}


def preflight(_: None, request: dict[str, Any]) -> dict[str, Any] | None:
    role = Role.model_validate(request["role"])
    worker_class, check, findings = _worker_class(role.module), _RemotePreflight(request["cards"]), Findings()
    written = with_spellings(role.config, request["spellings"])
    config = findings.validate(
        worker_class.config_type, written_part(worker_class, written), context=check.locate
    )
    for report, found in (("problem", findings.problems), ("warn", findings.warnings)):
        for each in found:
            process.channel.ask(report, each.message, each.place)
    if config is None:
        return None
    worker = worker_class(role, config, check.locate)
    worker.preflight(check)
    return {"config": stored_config(worker), "paid": worker.paid}


def check_node(_: None, whereabouts: dict[str, Any]) -> list[tuple[str, str]]:
    said: list[tuple[str, str]] = []
    check = NodeCheck(
        process.channel.ask,
        lambda text: said.append(("problem", text)),
        lambda text: said.append(("warn", text)),
    )
    _instantiate(whereabouts).preflight_node(check)
    return said


def call(card: Context, request: dict[str, Any]) -> tuple[str | None, Any]:
    returned = getattr(_instantiate(request), request["method"])(card)
    if isinstance(returned, Spawned):
        return "Spawned", replace(returned, children=[_child_to_json(child) for child in returned.children])  # type: ignore[misc]
    return type(returned).__name__ if type(returned) in _RETURNED.values() else None, returned


class _RemotePreflight:
    def __init__(self, cards: list[dict[str, Any]]) -> None:
        self.cards = [Card(**card) for card in cards]

    def locate(self, path: str | Path, *, ship: bool = True, code: bool = False) -> Path:
        return Path(process.channel.ask("locate_at", path, ship, code))

    def ship(self, path: str | Path, *, code: bool = False) -> Path:
        return self.locate(path, code=code)

    def add_role(
        self, name: str, definition: Mapping[str, Any], like: str = "", origin: RoleOrigin | None = None
    ) -> None:
        process.channel.ask("add_role", name, definition, like, origin and list(origin))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # Only a method's last argument is ever given by name.
        return lambda *arguments, **last: process.channel.ask(name, *arguments, *last.values())


def _worker_class(module: str | None) -> type[Worker[Any]]:
    found = load_code(module or "")
    if not (isinstance(found, type) and issubclass(found, Worker)):
        raise BadInput(f"{module} is not a subclass of dispatch.Worker")
    return found


def _instantiate(whereabouts: dict[str, Any]) -> Worker[Any]:
    role = Role.model_validate(whereabouts["role"])
    locate = SnapshotPaths(role, Path(whereabouts["folder"]))
    worker_class = _worker_class(locate.code(role.module or ""))
    return worker_from_stored(worker_class, role, locate)


def _child_to_json(child: Child) -> tuple[dict[str, Any], list[tuple[str, str]]]:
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
