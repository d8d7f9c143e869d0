"""Users' modules that have the name of one of Python's, or of one that the runner has loaded already.

In a runner, `import token` must give the user's token.py to their code, and Python's to every library. A module
called `workers` is the exception: it keeps its name, and Dispatch's makes way (see built_in_workers.py).
"""

import builtins
import importlib
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from dispatch import built_in_workers
from dispatch.model.contract.packages import imports_its_own_name, is_package

# The user's modules are loaded as members of this package.
_PACKAGE = "_own"
_own_names: set[str] = set()


def put_first_on_path(folders: Sequence[str]) -> None:
    if own_workers := _own_workers_module(folders):
        _make_importable_as_workers(own_workers)
    clashing = {folder: _clashing_names(Path(folder)) for folder in folders}
    if any(clashing.values()):
        sys.meta_path.insert(0, _FixedPathFinder(set().union(*clashing.values()), list(sys.path)))
        # Within a package, `import types` means Python's even if there is a types.py.
        plain = [folder for folder in folders if not is_package(Path(folder))]
        _own_names.update(*(clashing[folder] for folder in plain))
        sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
        sys.modules[_PACKAGE].__path__ = plain
        _redirect_imports_made_in(plain)
    sys.path[:0] = folders


def own_name(module: str) -> str:
    """The name under which the user's module of this name is loaded."""
    return f"{_PACKAGE}.{module}" if module.partition(".")[0] in _own_names else module


def _own_workers_module(folders: Sequence[str]) -> Path | None:
    """The user's workers.py or workers/, if it is in one of these folders or is the package around one."""
    for folder in map(Path, folders):
        candidates = [] if is_package(folder) else [folder / "workers.py", folder / "workers"]
        top = folder
        while is_package(top.parent) and top != top.parent:
            top = top.parent
        if top.name == "workers":
            candidates.append(top)
        for path in candidates:
            is_python = path.is_file() if path.suffix else any(path.glob("*.py"))
            if is_python and not built_in_workers.is_dispatch_checkout(path.parent):
                return path
    return None


def _make_importable_as_workers(path: Path) -> None:
    if path.is_dir() and not is_package(path):
        names = [module.name for module in pkgutil.iter_modules([str(path)])]
        if not any(built_in_workers.is_built_in(f"workers.{name}") for name in names):
            # A folder without an __init__.py can share the name, so that the user's code may import from both.
            importlib.import_module("workers").__path__.append(str(path))
            return
    # The fork server may have preloaded some of Dispatch's.
    for name in list(sys.modules):
        if name.partition(".")[0] == "workers":
            del sys.modules[name]
    sys.meta_path.insert(0, _FixedPathFinder({"workers"}, [str(path.parent)]))


def _clashing_names(folder: Path) -> set[str]:
    # A new runner must copy each page of the fork server's that it touches. So this compiles no pattern, and looks
    # at no loaded module's name but these.
    entries = list(folder.iterdir()) if folder.is_dir() else []
    files = [entry for entry in entries if entry.suffix == ".py"]
    names = {file.stem for file in files} | {entry.name for entry in entries if _has_init_file(entry)}
    if built_in_workers.is_dispatch_checkout(folder):
        names -= {"dispatch", "workers"}
    taken = {name for name in names if name in sys.modules or name in sys.stdlib_module_names} - {"workers"}
    if is_package(folder):
        taken.add("workers")
        taken |= {file.stem for file in files if imports_its_own_name(file)}
    return {name for name in names & taken if not _is_always_pythons(name)}


def _has_init_file(entry: Path) -> bool:
    """Unlike `is_package`, this passes over a folder that may not be read."""
    return os.path.exists(f"{entry}/__init__.py")  # noqa: PTH110


def _is_always_pythons(name: str) -> bool:
    """Python never takes the likes of `sys` and `os` from a script's folder."""
    return (
        name in sys.builtin_module_names or name == "__main__" or FrozenImporter.find_spec(name) is not None
    )


class _FixedPathFinder:
    """Looks for some modules on a path of its own, whatever sys.path holds by then."""

    def __init__(self, names: set[str], path: list[str]) -> None:
        self._names = names
        self._path = path

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._path) if name in self._names else None


def _redirect_imports_made_in(folders: list[str]) -> None:
    original = builtins.__import__
    prefixes = tuple(f"{folder}/" for folder in folders)

    def redirected(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        is_own = not level and own_name(name) != name
        if not (is_own and _is_users_file(str((globals or {}).get("__file__")), prefixes)):
            return original(name, globals, locals, fromlist, level)
        module = original(own_name(name), globals, locals, fromlist, 0)
        return module if fromlist else sys.modules[own_name(name.partition(".")[0])]

    builtins.__import__ = redirected


def _is_users_file(file: str, prefixes: tuple[str, ...]) -> bool:
    # While a run is compiled, the folder is the project itself, which may hold a virtual environment.
    return any(
        file.startswith(prefix) and "-packages/" not in file.removeprefix(prefix) for prefix in prefixes
    )
