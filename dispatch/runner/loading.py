"""Importing users' code."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from dispatch.model.errors import BadInput, unknown_name


def load_code(reference: str) -> Any:
    """The object that "file.py:name" or "package.module:name" names. Call this only in a runner."""
    source, _, name = reference.rpartition(":")
    module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    if not hasattr(module, name):
        defined = [
            each
            for each, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        raise BadInput(f"{Path(source).name}: {unknown_name('name', name, defined)}")
    return getattr(module, name)


def _import_file(file: Path) -> ModuleType:
    file = file.absolute()
    # Under its own name, so that a neighbour which imports it gets the same module, unless that name is taken.
    name = file.stem
    if (
        "." in name
        or getattr(sys.modules.get(name), "__file__", str(file)) != str(file)
        or name in sys.builtin_module_names
    ):
        name = f"_dispatch_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
