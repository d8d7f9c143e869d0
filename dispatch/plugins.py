"""Finds workers, commands and views through entry points, ours exactly as a third party's."""

from dataclasses import dataclass
from functools import cache
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dispatch import built_in_workers
from dispatch.model.errors import BadInput, NotFound, unknown_name
from dispatch.model.wording.exceptions import describe_exception

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

OUR_DISTRIBUTION = "dispatch-fleet"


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
    found = [
        Extension(entry.group, entry.name, entry.value, _distribution(entry), _status(entry))
        for entry in _installed()
    ]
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
        return _load(chosen[0])
    except Exception as error:
        raise BadInput(
            f'the {kind} "{name}" of {_distribution(chosen[0])} cannot be loaded: {describe_exception(error)}'
        ) from error


def extension_target(group: str, name: str) -> str:
    """The plug-in as "module:name", for a runner to import."""
    if not (chosen := _chosen(group, name)):
        raise NotFound(f'no "{name}" is registered in {group}. Install {OUR_DISTRIBUTION} again.')
    return chosen[0].value


def _load(entry: "EntryPoint") -> Any:
    """Like `entry.load()`, but also where the user has a module of their own called `workers`."""
    found = built_in_workers.import_module(entry.module)
    for attribute in filter(None, (entry.attr or "").split(".")):
        found = getattr(found, attribute)
    return found


@cache
def _installed() -> "EntryPoints":
    # This is slow to import, and most commands need no plug-in.
    from importlib.metadata import EntryPoints, entry_points

    installed = entry_points()
    return EntryPoints(
        entry
        for group in installed.groups
        if group.startswith("dispatch.")
        for entry in installed.select(group=group)
    )


def _chosen(group: str, name: str) -> list["EntryPoint"]:
    """The entry points with this name. If one of them is built in, the others do not count."""
    named = list(_installed().select(group=group, name=name))
    if len(named) < 2:
        return named
    return list(filter(_is_built_in, named)) or named


def _status(entry: "EntryPoint") -> str:
    chosen = _chosen(entry.group, entry.name)
    if any(map(_is_built_in, chosen)) and not _is_built_in(entry):
        return "shadowed"
    return "conflict" if len(chosen) > 1 else "active"


def _is_built_in(entry: "EntryPoint") -> bool:
    return _distribution(entry) == OUR_DISTRIBUTION


def _distribution(entry: "EntryPoint") -> str:
    return entry.dist.name if entry.dist else "unknown"


def distribution_versions() -> dict[str, str]:
    """Of each distribution that has a plug-in, ours included."""
    distributions = {entry.dist for entry in _installed() if entry.dist}
    # A record with a field missing must not keep a node from starting.
    records = [each.metadata.json for each in distributions]
    return {str(record.get("name", "unknown")): str(record.get("version", "unknown")) for record in records}


def find_again() -> None:
    """Forget which plug-ins were found. Those that have been imported stay as they are."""
    invalidate_caches()
    _installed.cache_clear()


def worker_packages() -> set[Path]:
    """The folders of Dispatch itself and of every package that has a worker in it."""
    return _packages_of(_installed().select(group="dispatch.workers"))


def packages() -> set[Path]:
    """The same, for plug-ins of every kind."""
    return _packages_of(_installed())


def _packages_of(entries: "EntryPoints") -> set[Path]:
    names = {"dispatch", *(entry.module.partition(".")[0] for entry in entries)}
    specs = filter(None, map(find_spec, names - {built_in_workers.NAME}))
    folders = {Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))) for spec in specs}
    return folders | {built_in_workers.FOLDER}
