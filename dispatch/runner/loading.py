"""Importing users' code."""

import hashlib
import importlib
import importlib.util
import sys
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from dispatch import built_in_workers
from dispatch.model.contract.packages import imports_its_own_name, top_package_of
from dispatch.model.errors import BadInput, unknown_name
from dispatch.runner.own_modules import own_name


def load_code(reference: str) -> Any:
    """The object that "file.py:name" or "package.module:name" names. Call this only in a runner."""
    source, _, name = reference.rpartition(":")
    is_relative_file = source.endswith(".py") and not source.startswith("/")
    module = _load_source(str(Path(source).absolute()) if is_relative_file else source)
    if not hasattr(module, name):
        defined = [
            each
            for each, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        raise BadInput(f"{Path(source).name}: {unknown_name('name', name, defined)}")
    return getattr(module, name)


@cache
def _load_source(source: str) -> ModuleType:
    with built_in_workers.explaining_name_clash():
        return _load_file(Path(source)) if source.endswith(".py") else _load_module(source)


def _load_module(name: str) -> ModuleType:
    # Our own targets stay ours, even if the user has a module called `dispatch` or `workers`.
    if name.startswith("dispatch.runner."):
        return importlib.import_module(name)
    if built_in_workers.is_meant_by(name):
        return built_in_workers.import_module(name)
    return importlib.import_module(own_name(name))


@cache
def _load_file(file: Path) -> ModuleType:
    return _import_from_package(file) or _import_file(file)


def _import_from_package(file: Path) -> ModuleType | None:
    """As `python -m package.file` would import it. None if it is in no package that can be imported."""
    top = top_package_of(file)
    # It goes last on the path, so that `from folder import neighbour` works and hides nothing.
    if (above := str((top or file.parent).parent)) not in sys.path:
        sys.path.append(above)
    if top is None or "." in file.stem or "." in top.name:
        return None
    package = own_name(top.name)
    is_free = package not in sys.modules and top.name not in sys.stdlib_module_names
    if package == "workers":
        # `put_first_on_path` has settled whose package this is.
        importlib.import_module(package)
    elif is_free and (spec := PathFinder.find_spec(package, [above])):
        # It was looked for only here, as an installed copy of the package must not stand in for the snapshot's.
        _execute(spec)
    if str(top) not in getattr(sys.modules.get(package), "__path__", ()):
        return None
    parts = file.relative_to(top).with_suffix("").parts
    module = importlib.import_module(".".join([package, *parts]).removesuffix(".__init__"))
    # A neighbour that imports it by its bare name gets the same module.
    if file.stem not in (*sys.stdlib_module_names, "workers") and not imports_its_own_name(file):
        sys.modules.setdefault(file.stem, module)
    return module


def _import_file(file: Path) -> ModuleType:
    # It gets its own name if that is free, so that a neighbour which imports it gets the same module.
    name = own_name(file.stem)
    is_taken = getattr(sys.modules.get(name), "__file__", str(file)) != str(file)
    if "." in file.stem or is_taken or name in sys.stdlib_module_names:
        name = f"_dispatch_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    return _execute(spec)


def _execute(spec: ModuleSpec) -> ModuleType:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module
