"""What a worker, or a user's function, can do during one call.

Every service is one JSON request through a port, so the same class serves in a node and in a runner.
"""

import base64
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar

from dispatch.model import bounds
from dispatch.model.contract.card import Card, Result, Signal
from dispatch.model.contract.checkout import Checkout, is_checkout
from dispatch.model.contract.services import Port, Services, services_through
from dispatch.model.errors import BadInput
from dispatch.model.states import State

RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")


class CommandRequest(TypedDict):
    argv: list[str]
    env: dict[str, str | None]
    cwd: str | None
    stdin: str


class CommandReply(TypedDict):
    returncode: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class CommandResult:
    returncode: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Budget:
    limit_usd: float | None
    spent_usd: float


@dataclass(frozen=True)
class Records:
    """A namespace of JSON values that are written once."""

    _services: Services
    _namespace: str
    _shared: bool

    def get(self, key: str) -> Any:
        return self._services.get_record(self._namespace, self._shared, key)

    def put(self, key: str, value: Any) -> Any:
        """Store the value unless the key is taken, and return what the key holds."""
        return self._services.put_record(self._namespace, self._shared, key, value)

    def scan(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Keys and values, oldest first."""
        after = 0
        while page := self._services.scan_records(self._namespace, self._shared, prefix, after):
            yield from ((key, value) for _, key, value in page)
            after = page[-1][0]


class RunsCode:
    """Starts code in a supervised runner, which is killed with all it started if the call must end."""

    _port: Port

    def run(self, target: str, payload: Any = None, *, timeout: float | None = None) -> Any:
        """Call `target(context, payload)`, named as `module:function`, and return its JSON value.

        Raises CodeFailed if it raises, crashes or outlasts `timeout`; Retryable passes through.
        """
        return self._port("run", target, payload, timeout)

    def run_command(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str | None] | None = None,
        cwd: Path | None = None,
        stdin: str = "",
        timeout: float | None = None,
    ) -> CommandResult:
        """Run a program without a shell. `env` adds to the role's variables; None removes one."""
        request = CommandRequest(
            argv=list(argv), env=dict(env or {}), cwd=str(cwd) if cwd else None, stdin=stdin
        )
        return CommandResult(**_RUN_COMMAND(self, request, timeout=timeout))


@dataclass(frozen=True)
class RunnerFunction(Generic[RequestT, ReplyT]):
    """A function that is called in a runner, with the types of its request and its reply. Both travel as JSON.

    It is named as `module:function`, so that a node need not import what only the runner needs.
    """

    target: str

    def __call__(self, caller: RunsCode, request: RequestT, *, timeout: float | None = None) -> ReplyT:
        reply: ReplyT = caller.run(self.target, request, timeout=timeout)
        return reply


_RUN_COMMAND = RunnerFunction[CommandRequest, CommandReply]("dispatch.runner.entries:run_command")


@dataclass(kw_only=True)
class Context(Card, RunsCode):
    """The card, and the services of the node that holds its lease. Once that is lost, a write raises Interrupted.

    In a sandbox, `fetch` and `attach` take only references that the card was handed or has saved, and `records` are
    the card's own. Other cards' results, shared records, `run_folder` and other roles' limits are refused there.

    Attributes:
        run_id, path, role, mode, attempt: Which card this is, and which try at it.
        instruction, params, inputs, item, parameters: What it is asked.
        folders: References by name. `folder(name)` gives the files.
        handle: What this attempt's last `Waiting` or `Spawned` left.
        checkpointed: What this attempt last gave to `checkpoint`.
        signal: A person's answer to a `Waiting` for approval or evidence.
    """

    _port: Port = field(repr=False)

    @property
    def _services(self) -> Services:
        return services_through(self._port)

    @property
    def goal(self) -> str:
        """The run's `--goal`."""
        return self._services.goal()

    @property
    def environment(self) -> Mapping[str, str]:
        """The role's variables, as its runners have them. In a node, os.environ is not the run's."""
        return dict(self._services.environment())

    @property
    def named_variables(self) -> list[str]:
        """The names in the role's `env`."""
        return list(self._services.named_variables())

    def log(self, text: str) -> None:
        """Add a line to the card's log."""
        self._services.log(text + "\n")

    def checkpoint(self, state: Any) -> None:
        """Keep a JSON value that this attempt finds as `checkpointed` if it has to resume."""
        self._services.checkpoint(state)
        self.checkpointed = state

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise Interrupted as soon as the call must end."""
        self._services.sleep(seconds)

    # Money and limits

    def charge(self, usd: float | None, model: str | None = None) -> None:
        """Record cost as it is incurred. None says that something was bought at an unknown price.

        `dispatch costs` sums charges by their `model`.
        """
        self._services.charge(usd, None if model is None else str(model))

    def budget(self) -> Budget:
        """The run's `limit_usd`, which is None without a budget, and its `spent_usd`."""
        return Budget(*self._services.budget())

    def throttle(self, name: str | None = None, per_minute: float | None = None) -> None:
        """Call before each paid request: waits for the fleet's turn, and raises BudgetExhausted.

        The name and the rate default to the role's limits.
        """
        self._services.throttle(name, per_minute)

    def back_off(self, seconds: float, name: str | None = None) -> None:
        """Hold every node's requests and new cards under this limit name, as after a 429."""
        self._services.back_off(seconds, name)

    # Files

    @property
    def workdir(self) -> Path:
        """A private folder, removed when the call ends."""
        return Path(self._services.workdir())

    @property
    def run_folder(self) -> Path:
        """The run's folder on this node."""
        return Path(self._services.run_folder())

    def save(self, content: bytes | os.PathLike[str] | str, *, copy_of: str | None = None) -> str:
        """Put bytes, or the file or folder at a path, in the store and return a reference.

        `copy_of` names the card's folder that the path began as. A git folder is then saved as one, or refused.
        """
        if not isinstance(content, bytes):
            return self._services.save_path(str(Path(content).absolute()), copy_of)
        if len(content) > bounds.FILE_BYTES:
            raise BadInput(f"the content is larger than the limit of {bounds.megabytes(bounds.FILE_BYTES)}")
        if len(content) <= bounds.CHUNK_BYTES:
            return self._services.save_bytes(base64.b64encode(content).decode())
        # The node would hold a request whole, and several times over. A file it reads a little at a time.
        file = self.workdir / f".saving-{os.urandom(8).hex()}"
        try:
            file.write_bytes(content)
            # Any other mode would become part of the reference.
            file.chmod(0o644)
            return self._services.save_path(str(file))
        finally:
            file.unlink(missing_ok=True)

    def attach(self, name: str, content: bytes | os.PathLike[str] | str) -> str:
        """Save content as an artifact of the result, or the failure, with which this call ends."""
        reference = self.save(content)
        self._services.attach(name, reference)
        return reference

    def fetch(self, reference: str) -> Path:
        """A private copy of a saved file or folder, removed when the call ends."""
        return Path(self._services.fetch(reference))

    def folder(self, name: str) -> Path:
        """A private copy of a folder that the card was handed."""
        reference = self.folders[name]
        # Two names for the same content get a copy each.
        first = next(each for each, given in self.folders.items() if given == reference)
        return Path(self._services.fetch(reference, "" if name == first else name))

    def checkout(self, name: str) -> Checkout | None:
        """The state in which the card was handed this folder, or None if it is no git folder."""
        reference = self.folders[name]
        return Checkout(**self._services.checkout(reference)) if is_checkout(reference) else None

    def attach_checkouts(self) -> None:
        """Attach each of the card's git folders as it is now, unless an artifact has its name already."""
        self._services.attach_checkouts()

    # Other cards

    def children(self, *, prefix: str = "", state: State | None = None) -> Iterator[Result]:
        """The children whose key starts with `prefix`, in the order spawned, read page by page."""
        return self._results(None, self.path, prefix, state)

    def child(self, key: str) -> Result | None:
        """The child with this key, or None if there is none."""
        result = self.result(f"{self.path}/{key}")
        # A key may have slashes, and a path alone does not say where the parent's part ends.
        return replace(result, key=key) if result else None

    def child_counts(self) -> dict[str, int]:
        """How many children are in each state."""
        return self._services.child_counts()

    def cancel_children(self, keys: Sequence[str]) -> None:
        """Cancel children whose results are no longer wanted. A retry of the run leaves them alone."""
        self._services.cancel_children(list(keys))

    def results(
        self, parent: str | None = None, *, run_id: str | None = None, prefix: str = ""
    ) -> Iterator[Result]:
        """The stages, or the children of the card at `parent`, of this run or another."""
        return self._results(run_id, parent, prefix, None)

    def result(self, path: str, *, run_id: str | None = None) -> Result | None:
        """The card at this path, or None if there is none. A stage that was revised gives its accepted try."""
        found = self._services.result(run_id, path)
        return Result(**found) if found else None

    def fingerprint(self, role: str) -> str:
        """A hash of a role's worker, config and code, for cache keys."""
        return self._services.fingerprint(role)

    def records(self, namespace: str, *, shared: bool = False) -> Records:
        """Records of this run or, if `shared`, of the whole store.

        A card's records in the run outlast its attempts, but are deleted when it is redone with other inputs.
        """
        return Records(self._services, namespace, shared)

    def _results(
        self, run_id: str | None, parent: str | None, prefix: str, state: State | None
    ) -> Iterator[Result]:
        after = 0
        while page := self._services.results(run_id, parent, prefix, state, after):
            yield from (Result(**result) for _, result in page)
            after = page[-1][0]


_CARD_FIELDS = [each.name for each in fields(Card)]


def card_to_json(card: Card) -> dict[str, Any]:
    values = {name: getattr(card, name) for name in _CARD_FIELDS}
    if card.signal:
        values["signal"] = asdict(card.signal)
    return values


def context_from_json(card: Mapping[str, Any], port: Port) -> Context:
    signal = card.get("signal")
    return Context(**{**card, "signal": signal and Signal(**signal)}, _port=port)
