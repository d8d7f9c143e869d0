"""This machine's fleet, as commands see it: files in the home folder that name its processes and its size."""

import fcntl
import hmac
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil
from pydantic import BaseModel, ValidationError

from dispatch.model.scrub import looks_secret
from dispatch.settings import Settings


class Process(BaseModel):
    pid: int
    # A process id is reused; with its start time it is not.
    started_at: float

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid=pid, started_at=psutil.Process(pid).create_time())

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            found = psutil.Process(self.pid)
            if abs(found.create_time() - self.started_at) < 2 and found.status() != psutil.STATUS_ZOMBIE:
                return found
        return None


class FleetState(BaseModel):
    supervisor: Process | None = None
    # Every supervisor and node that may be alive, those still draining included.
    processes: list[Process] = []
    # Set by `up` and `scale`: the fleet stays when there is no work.
    stays_up: bool = False
    # Set by `down`: looking at a run does not bring the fleet back.
    was_stopped: bool = False
    slots: int | None = None
    # Queues with nodes of their own: the least and the most slots.
    scale: dict[str, tuple[int, int]] = {}
    # Salted hashes of what the supervisor was started with.
    salt: str = ""
    surroundings: dict[str, str] = {}

    @property
    def is_running(self) -> bool:
        return bool(self.supervisor and self.supervisor.find())


class LocalFleet:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.home / "fleet"
        self.log_file = self._folder / "log.jsonl"

    def read(self) -> FleetState:
        try:
            return FleetState.model_validate_json((self._folder / "state.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return FleetState()

    @contextmanager
    def editing(self) -> Iterator[FleetState]:
        """The state under a lock, so that two commands start one fleet and none is left without."""
        self._settings.make_home()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            state = self.read()
            before = state.model_dump()
            yield state
            if state.model_dump() != before:
                state.processes = [each for each in state.processes if each.find()]
                draft = self._folder / "state.new"
                draft.write_text(state.model_dump_json())
                draft.replace(self._folder / "state.json")

    def ensure(self, named_variables: Collection[str] | None = None) -> None:
        """Start a fleet unless one runs. Given a run's variables, also replace one that has other values."""
        with self.editing() as state:
            self._ensure(state, named_variables)

    def up(self, slots: int | None, scale: Mapping[str, tuple[int, int]]) -> FleetState:
        with self.editing() as state:
            state.stays_up, state.slots = True, slots or state.slots
            state.scale |= scale
            self._ensure(state, ())
        return state

    def down(self) -> int:
        """Drain and stop every process of the fleet, wait for that, and return how many there were."""
        with self.editing() as state:
            processes = list(state.processes)
            state.supervisor, state.stays_up, state.was_stopped, state.slots, state.scale = (
                None,
                False,
                True,
                None,
                {},
            )
        alive = [found for each in processes if (found := each.find())]
        for process in alive:
            with suppress(psutil.Error):
                process.terminate()
        kill_at = time.monotonic() + self._settings.grace_seconds + 15
        while left := [found for each in processes if (found := each.find())]:
            for process in left if time.monotonic() > kill_at else ():
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        return len(alive)

    def _ensure(self, state: FleetState, named_variables: Collection[str] | None) -> None:
        if state.is_running and (named_variables is None or not self._differs(state, named_variables)):
            return
        state.salt, state.was_stopped = secrets.token_hex(16), False
        state.surroundings = self._surroundings(state.salt)
        self._settings.project.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("ab") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "dispatch.fleet.supervisor"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._settings.project,
                env=os.environ | self._settings.as_environment(),
                start_new_session=True,
            )
        # An earlier supervisor sees that it has been replaced, and lets its nodes drain.
        state.supervisor = Process.of(supervisor.pid)
        state.processes.append(state.supervisor)
        # It outlives us on purpose, so Popen must not warn about it.
        supervisor.returncode = 0

    def _differs(self, state: FleetState, named_variables: Collection[str]) -> bool:
        ours = self._surroundings(state.salt)
        deciding = [
            name for name in ours if name.startswith(" ") or name in named_variables or looks_secret(name)
        ]
        return any(ours[name] != state.surroundings.get(name) for name in deciding)

    def _surroundings(self, salt: str) -> dict[str, str]:
        # No variable's name starts with a space.
        settings = self._settings.model_dump_json(
            include={"store_url", "broker_url", "webhook_url", "mounts", "preload"}
        )
        values = self._settings.environment() | {" interpreter": sys.prefix, " settings": settings}
        return {
            name: hmac.digest(salt.encode(), os.fsencode(value), "sha256").hex()[:16]
            for name, value in values.items()
        }
