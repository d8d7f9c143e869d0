"""Imports Dispatch's `workers` package in a process where the user has a module of that name. Standard library only.

The user's module keeps the name, since Celery's task names and pickles are made from it. Ours is then loaded under an
alias, and its modules get an `__import__` of their own, so that their `from workers.x import y` stays within it.
"""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from dispatch.model.errors import BadInput

NAME = "workers"
FOLDER = Path(__file__).resolve().parents[1] / NAME
_ALIAS = "_dispatch_workers"


def import_module(name: str) -> ModuleType:
    """Like importlib's, except that a name such as "workers.basic.function" always means Dispatch's module."""
    name = _unaliased(name)
    if is_built_in(name) and _users_location():
        if _AliasFinder not in sys.meta_path:
            sys.meta_path.insert(0, _AliasFinder)
        return importlib.import_module(_aliased(name))
    with explaining_name_clash():
        return importlib.import_module(name)


def is_built_in(module: str) -> bool:
    package, _, rest = module.partition(".")
    return package == NAME and bool(rest) and _holds(FOLDER, rest)


def is_meant_by(module: str) -> bool:
    """Whether a reference to this module means Dispatch's. If the user's `workers` has it too, it means theirs."""
    if not is_built_in(module):
        return module != _unaliased(module)
    location = _users_location()
    return location is None or not _holds(location, module.partition(".")[2])


def is_dispatch_checkout(folder: Path) -> bool:
    """Whether `dispatch` and `workers` in this folder are Dispatch's own, or a copy of them."""
    return (folder / "dispatch" / "runner").is_dir()


@contextmanager
def explaining_name_clash() -> Iterator[None]:
    """For importing code that may ask for one of Dispatch's `workers` modules, and get the user's package."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name and is_built_in(error.name) and (location := _users_location()):
            raise BadInput(
                f"it imports Dispatch's {error.name}, but the name `workers` is taken by your own {location.name}."
                " One process cannot import both under that name. Rename yours, or move the code that needs"
                " Dispatch's to a folder of its own."
            ) from None
        raise


def _users_location() -> Path | None:
    """The file or folder that `import workers` gives in this process, unless that is Dispatch's."""
    spec = (
        getattr(sys.modules[NAME], "__spec__", None)
        if NAME in sys.modules
        else importlib.util.find_spec(NAME)
    )
    if spec is None:
        return None
    folders = list(spec.submodule_search_locations or ())
    location = Path(folders[0] if folders else spec.origin or "")
    return None if is_dispatch_checkout(location.parent) else location


def _holds(package: Path, module: str) -> bool:
    path = package.joinpath(*module.split("."))
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


def _aliased(name: str) -> str:
    return _ALIAS + name.removeprefix(NAME)


def _unaliased(name: str) -> str:
    """A reference that was made from a module's `__name__` may come from a process that uses the alias."""
    return NAME + name.removeprefix(_ALIAS) if name.startswith(f"{_ALIAS}.") else name


def _import_within_alias(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    if not level and name.partition(".")[0] == NAME:
        name = _aliased(name)
    return builtins.__import__(name, globals, locals, fromlist, level)


class _AliasLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_within_alias}
        super().exec_module(module)


class _AliasFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _ALIAS:
            return None
        if name == _ALIAS:
            spec = importlib.util.spec_from_file_location(name, FOLDER / "__init__.py")
        else:
            spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _AliasLoader(name, spec.origin)
        return spec
