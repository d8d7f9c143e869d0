"""What a run takes from the place where it was submitted, and how the local fleet keeps that.

Variables never enter the store. Each run's are kept in the home, encrypted with a key that lies elsewhere, so a
copy of the project gives nothing away.
"""

import json
import os
import secrets
import sys
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from dispatch.model.contract.role import Role
from dispatch.model.errors import DispatchError, Refused
from dispatch.model.security.environment import base_environment
from dispatch.model.security.scrub import Scrubber
from dispatch.settings import Settings, read_env_files, scrubber_for

# The environment of whoever started the fleet is kept under this name, for runs that have none, such as imported ones.
FALLBACK = "fleet"
# A shell changes these as it goes.
_TRANSIENT = ("_", "OLDPWD", "PWD", "SHLVL")


def workflow_key(name: str) -> str:
    """The name under which the environment is kept that a workflow was registered with."""
    return f"workflow-{name}"


@dataclass(frozen=True)
class Environment:
    shell: dict[str, str]
    env_files: list[str]
    # What those files held.
    written: dict[str, str]
    mounts: dict[str, str]
    preload: list[str]
    python: str
    python_prefix: str
    # The project and Dispatch's own files, which no sandbox shows.
    private_paths: list[str] = field(default_factory=list)

    @classmethod
    def here(cls, settings: Settings) -> "Environment":
        return cls(
            shell={name: value for name, value in os.environ.items() if name not in _TRANSIENT},
            env_files=list(map(str, settings.env_files)),
            written=read_env_files(settings.env_files),
            mounts={name: str(path) for name, path in settings.mounts.items()},
            preload=settings.preload,
            python=sys.executable,
            python_prefix=sys.prefix,
            private_paths=[str(path.absolute()) for path in (settings.project, *settings.state_paths)],
        )

    def renewed(self, settings: Settings) -> "Environment":
        """Today's values of the same .env files, and today's shell."""
        today = Environment.here(settings)
        written = read_env_files(map(Path, self.env_files))
        shell = self._shell_of(today)
        is_same_project = today.env_files[0] == self.env_files[0]
        if is_same_project:
            return replace(today, shell=shell, env_files=self.env_files, written=written)
        return replace(self, shell=shell | base_environment(self.shell), written=written)

    def with_todays_env_files(self) -> "Environment":
        """For a registered workflow, whose keys may be rotated. If its .env files are gone, what they held stays."""
        files = [Path(file) for file in self.env_files]
        if not any(file.is_file() for file in files):
            return self
        # An entry that the shell had exported would hide its new value.
        shell = {name: value for name, value in self.shell.items() if self.written.get(name) != value}
        return replace(self, shell=shell | base_environment(self.shell), written=read_env_files(files))

    def under_shell_of(self, command: "Environment") -> "Environment":
        """Paths stay as they were, since the interpreter does."""
        return replace(self, shell=self.shell | self._shell_of(command) | base_environment(self.shell))

    def _shell_of(self, command: "Environment") -> dict[str, str]:
        # The command may be typed in another project, whose .env the shell may have exported.
        foreign = read_env_files(Path(file) for file in command.env_files if file not in self.env_files)
        shell = {name: value for name, value in command.shell.items() if foreign.get(name) != value}
        return shell | base_environment(command.shell)

    @property
    def variables(self) -> dict[str, str]:
        return self.written | self.shell

    def variables_of(self, role: Role) -> dict[str, str]:
        """A role that lists `env` sees no other entry of .env, even if a shell has exported it."""
        variables = self.variables
        if not role.env:
            return variables
        allowed = {*role.env, *role.secrets, *base_environment(variables)}
        return {
            name: value
            for name, value in variables.items()
            if name in allowed or self.written.get(name) != value
        }

    def scrubber(self, roles: Collection[Role]) -> Scrubber:
        # Finding the secrets takes a third of the time of preparing a role, and depends only on the names that
        # the roles declare.
        declared = frozenset((tuple(role.secrets), tuple(role.env)) for role in roles)
        if declared not in self._scrubbers:
            self._scrubbers[declared] = scrubber_for(self.written, self.shell, roles)
        return self._scrubbers[declared].fresh()

    @cached_property
    def _scrubbers(self) -> dict[Hashable, Scrubber]:
        return {}


class KeptEnvironments:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.home / "fleet" / "environments"

    def keep(self, run_id: str, environment: Environment) -> None:
        self._settings.private_folder("fleet")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        key_file = self._key_file()
        encrypted = Fernet(key_file.read_bytes()).encrypt(json.dumps(asdict(environment)).encode())
        temporary = _write_private_temporary(
            self._folder, json.dumps([str(key_file), encrypted.decode()]).encode()
        )
        temporary.replace(self._folder / run_id)

    def version(self, run_id: str) -> tuple[int, int] | None:
        """Changes whenever the run's environment is kept anew. None if it has none."""
        try:
            status = os.stat(f"{self._folder}/{run_id}")  # noqa: PTH116  (asked for every claim)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns

    def load(self, run_id: str) -> Environment:
        try:
            key_file, encrypted = json.loads((self._folder / run_id).read_bytes())
            return Environment(**json.loads(Fernet(Path(key_file).read_bytes()).decrypt(encrypted)))
        except (OSError, ValueError, InvalidToken):
            raise DispatchError(
                "the variables that the run was submitted with cannot be read on this machine."
                f" To give it today's: dispatch retry {run_id}"
            ) from None

    def of_workflow(self, name: str) -> Environment | None:
        """None unless it was registered on this machine."""
        if not self.version(workflow_key(name)):
            return None
        try:
            kept = self.load(workflow_key(name))
        except DispatchError:
            raise Refused(
                f'the variables that "{name}" was registered with cannot be read. Register it again on this machine.'
            ) from None
        return kept.with_todays_env_files()

    def forget(self, run_id: str) -> None:
        (self._folder / run_id).unlink(missing_ok=True)

    def _key_file(self) -> Path:
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
        try:
            return _key_in(state.absolute() / "dispatch")
        except OSError:
            # Containers often run without a home folder of their own.
            return _key_in(self._folder.parent)


def _key_in(folder: Path) -> Path:
    file = folder / "variables.key"
    if not file.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary = _write_private_temporary(folder, Fernet.generate_key())
        # Of two commands that get here at once, one wins, and both use its key.
        with suppress(FileExistsError):
            file.hardlink_to(temporary)
        temporary.unlink()
    return file


def _write_private_temporary(folder: Path, content: bytes) -> Path:
    temporary = folder / f".temporary-{secrets.token_hex(8)}"
    temporary.touch(0o600)
    with temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return temporary
