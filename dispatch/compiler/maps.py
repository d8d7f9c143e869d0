"""Reads runtime maps, and merges each role's definitions: what it `use`s, then map over map."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dispatch.compiler.documents import LoadedDocument, MapDocument, RoleDocument, load
from dispatch.files import data_folder
from dispatch.model.contract.worker import Config, RoleOrigin
from dispatch.model.errors import unknown_name
from dispatch.model.fixtures import REPLAY_ENVIRONMENT
from dispatch.model.values import Source
from dispatch.model.wording.keys import only_describes, unknown_key
from dispatch.snapshots.snapshot import absolute
from dispatch.validation import Findings, Place

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonc")
_MAP_KEYS = {each.alias or name for name, each in MapDocument.model_fields.items()}
_SDTK_PACKAGE = re.compile(r"(@[\w.-]+/|sdtk-)[\w.-]+")
# Sections of built-in workers. A map may keep them while none of its roles reads them.
_SHARED_SECTIONS = {"hermes", "backends"}


class GeneratedMap(dict[str, Any]):
    """A runtime map that a command made from its options. The user never saw it, so no message speaks of it."""


@dataclass(frozen=True)
class Definition:
    """A role as written, or as a command or another role made it."""

    content: dict[str, Any]
    file: str
    base: Path
    # Set if the user did not write the role in a map: where its settings came from instead.
    origin: RoleOrigin | None = None
    # The map that wrote each key of its config.
    files_by_key: dict[str, str] = field(default_factory=dict)

    def where(self, role: str, place: Place = ()) -> tuple[str, Place]:
        """The user's file, and the place in it, that stand for a place in this definition."""
        is_in_config = len(place) > 1 and place[0] == "config"
        key = str(place[1]) if is_in_config else ""
        if self.origin is None or key in self.files_by_key:
            return self.files_by_key.get(key, self.file), ("roles", role, *place)
        below = (self.origin.renamed.get(key, key), *place[2:]) if key else ()
        return self.origin.file, (self.origin.key, *below)

    @property
    def config(self) -> dict[str, Any]:
        config = self.content.get("config")
        return config if isinstance(config, dict) else {}

    @property
    def names_own_worker(self) -> bool:
        module = self.content.get("module")
        # SDTK's maps give the npm package of its adapter, which means nothing here.
        return isinstance(module, str) and not _SDTK_PACKAGE.fullmatch(module)

    @property
    def names_a_worker(self) -> bool:
        return "adapter" in self.content or self.names_own_worker

    def overridden_by(self, upper: "Definition") -> "Definition":
        """If `upper` names another worker, nothing of this definition is kept."""
        adapter = self.content.get("adapter")
        if self.names_a_worker and upper.content.get("adapter", adapter) != adapter:
            return upper
        merged = self.content | upper.content
        for key in ("config", "limits", "mounts"):
            if isinstance(self.content.get(key), dict) and isinstance(upper.content.get(key), dict):
                merged[key] = self.content[key] | upper.content[key]
        kept_files = {key: file for key, file in self.files_by_key.items() if key not in upper.config}
        base = self.base if self.names_a_worker else upper.base
        return Definition(
            merged, upper.file, base, upper.origin or self.origin, kept_files | upper.files_by_key
        )


@dataclass
class RuntimeMap:
    roles: dict[str, Definition] = field(default_factory=dict)
    # Top-level keys that the engine does not know, with their files. A worker may ask for them.
    sections: dict[str, tuple[Any, str]] = field(default_factory=dict)
    asked_for: set[str] = field(default_factory=set)
    files: list[Path | None] = field(default_factory=list)
    # False if a file could not be read, so that its roles are not reported as unknown too.
    is_whole: bool = True

    def refuse_unknown_sections(self, findings: Findings) -> None:
        known = self.asked_for | _SHARED_SECTIONS
        candidates = known | {"schema_version", "environment_id", "roles"}
        for name, (_, file) in self.sections.items():
            if name not in known and not only_describes(name):
                findings.problem(unknown_key(name, candidates), file, (name,))


def read_maps(sources: Sequence[Source], project: Path, findings: Findings) -> RuntimeMap:
    merged = RuntimeMap()
    for source in sources:
        loaded = load(_ready_map(source), "runtime map", findings)
        if loaded is None:
            merged.is_whole = False
            continue
        merged.files.append(loaded.file)
        own_part = {key: value for key, value in loaded.content.items() if key in _MAP_KEYS}
        findings.validate(MapDocument, own_part, file=loaded.label)
        for key, value in loaded.content.items():
            if key not in _MAP_KEYS:
                merged.sections[str(key)] = (value, loaded.label)
        _merge_roles(merged, loaded, isinstance(source, GeneratedMap), project, findings)
    return merged


def _merge_roles(
    merged: RuntimeMap, loaded: LoadedDocument, is_generated: bool, project: Path, findings: Findings
) -> None:
    roles = loaded.content.get("roles")
    if not isinstance(roles, dict):
        return
    is_replay = loaded.content.get("environment_id") == REPLAY_ENVIRONMENT
    for name, content in roles.items():
        definition = Definition(content if isinstance(content, dict) else {}, loaded.label, loaded.base)
        definition = _with_uses(definition, name, project, findings)
        if is_generated:
            definition = replace(definition, origin=RoleOrigin())
        else:
            definition = replace(definition, files_by_key=dict.fromkeys(definition.config, loaded.label))
        lower = merged.roles.get(name)
        if is_replay and lower and lower.origin:
            definition = _only_fixtures(definition)
        merged.roles[name] = lower.overridden_by(definition) if lower else definition


def _only_fixtures(replayed: Definition) -> Definition:
    """A replay's map has the settings of the command that was recorded, which must not mix with this command's."""
    config = {key: value for key, value in replayed.config.items() if key in Config.model_fields}
    return replace(replayed, content=replayed.content | {"config": config})


def _with_uses(definition: Definition, role: str, project: Path, findings: Findings) -> Definition:
    """The definition on top of the one that it names with `use`, and of those that that one names in turn."""
    chain = [definition]
    seen: list[Path] = []
    while isinstance(use := chain[-1].content.get("use"), str):
        folders = [chain[-1].base / "roles", project / "roles", data_folder("roles")]
        candidates = [folder / f"{use}{suffix}" for folder in folders for suffix in _SUFFIXES]
        if use.endswith(_SUFFIXES):
            candidates = [absolute(use, chain[-1].base)]
        # Skipping files already used lets a project's roles/x.yaml build on the ready role of that name.
        file = next((each for each in candidates if each.is_file() and each not in seen), None)
        if file is None:
            names = {each.stem for folder in folders for each in folder.glob("*") if each.suffix in _SUFFIXES}
            circular = any(each in seen for each in candidates)
            message = f'"{use}" uses itself' if circular else unknown_name("role definition", use, names)
            findings.problem(message, definition.file, ("roles", role, "use"))
            break
        seen.append(file)
        if (loaded := load(file, "role", findings)) is None:
            break
        findings.validate(RoleDocument, loaded.content, file=loaded.label)
        chain.append(Definition(loaded.content, loaded.label, loaded.base))
    merged = chain.pop()
    while chain:
        merged = merged.overridden_by(chain.pop())
    return Definition(merged.content, definition.file, definition.base)


def _ready_map(source: Source) -> Source:
    """`--map mock` means the ready map of that name, unless there is such a file."""
    if isinstance(source, str) and "/" not in source and not Path(source).exists():
        ready = data_folder("runtime-maps") / f"{source}.yaml"
        return ready if ready.is_file() else source
    return source
