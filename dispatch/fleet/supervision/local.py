"""This machine's fleet, as commands see it: files in the home folder that name its processes and its size."""

import fcntl
import json
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TypedDict

import psutil

from dispatch import disks, versions
from dispatch.fleet.supervision import start_failures
from dispatch.model.contract.card import digest
from dispatch.model.security.environment import base_environment
from dispatch.settings import Settings

# What a node needs for itself and its connections, beside the base set. Runs bring their own variables.
_NODE_PREFIXES = ("DISPATCH_", "PG", "KRB5", "PYTHON", "LD_", "DYLD_")
# A fleet that was started with other values of these is replaced.
_DECIDING_PREFIXES = ("DISPATCH_WEBHOOK_SECRET", "PG", "PYTHONPATH", "SSL_CERT_")


@dataclass
class ProcessId:
    pid: int
    # A process id is reused; with its start time it is not.
    started_at: float

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        return cls(pid=pid, started_at=psutil.Process(pid).create_time())

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            found = psutil.Process(self.pid)
            if abs(found.create_time() - self.started_at) < 2 and found.status() != psutil.STATUS_ZOMBIE:
                return found
        return None


class NodeOrder(TypedDict):
    """What the supervisor tells a node, as a line of JSON on its stdin."""

    slots: int
    # The queues that it must leave to other nodes.
    excluded: list[str]


@dataclass
class FleetState:
    supervisor: ProcessId | None = None
    # Every supervisor and node that may be alive, those still draining included.
    processes: list[ProcessId] = field(default_factory=list)
    # Set by `up` and `scale`: the fleet stays when there is no work.
    stays_up: bool = False
    # Set by `down`: looking at a run does not bring the fleet back.
    was_stopped: bool = False
    slots: int | None = None
    # Queues with nodes of their own: the least and the most slots.
    scale: dict[str, tuple[int, int]] = field(default_factory=dict)
    # A salted hash of what the supervisor was started with.
    salt: str = ""
    started_with: str = ""
    # The size of the log when the fleet was started.
    log_offset: int = 0

    @classmethod
    def from_json(cls, text: bytes) -> "FleetState":
        stored = json.loads(text)
        # Another version of Dispatch may have written more.
        state = cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        state.supervisor = ProcessId(**stored["supervisor"]) if state.supervisor else None
        state.processes = [ProcessId(**each) for each in stored["processes"]]
        state.scale = {queue: (least, most) for queue, (least, most) in state.scale.items()}
        return state

    @property
    def is_running(self) -> bool:
        return bool(self.supervisor and self.supervisor.find())


class LocalFleet:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.home / "fleet"
        self.log_file = self._folder / "log.jsonl"

    @property
    def working_folder(self) -> Path:
        return self._settings.project if self._settings.project.is_dir() else self._settings.home

    def why_failing(self) -> str | None:
        """Why its nodes do not start, or cannot work. None if nothing is known to be wrong."""
        # On a full disk, the log cannot say.
        if why := disks.why_full(*self._settings.written_folders):
            return why
        state = self.read()
        failure = start_failures.last_failure(self.log_file, state.log_offset) if state.supervisor else None
        return failure and self._settings.scrubber().prose(failure)

    def read(self) -> FleetState:
        try:
            return FleetState.from_json((self._folder / "state.json").read_bytes())
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return FleetState()

    @contextmanager
    def editing(self) -> Iterator[FleetState]:
        """The state under a lock, so that two commands start one fleet and none is left without."""
        self._settings.private_folder("fleet")
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            state = self.read()
            before = asdict(state)
            yield state
            if asdict(state) != before:
                state.processes = [each for each in state.processes if each.find()]
                draft = self._folder / "state.new"
                draft.write_text(json.dumps(asdict(state)))
                draft.replace(self._folder / "state.json")

    def ensure(self, *, replace_stale: bool = False) -> None:
        """Start a fleet unless one runs. A stale one differs from us in its code, interpreter, store or webhook."""
        with self.editing() as state:
            self._ensure(state, replace_stale)

    def up(self, slots: int | None, scale: Mapping[str, tuple[int, int]]) -> FleetState:
        with self.editing() as state:
            state.stays_up = True
            state.slots = slots or state.slots
            state.scale |= scale
            # Whoever asks anew may have mended what failed before.
            state.log_offset = self.log_file.stat().st_size if self.log_file.exists() else 0
            self._ensure(state, replace_stale=True)
        return state

    def down(self) -> int:
        """Drain and stop every process of the fleet, wait for that, and return how many there were."""
        with self.editing() as state:
            processes = list(state.processes)
            state.supervisor = None
            state.stays_up = False
            state.was_stopped = True
            state.slots = None
            state.scale = {}
        alive = _still_alive(processes)
        _send_signal(alive, signal.SIGTERM)
        kill_at = time.monotonic() + self._settings.grace_seconds + 15
        while left := _still_alive(processes):
            if time.monotonic() > kill_at:
                _send_signal(left, signal.SIGKILL)
            time.sleep(0.05)
        return len(alive)

    def _ensure(self, state: FleetState, replace_stale: bool) -> None:
        if state.is_running and not (replace_stale and state.started_with != self._hash(state.salt)):
            return
        # This loads the cryptography, which a command that only reads the state does not need.
        from dispatch.fleet.environments import FALLBACK, Environment, KeptEnvironments

        state.was_stopped = False
        state.salt = secrets.token_hex(16)
        state.started_with = self._hash(state.salt)
        KeptEnvironments(self._settings).keep(FALLBACK, Environment.here(self._settings))
        with self.log_file.open("ab") as log:
            # If the last supervisor crashed, the next may do so too, and its reason should stay in sight.
            if state.supervisor is None or state.is_running:
                state.log_offset = log.tell()
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "dispatch.fleet"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.working_folder,
                env=self._nodes_environment(),
                start_new_session=True,
            )
        # An earlier supervisor sees that it has been replaced, and lets its nodes drain.
        state.supervisor = ProcessId.of(supervisor.pid)
        state.processes.append(state.supervisor)
        # It outlives us on purpose, so Popen must not warn about it.
        supervisor.returncode = 0

    def _nodes_environment(self) -> dict[str, str]:
        """No project's keys, so that a worker which reads os.environ cannot use another run's."""
        variables = self._settings.environment()
        own = {name: value for name, value in variables.items() if name.startswith(_NODE_PREFIXES)}
        return base_environment(variables) | own | self._settings.as_environment()

    def _hash(self, salt: str) -> str:
        names = ("store_url", "broker_url", "webhook_url", "board_url")
        settings = {name: getattr(self._settings, name) for name in names}
        deciding = {
            name: value
            for name, value in self._settings.environment().items()
            if name.startswith(_DECIDING_PREFIXES) or name.upper().endswith("_PROXY")
        }
        return digest([salt, sys.prefix, versions.code_stamp(), settings, deciding])


def _still_alive(processes: list[ProcessId]) -> list[psutil.Process]:
    return list(filter(None, (each.find() for each in processes)))


def _send_signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
