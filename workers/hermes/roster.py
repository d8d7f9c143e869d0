"""The roster: the profiles to which a role may assign cards."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dispatch import BadInput, Preflight, Problem, parse
from dispatch.files import data_folder, read_document
from workers.hermes.config import HERMES_NAME

_DEFAULT = "the default roster. For your own, add to the map: hermes: {profiles_source: ~/.hermes/profiles}"


class _MapSection(BaseModel):
    profiles_source: Any = None


class _Settings(BaseModel):
    profiles: Any = None


@dataclass(frozen=True)
class Roster:
    names: list[str]
    # Where the names came from, for messages.
    origin: str


def profile_name(written: str) -> str:
    """Hermes lower-cases assignees."""
    return written.strip().lower()


def read_roster(check: Preflight, locate: Callable[[str], Path]) -> Roster:
    """The first of: the map's `hermes.profiles_source`, `hermes.profiles` in dispatch.toml, the ready profiles."""
    source = parse(_MapSection, check.map_section("hermes"), "hermes").profiles_source
    listed = parse(_Settings, check.setting("hermes") or {}, "dispatch.toml: hermes").profiles
    if isinstance(source, str):
        path = locate(source)
        names = _folders_in(path) if path.is_dir() else read_document(path)
        return _roster(names, str(source))
    if source is not None:
        return _roster(source, "hermes.profiles_source")
    if listed is not None:
        return _roster(listed, "hermes.profiles in dispatch.toml")
    return _roster(_folders_in(data_folder("profiles")), _DEFAULT)


def _folders_in(folder: Path) -> list[str]:
    try:
        names = [each.name for each in folder.iterdir() if each.is_dir()]
    except OSError as error:
        raise BadInput(Problem(f"cannot be read: {error.strerror}", str(folder))) from None
    return [name for name in names if HERMES_NAME.fullmatch(profile_name(name))]


def _roster(names: Any, origin: str) -> Roster:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise BadInput(Problem('should be a list of profile names, such as ["herwiki", "herdev"]', origin))
    if not names:
        raise BadInput(Problem("has no profiles", origin))
    if wrong := [name for name in names if not HERMES_NAME.fullmatch(profile_name(name))]:
        message = f'"{wrong[0]}" cannot name a Hermes profile: use up to 64 letters, digits, "-" and "_"'
        raise BadInput(Problem(message, origin))
    return Roster(sorted(set(map(profile_name, names))), origin)
