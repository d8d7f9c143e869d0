"""Importing users' code."""

import hashlib
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.packages import imports_its_own_name, top_package_of
from dispatch.runner.own_modules import own_name

_loaded_files: dict[Path, ModuleType] = {}


def load_code(reference: str) -> Any:
    """The object that "file.py:name" or "package.module:name" names. Call this only in a runner."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        file = Path(source).absolute()
        if file not in _loaded_files:
            _loaded_files[file] = _import_from_package(file) or _import_file(file)
        module = _loaded_files[file]
    else:
        # Our own targets stay ours, whatever the user's folders are called.
        is_ours = source.startswith(("dispatch.runner.", "workers.")) and not _exists(own_name(source))
        module = importlib.import_module(source if is_ours else own_name(source))
    if not hasattr(module, name):
        defined = [
            each
            for each, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        raise BadInput(f"{Path(source).name}: {unknown_name('name', name, defined)}")
    return getattr(module, name)


def _exists(module: str) -> bool:
    """Whether one of the user's own modules has this name, found without importing anything."""
    package, _, rest = module.partition(".")
    folders = sys.modules[package].__path__ if package.startswith("_") else ()
    return any(Path(folder, *rest.split(".")).with_suffix(".py").is_file() for folder in folders)


def _import_from_package(file: Path) -> ModuleType | None:
    """As `python -m package.file` would import it. None if it is in no package that can be imported."""
    top = top_package_of(file)
    # Last on the path, so that `from folder import neighbour` works and hides nothing.
    if (above := str((top or file.parent).parent)) not in sys.path:
        sys.path.append(above)
    if top is None or "." in file.stem or "." in top.name:
        return None
    package = own_name(top.name)
    is_free = package not in sys.modules and top.name not in (*sys.stdlib_module_names, "workers")
    # Only looked for here, as an installed copy of the package must not stand in for the snapshot's.
    if is_free and (spec := PathFinder.find_spec(package, [above])):
        _execute(spec)
    if str(top) not in getattr(sys.modules.get(package), "__path__", ()):
        return None
    parts = file.relative_to(top).with_suffix("").parts
    module = importlib.import_module(".".join([package, *parts]).removesuffix(".__init__"))
    # A neighbour that imports it by its bare name gets the same module.
    if not (file.stem in sys.stdlib_module_names or imports_its_own_name(file)):
        sys.modules.setdefault(file.stem, module)
    return module


def _import_file(file: Path) -> ModuleType:
    # Under its own name, so that a neighbour which imports it gets the same module, unless that name is taken.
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
