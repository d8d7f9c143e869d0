"""The worker contract. docs/reference/workers.md is its manual."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from dispatch.model.contract.card import Card, Signal
from dispatch.model.contract.context import Context, RunsCode
from dispatch.model.contract.outcomes import Completed, Estimate, Failed, Outcome, Stopped
from dispatch.model.contract.packages import top_package_of
from dispatch.model.contract.role import Role, Traits
from dispatch.model.contract.sandbox import Sandbox, SandboxNeeds
from dispatch.model.contract.services import Port
from dispatch.model.states import Mode


class Locator(Protocol):
    """Turns a path in a config into a path that is valid here: the source, or the node's snapshot."""

    def __call__(self, path: str | Path, *, ship: bool = True, code: bool = False) -> Path: ...


def _locating(**how: bool) -> Callable[[Any, ValidationInfo], Any]:
    def locate(value: Any, info: ValidationInfo) -> Any:
        if info.context and isinstance(value, str | Path):
            return info.context(value, **how)
        return value

    return locate


def _locate_code(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    source, _, name = value.rpartition(":")
    if not source or not name.isidentifier():
        raise ValueError(f'"{value}" should look like "file.py:name" or "package.module:name"')
    if info.context is None:
        return value
    # A string from a runtime map knows which file held it. A slice of it would not, so `with_text` makes the parts.
    written = getattr(value, "with_text", str)
    if source.endswith(".py"):
        file = info.context(written(source), code=True)
        if package_folder := top_package_of(file):
            info.context(package_folder)
        return f"{file}:{name}"
    package = source.partition(".")[0]
    for candidate in (f"{package}.py", package):
        beside = info.context(written(candidate), ship=False)
        if beside.exists():
            info.context(beside.parent, code=True)
    return value


# A file or folder that travels with the run.
ShippedPath = Annotated[Path, BeforeValidator(_locating())]
# A path that is made absolute at submit and looked up on the node.
NodePath = Annotated[Path, BeforeValidator(_locating(ship=False))]
# "file.py:name" or "package.module:name". The folder around the code travels with the run.
CodeRef = Annotated[str, BeforeValidator(_locate_code)]


class Config(BaseModel):
    """The keys that every role's `config` takes. A worker's own config adds to them."""

    model_config = ConfigDict(extra="allow")

    deadline_ms: int | None = Field(None, gt=0)
    mock_evidence_dir: ShippedPath | None = None
    mock_evidence_file: ShippedPath | None = None
    complete_when_file: NodePath | None = None


class RoleOrigin(NamedTuple):
    """Where the user wrote what a role was made from, if that is no runtime map. Its problems are reported there."""

    file: str = ""
    # The key in that file which stands for the role's config.
    key: str = ""
    # What that file calls the config's keys, where it differs.
    renamed: Mapping[str, str] = {}


class Preflight(Protocol):
    """What `Worker.preflight` can ask and say while a run is compiled."""

    @property
    def cards(self) -> Sequence[Card]:
        """The stages bound to this role, with placeholders for their inputs."""

    def problem(self, message: str, key: str = "") -> None:
        """Refuse the run. `key` is the config key at fault."""

    def warn(self, message: str, key: str = "") -> None:
        """Tell the user, and go on."""

    def map_section(self, name: str) -> Mapping[str, Any]:
        """A top-level section of the runtime map. `Worker.path` resolves the paths in it."""

    def setting(self, name: str) -> Any:
        """A top-level value or table of dispatch.toml, or None. "project" gives that file's folder."""

    def recorded(self, key: str) -> Any:
        """What was prepared under this key in the run that a replay's map was made from, or None."""

    def ship(self, path: str | Path, *, code: bool = False) -> Path:
        """Send a file or folder with the role; with `code`, the folder around it too."""

    def exclude(self, path: str | Path, role: str = "") -> None:
        """Keep a file or folder out of this role's snapshot, or out of that of `role` and all that it spawns."""

    def secret(self, variable: str) -> None:
        """Declare that this variable holds a key: the role may read it, and it is kept out of the store."""

    def use_role(self, name: str, key: str = "") -> None:
        """Declare that this role spawns cards for another role of the map."""

    def add_role(
        self, name: str, definition: Mapping[str, Any], like: str = "", origin: RoleOrigin | None = None
    ) -> None:
        """Define a role for children, as a runtime map would. The map's entry of that name overrides it.

        It starts from the map's role `like`, or else from this role's mode, env, python, mounts and sandbox.
        A role named NAME@VARIANT takes the map's entry NAME too.
        """


@dataclass
class NodeCheck(RunsCode):
    """What `Worker.preflight_node` can do and say. Code run from here gets None as its context."""

    _port: Port
    problem: Callable[[str], None]
    warn: Callable[[str], None]


ConfigT = TypeVar("ConfigT", bound=Config)


class Worker(Generic[ConfigT]):
    """One kind of work. An instance serves one role, from many threads at once.

    Attributes:
        config_type: The model of its role's config, which it reads as `self.config`. Undeclared keys are errors.
        prepared_type: The model of what `preflight` works out from the config, and sets as `self.prepared`.
            Every node gets that. Users do not write its keys.
        queue, default_mode: For a role that names none.
        coordinates: True for parents, gates and reports. They really run in mock mode, and cost nothing themselves.
        spawns_in_dry_run: True for a coordinator that also runs in a dry run, so that its children show their plans.
        paid: False for work that never costs money, which a budget then leaves alone. `preflight` may set it.
        reads_settings: Whether dispatch.toml may have a table named after this worker, for `Preflight.setting`.
        preload: Installed modules to import before runners are forked, so that they share the time and memory.
        why_no_sandbox: Why a sandbox cannot confine this work, if it cannot. A role that asks for one is refused.
        has_own_sandbox: True if it reads `role.sandbox` and confines code by itself. Its runners then stay outside.
        takes_container: Whether it runs its work in `role.container`. Otherwise a role that has one is refused.
        location_inputs: The inputs that it takes for a path or a URL. A token's holder cannot choose their values.
        fixed_keys: The keys of its config, or of what it has prepared, whose change `retry --refresh` refuses
            while it has work left.
        lookup_keys: The keys of its config that hold tables in which `preflight` looks things up. Only what it
            found counts for reuse.
        environment: The role's variables. In a node, os.environ is not the run's.
    """

    # `class Mine(Worker[MyConfig])` sets it too.
    config_type: ClassVar[type[Config]] = Config
    prepared_type: ClassVar[type[BaseModel] | None] = None
    prepared: Any = None
    queue: ClassVar[str] = "default"
    default_mode: ClassVar[Mode] = "live"
    coordinates: ClassVar[bool] = False
    spawns_in_dry_run: ClassVar[bool] = False
    paid: bool = True
    reads_settings: ClassVar[bool] = False
    preload: ClassVar[Sequence[str]] = ()
    why_no_sandbox: ClassVar[str] = ""
    has_own_sandbox: ClassVar[bool] = False
    takes_container: ClassVar[bool] = False
    location_inputs: ClassVar[tuple[str, ...]] = ()
    fixed_keys: ClassVar[tuple[str, ...]] = ()
    lookup_keys: ClassVar[tuple[str, ...]] = ()
    environment: Mapping[str, str] = os.environ

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.config_type is not Config or "config_type" in vars(cls):
            return
        for base in vars(cls).get("__orig_bases__", ()):
            named = get_args(base)[0] if get_origin(base) is Worker else None
            if isinstance(named, type) and issubclass(named, Config):
                cls.config_type = named

    def __init__(self, role: Role, config: ConfigT, locate: Locator) -> None:
        self.role = role
        self.config = config
        self._locate = locate

    def path(self, written: str | Path) -> Path:
        """Where a shipped file is on this machine. A relative path starts at the role's own file."""
        return self._locate(written)

    @property
    def code_folder(self) -> Path:
        """Where the role's runners start: its file's folder within the snapshot."""
        return self._locate(self.role.home_folder)

    @property
    def shares_runners(self) -> bool:
        """Whether a runner may serve other runs too. Only if it runs none of the user's code, and keeps no state."""
        return False

    @property
    def sandboxed_by_default(self) -> bool:
        """True if, with this config, a model writes the code or picks the commands. The role can say otherwise."""
        return False

    def sandbox_needs(self) -> SandboxNeeds:
        """On each node: what its runners need in a sandbox, beyond the system, their interpreter and the snapshot."""
        return SandboxNeeds()

    def sandbox_models(self, card: Context) -> list[Any]:
        """The models that this card's code may call from its sandbox, besides those in `role.sandbox.models`."""
        return []

    def preflight(self, check: Preflight) -> None:
        """At submit, in every mode. It may resolve the paths and models in `self.config`, and set `self.prepared`."""

    def preflight_node(self, check: NodeCheck) -> None:
        """On each node, before it takes the role's first live card."""

    def plan(self, card: Context) -> Any:
        """What `submit` would send or run, as JSON. No side effects."""
        return {"worker": self.role.worker, "instruction": card.instruction, "inputs": card.inputs}

    def estimate(self, card: Context, plan: Any) -> Estimate | None:
        """For a dry run's forecast: what this plan would cost.

        Only an installed worker is asked, and not if the role has `cost_per_card_usd`.
        """
        return None

    def synthesize(self, card: Context) -> Completed | None:
        """A mock result in this worker's own shape, where evidence would not do."""
        return None

    def submit(self, card: Context) -> Outcome:
        """Begin the attempt. After a lost lease it is called again with the same idempotency key."""
        raise NotImplementedError

    def poll(self, card: Context) -> Outcome:
        """Continue after `Waiting` or `Spawned`."""
        return Failed("WORKER_ERROR", f"{type(self).__name__} waited, but has no poll method")

    def poll_many(self, cards: Sequence[Context]) -> Iterable[Outcome]:
        """Override to answer a role's due polls with one outside call. One outcome per card, in order."""
        return [self.poll(card) for card in cards]

    def cancel(self, card: Context) -> Stopped:
        """Override to stop outside work after a cancel, a deadline or a failure. A new attempt waits for it.

        The attempt may have no handle yet.
        """
        return Stopped("nothing to stop")

    @classmethod
    def diagnose(cls) -> Iterable[tuple[str, bool, str]]:
        """For `dispatch doctor`: each thing that this work needs, whether this machine has it, and a detail."""
        return ()

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        """Reasons to refuse a person's move before it is stored. The card's inputs are not filled in."""
        return ()


def sandbox_of(worker: Worker[Any]) -> Sandbox | None:
    """What the role says, or else the worker's default."""
    if worker.role.sandbox is None and worker.sandboxed_by_default:
        return Sandbox()
    return worker.role.sandbox or None


def settle_sandbox(worker: Worker[Any], check: Preflight) -> None:
    """Before `preflight`, which then finds the role's sandbox in `role.sandbox`, and may add to it."""
    if sandbox := sandbox_of(worker):
        worker.role.sandbox = sandbox
        if why := _why_not(worker, sandbox):
            check.problem(f"cannot have this sandbox: {why}")


def _why_not(worker: Worker[Any], sandbox: Sandbox) -> str:
    if worker.has_own_sandbox:
        return "" if sandbox == Sandbox() else "its worker has one of its own, so it takes only true or false"
    if worker.coordinates:
        return "it only coordinates. Give the sandbox to the roles that do its work."
    return worker.why_no_sandbox


def stored_config(worker: Worker[Any]) -> dict[str, Any]:
    """What a role keeps after preflight, for `worker_from_stored`."""
    parts = filter(None, [worker.config, worker.prepared])
    dumped = [part.model_dump(mode="json", by_alias=True, exclude_defaults=True) for part in parts]
    return {key: value for part in dumped for key, value in part.items()}


def worker_from_stored(worker_class: type[Worker[Any]], role: Role, locate: Locator) -> Worker[Any]:
    config = worker_class.config_type.model_validate(written_part(worker_class, role.config), context=locate)
    worker = worker_class(role, config, locate)
    if worker_class.prepared_type:
        worker.prepared = worker_class.prepared_type.model_validate(role.config, context=locate)
    return worker


def written_part(worker_class: type[Worker[Any]], config: Any) -> Any:
    """A stored role holds what was prepared too, and so does a replay's map."""
    if worker_class.prepared_type is None or not isinstance(config, dict):
        return config
    written = copy(config)
    for key in worker_class.prepared_type.model_fields:
        written.pop(key, None)
    return written


def traits_of(worker: type[Worker[Any]]) -> Traits:
    return Traits(
        queue=worker.queue,
        default_mode=worker.default_mode,
        coordinates=worker.coordinates,
        spawns_in_dry_run=worker.spawns_in_dry_run,
        paid=worker.paid,
        cancels=worker.cancel is not Worker.cancel,
        polls_many=worker.poll_many is not Worker.poll_many,
        preload=list(worker.preload),
        location_inputs=list(worker.location_inputs),
        fixed_keys=list(worker.fixed_keys),
        lookup_keys=list(worker.lookup_keys),
    )
