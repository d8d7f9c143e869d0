"""Settings: a flag wins over the environment, which wins over dispatch.toml."""

import io
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from dispatch import disks, setting_values
from dispatch.files import read_text, read_toml
from dispatch.model import bounds
from dispatch.model.errors import BadInput, Problem, StoreGone
from dispatch.model.security.scrub import Scrubber
from dispatch.model.urls import BOARD_PORT
from dispatch.model.wording.keys import only_describes, unknown_key
from dispatch.plugins import is_workers_table

if TYPE_CHECKING:
    from dispatch.model.contract.role import Role

_FROM_ENVIRONMENT = (
    "home",
    "store_url",
    "broker_url",
    "lease_seconds",
    "grace_seconds",
    "slots",
    "webhook_url",
    "board_url",
)
_READERS: dict[str, Callable[[Any], Any]] = {
    "project": setting_values.path,
    "home": setting_values.path,
    "store_url": setting_values.text,
    "broker_url": setting_values.broker_url,
    "lease_seconds": partial(setting_values.number, least=1, most=3600),
    "grace_seconds": partial(setting_values.number, least=0),
    "slots": partial(setting_values.whole_number, least=1, most=bounds.SLOTS),
    "webhook_url": setting_values.web_url,
    "board_url": setting_values.board_url,
    "mounts": setting_values.paths_by_name,
    "preload": setting_values.texts,
}


@dataclass
class Settings:
    # The folder of dispatch.toml and .env.
    project: Path
    home: Path
    store_url: str | None = None
    broker_url: str | None = None
    # Too short, and a busy node loses its cards; too long, and a dead node's cards wait.
    lease_seconds: float = 15
    # How long a node that is told to stop lets its cards finish.
    grace_seconds: float = 30
    slots: int = 16
    webhook_url: str | None = None
    # Where people reach the web board, for the links in webhooks.
    board_url: str = f"http://127.0.0.1:{BOARD_PORT}"
    # Where this machine keeps the data that roles mount, by mount name.
    mounts: dict[str, Path] = field(default_factory=dict)
    # Installed modules that runners import once, before they are forked.
    preload: list[str] = field(default_factory=list)
    # Workers' tables and x- keys, which workers read through `Preflight.setting`.
    others: dict[str, Any] = field(default_factory=dict)
    # The .env files of the folders between the project and the one where the command was typed.
    _inner_env_files: list[Path] = field(default_factory=list)
    # A home that is known to have existed. If the folder around it goes, it must not be made again in the old place.
    _known_home: Path | None = None

    @classmethod
    def load(cls, **flags: Any) -> "Settings":
        try:
            here = Path.cwd()
        except FileNotFoundError:
            raise BadInput("the current folder has been deleted. Change to another.") from None
        file = _nearest("dispatch.toml")
        found_home = _nearest(".dispatch")
        marker = file or found_home
        project = marker.parent if marker else here
        inner_env_files = [
            folder / ".env" for folder in (*reversed(here.parents), here) if project in folder.parents
        ]

        values = read_toml(file) if file else {}
        if isinstance(values.get("home"), str):
            values["home"] = project / Path(values["home"]).expanduser()
        values |= _from_environment([project / ".env", *inner_env_files])
        values |= {name: value for name, value in flags.items() if value is not None}
        defaults = {"project": project, "home": found_home or here / ".dispatch"}

        known, others = _read(defaults | values, str(file or "settings"))
        settings = cls(**known, others=others, _inner_env_files=inner_env_files)
        settings._make_paths_absolute(project)
        if os.path.isdir(settings.home):  # noqa: PTH112  (Path's raises for a folder that we may not enter)
            settings.expect_home()
        return settings

    def _make_paths_absolute(self, project: Path) -> None:
        """Nodes start in another folder, where a relative path would mean something else."""
        self.home = self.home.expanduser().absolute()
        self.mounts = {name: project / path.expanduser() for name, path in self.mounts.items()}
        url = self.store_url or ""
        if url.startswith("sqlite:///") and ":memory:" not in url:
            database = Path(url.removeprefix("sqlite:///"))
            self.store_url = f"sqlite:///{database.absolute()}"

    @property
    def embedded(self) -> bool:
        """Whether commands start a local fleet by themselves."""
        return self.broker_url is None

    @property
    def env_files(self) -> list[Path]:
        """A later one wins. They need not exist."""
        return [self.project / ".env", *self._inner_env_files]

    def check_env_files(self) -> None:
        """Raises BadInput for a line that cannot be read. Skipping it would leave a run without its variable."""
        for file in filter(Path.is_file, self.env_files):
            for binding in parse_stream(io.StringIO(read_text(file))):
                if binding.error:
                    # The parser counts the blank lines before a statement as a part of it.
                    blank_lines = binding.original.string.partition(binding.original.string.strip())[0]
                    line = binding.original.line + blank_lines.count("\n")
                    raise BadInput(
                        Problem("should be NAME=value. Is a quote missing?", str(file), f"line {line}")
                    )

    def environment(self) -> dict[str, str]:
        """The process's variables, over those in the project's .env."""
        return read_env_files(self.env_files) | dict(os.environ)

    def scrubber(self, roles: Collection["Role"] = ()) -> Scrubber:
        return scrubber_for(read_env_files(self.env_files), os.environ, roles)

    @property
    def state_paths(self) -> list[Path]:
        """The home or, if the user keeps files there too, what is ours in it."""
        if not self.project.is_relative_to(self.home):
            paths = [self.home]
        else:
            paths = [self.home / name for name in ("fleet", "broker", "runs")]
        if self.store_file is None:
            return paths
        return paths + [Path(f"{self.store_file}{suffix}") for suffix in ("", "-wal", "-shm")]

    @property
    def store_file(self) -> Path | None:
        """None if the store is not SQLite."""
        if not self.store_url:
            return self.home / "store.sqlite"
        if self.store_url.startswith("sqlite:///"):
            return Path(self.store_url.removeprefix("sqlite:///"))
        return None

    @property
    def written_folders(self) -> list[Path]:
        """Where a node on this machine needs room."""
        of_store = [self.store_file.parent] if self.store_file else []
        return [*of_store, self.home, disks.temporary_folder()]

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child process these settings."""
        values = {name: getattr(self, name) for name in _FROM_ENVIRONMENT}
        return {f"DISPATCH_{name.upper()}": str(value) for name, value in values.items() if value is not None}

    def expect_home(self) -> None:
        """From now on, a home whose project has been moved or deleted is an error."""
        self._known_home = self.home

    def make_home(self) -> Path:
        try:
            self.home.mkdir(mode=0o700, parents=self.home != self._known_home, exist_ok=True)
        except FileNotFoundError:
            if self.home != self._known_home:
                raise
            raise StoreGone.missing(f"the folder {self.home.parent}") from None
        self.expect_home()
        if not any(self.home.iterdir()):
            # A volume may belong to another user.
            with suppress(PermissionError):
                self.home.chmod(0o700)
            (self.home / ".gitignore").write_text("*\n")
        return self.home

    def private_folder(self, name: str) -> Path:
        """A folder in the home that only its user can open, even if the home is open to others."""
        folder = self.make_home() / name
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
        return folder


def _read(written: Mapping[str, Any], file: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our settings, and those that are kept for workers. Raises BadInput with every problem."""
    known, others, problems = {}, {}, []
    for key, value in written.items():
        if key in _READERS:
            try:
                known[key] = _READERS[key](value)
            except ValueError as error:
                problems.append(Problem(str(error), file, key))
        elif key.startswith("x-") or (isinstance(value, dict) and is_workers_table(key)):
            others[key] = value
        elif not only_describes(key):
            problems.append(Problem(unknown_key(key, _READERS), file, key))
    if problems:
        raise BadInput(*problems)
    return known, others


def _from_environment(env_files: Iterable[Path]) -> dict[str, str]:
    environment = read_env_files(env_files) | dict(os.environ)
    values = {name: environment.get(f"DISPATCH_{name.upper()}") for name in _FROM_ENVIRONMENT}
    return {name: value for name, value in values.items() if value}


def _nearest(name: str) -> Path | None:
    here = Path.cwd()
    return next((folder / name for folder in (here, *here.parents) if (folder / name).exists()), None)


def read_env_files(files: Iterable[Path]) -> dict[str, str]:
    text = "\n".join(read_text(file) for file in files if file.is_file())
    written = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in written.items() if value is not None}


def scrubber_for(written: Mapping[str, str], shell: Mapping[str, str], roles: Collection["Role"]) -> Scrubber:
    """For a run's roles, given the entries of its .env and the variables of its shell."""
    keys = {name for role in roles for name in role.secrets}
    named = {*written, *(name for role in roles for name in role.env)}
    return Scrubber([*written.items(), *shell.items()], keys, named)
