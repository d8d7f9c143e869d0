"""Users' modules that have the name of one of Python's, or of one that the runner has loaded already.

In a runner, `import token` must give the user's token.py to their code, and Python's to every library.
"""

import builtins
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from dispatch.model.packages import imports_its_own_name

# The user's modules are loaded as members of this package.
_PACKAGE = "_own"
_own_names: set[str] = set()


def put_first_on_path(folders: Sequence[str]) -> None:
    clashing = {folder: _clashing_names(Path(folder)) for folder in folders}
    if any(clashing.values()):
        sys.meta_path.insert(0, _OthersFinder(set().union(*clashing.values()), list(sys.path)))
        # Within a package, `import types` means Python's even if there is a types.py.
        plain = [folder for folder in folders if not Path(folder, "__init__.py").is_file()]
        _own_names.update(*(clashing[folder] for folder in plain))
        sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
        sys.modules[_PACKAGE].__path__ = plain
        _redirect_imports_made_in(plain)
    sys.path[:0] = folders


def own_name(module: str) -> str:
    """The name under which the user's module of this name is loaded."""
    return f"{_PACKAGE}.{module}" if module.partition(".")[0] in _own_names else module


def _clashing_names(folder: Path) -> set[str]:
    names = {file.stem for file in folder.glob("*.py")}
    names |= {file.parent.name for file in folder.glob("*/__init__.py")}
    if (folder / "dispatch" / "runner").is_dir():
        # A checkout of Dispatch itself.
        names -= {"dispatch", "workers"}
    taken = {*sys.modules, *sys.stdlib_module_names, "workers"}
    if (folder / "__init__.py").is_file():
        taken |= {file.stem for file in folder.glob("*.py") if imports_its_own_name(file)}
    return {
        name
        for name in names & taken
        # Python never takes the likes of `sys` and `os` from a script's folder.
        if not (name in sys.builtin_module_names or FrozenImporter.find_spec(name) or name == "__main__")
    }


class _OthersFinder:
    """Finds these modules where they would be without the user's folders."""

    def __init__(self, names: set[str], path: list[str]) -> None:
        self._names = names
        self._path = path

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._path) if name in self._names else None


def _redirect_imports_made_in(folders: list[str]) -> None:
    original, prefixes = builtins.__import__, tuple(f"{folder}/" for folder in folders)

    def redirected(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        is_redirected = not level and own_name(name) != name
        if not (is_redirected and str((globals or {}).get("__file__")).startswith(prefixes)):
            return original(name, globals, locals, fromlist, level)
        module = original(own_name(name), globals, locals, fromlist, 0)
        return module if fromlist else sys.modules[own_name(name.partition(".")[0])]

    builtins.__import__ = redirected
