"""Finds workers, commands and views through entry points, ours exactly as a third party's."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dispatch.model.errors import BadInput, NotFound, unknown_name

_OUR_DISTRIBUTION = "dispatch-fleet"


@dataclass(frozen=True)
class Extension:
    group: str
    name: str
    target: str
    distribution: str
    # "active"; "shadowed" by a built-in name; or "conflict" with another distribution's.
    status: str


def extensions() -> list[Extension]:
    """Every plug-in that is installed. None is imported."""
    found = []
    for entry in _installed():
        chosen = _chosen(entry.group, entry.name)
        ours = any(_distribution(each) == _OUR_DISTRIBUTION for each in chosen)
        shadowed = ours and _distribution(entry) != _OUR_DISTRIBUTION
        status = "shadowed" if shadowed else "conflict" if len(chosen) > 1 else "active"
        found.append(Extension(entry.group, entry.name, entry.value, _distribution(entry), status))
    return sorted(found, key=lambda each: (each.group, each.name, each.distribution))


def extension_names(group: str) -> list[str]:
    return sorted(_installed().select(group=group).names)


def is_workers_table(key: str) -> bool:
    """Whether an installed worker reads this table of dispatch.toml, as hermes-live reads [hermes]."""
    names = [name for name in extension_names("dispatch.workers") if key in (name, name.partition("-")[0])]
    return any(load_extension("dispatch.workers", name).reads_settings for name in names)


@cache
def load_extension(group: str, name: str) -> Any:
    """Import the plug-in with this name in a group such as "dispatch.workers"."""
    kind = group.removeprefix("dispatch.").removesuffix("s")
    chosen = _chosen(group, name)
    if not chosen:
        raise NotFound(unknown_name(kind, name, extension_names(group)))
    if len(chosen) > 1:
        owners = " and ".join(sorted(map(_distribution, chosen)))
        raise BadInput(f'the {kind} "{name}" is registered twice, by {owners}. Uninstall one.')
    try:
        return chosen[0].load()
    except Exception as error:
        raise BadInput(
            f'the {kind} "{name}" of {_distribution(chosen[0])} cannot be loaded: {error!r}'
        ) from error


@cache
def _installed() -> EntryPoints:
    installed = entry_points()
    return EntryPoints(
        entry
        for group in installed.groups
        if group.startswith("dispatch.")
        for entry in installed.select(group=group)
    )


def _chosen(group: str, name: str) -> list[EntryPoint]:
    named = list(_installed().select(group=group, name=name))
    return (
        named
        if len(named) < 2
        else [each for each in named if _distribution(each) == _OUR_DISTRIBUTION] or named
    )


def _distribution(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else "unknown"


def worker_packages() -> set[Path]:
    """The folders of Dispatch itself and of every package that has a worker in it."""
    names = {
        "dispatch",
        *(entry.module.partition(".")[0] for entry in _installed().select(group="dispatch.workers")),
    }
    specs = filter(None, map(find_spec, names))
    return {Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))) for spec in specs}
