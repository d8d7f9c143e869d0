"""The `check` that is handed to a worker's `preflight`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from dispatch.compiler.documents import WrittenText
from dispatch.compiler.maps import Definition, RuntimeMap
from dispatch.files import missing_file
from dispatch.model.contract.card import Card
from dispatch.model.contract.worker import RoleOrigin
from dispatch.model.errors import BadInput, Problem, unknown_name
from dispatch.settings import Settings
from dispatch.snapshots.snapshot import absolute
from dispatch.validation import Findings, Place

# What a role that a worker adds takes over from the role that added it.
_INHERITED = ("mode", "allow_synthesized", "env", "python", "mounts", "sandbox")


class _RoleFindings(Findings):
    """Takes places within one role, and reports them where the user wrote them."""

    def __init__(self, findings: Findings, role: str, definition: Definition) -> None:
        super().__init__(findings.problems, findings.warnings, findings.problem_places)
        self._where = partial(definition.where, role)

    def problem(self, message: str, file: str = "", place: Place = ()) -> None:
        super().problem(message, *self._where(place))

    def warn(self, message: str, file: str = "", place: Place = ()) -> None:
        super().warn(message, *self._where(place))


@dataclass
class RolePreflight:
    """Gathers one role's problems, files, secrets and the roles that it spawns."""

    name: str
    definition: Definition
    cards: Sequence[Card]
    runtime_map: RuntimeMap
    settings: Settings
    findings: Findings
    # The files and folders that go into the role's snapshot.
    named: list[Path] = field(default_factory=list)
    code_folders: list[Path] = field(default_factory=list)
    excluded: list[Path] = field(default_factory=list)
    # By role, the paths that this role keeps out of that one's snapshot.
    hidden_from: dict[str, list[Path]] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    used_roles: list[str] = field(default_factory=list)
    added_roles: dict[str, Definition] = field(default_factory=dict)

    @property
    def role_findings(self) -> Findings:
        return _RoleFindings(self.findings, self.name, self.definition)

    def problem(self, message: str, key: str = "") -> None:
        self.role_findings.problem(message, place=_place_of(key))

    def warn(self, message: str, key: str = "") -> None:
        self.role_findings.warn(message, place=_place_of(key))

    def map_section(self, name: str) -> Mapping[str, Any]:
        if name == "roles":
            return {role: each.content for role, each in self.runtime_map.roles.items()}
        self.runtime_map.asked_for.add(name)
        section, file = self.runtime_map.sections.get(name, ({}, ""))
        if isinstance(section, dict):
            return section
        self.findings.problem("should be an object of keys and values", file, (name,))
        return {}

    def setting(self, name: str) -> Any:
        if name == "project":
            return str(self.settings.project)
        return self.settings.others.get(name)

    def recorded(self, key: str) -> Any:
        return self.definition.config.get(key)

    def locate(self, path: str | Path, *, ship: bool = True, code: bool = False) -> Path:
        """The Locator for configs. pydantic turns its ValueError into a problem at the right key."""
        found = absolute(path, getattr(path, "base", self.definition.base))
        if ship:
            if not (found.is_file() or found.is_dir()):
                raise ValueError(f"{path}: {missing_file(found)}")
            self.named.append(found)
            if code:
                self.code_folders.append(found if found.is_dir() else found.parent)
        return found

    def resolve(self, path: str | Path, *, ship: bool = True, code: bool = False) -> Path:
        """The Locator for `Worker.path`, which only looks."""
        return self.locate(path, ship=False)

    def locate_at(self, path: str, ship: bool, code: bool) -> Path:
        """The Locator for a user's own worker, whose `preflight` asks from a runner."""
        return self.ship(path, code=code) if ship else self.resolve(path)

    def ship(self, path: str | Path, *, code: bool = False) -> Path:
        try:
            return self.locate(path, code=code)
        except ValueError as error:
            raise BadInput(Problem(str(error))) from None

    def exclude(self, path: str | Path, role: str = "") -> None:
        if role:
            self.hidden_from.setdefault(role, []).append(self.resolve(path))
        else:
            self.excluded.append(self.resolve(path))

    def secret(self, variable: str) -> None:
        self.secrets.append(variable)

    def use_role(self, name: str, key: str = "") -> None:
        if name in self.runtime_map.roles:
            self.used_roles.append(name)
        else:
            self.problem(unknown_name("role", name, self.runtime_map.roles), key)

    def add_role(
        self, name: str, definition: Mapping[str, Any], like: str = "", origin: RoleOrigin | None = None
    ) -> None:
        own = self.definition
        content = WrittenText.within(definition, own.base)
        # From a worker in a runner, the origin arrives as a list.
        origin = RoleOrigin(*origin) if origin else own.origin
        if not like:
            inherited = {key: value for key, value in own.content.items() if key in _INHERITED}
            self.added_roles[name] = Definition(inherited | content, own.file, own.base, origin)
        elif model := self.runtime_map.roles.get(like):
            self.added_roles[name] = model.overridden_by(Definition(content, model.file, model.base, origin))
        else:
            self.problem(unknown_name("role", like, self.runtime_map.roles))
            return
        self.used_roles.append(name)


def _place_of(key: str) -> Place:
    return ("config", key) if key else ()
