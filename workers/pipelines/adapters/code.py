"""Imports and calls an adapter's code."""

import inspect
import secrets
import sys
import weakref
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from workers.pipelines.adapters.manifest import Adapter


class AdapterCode:
    """The adapter as a package of its own: relative imports work, and two adapters share no module."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._package = f"_adapter_{secrets.token_hex(8)}"
        spec = ModuleSpec(self._package, None, is_package=True)
        spec.submodule_search_locations = [str(adapter.root)]
        sys.modules[self._package] = module_from_spec(spec)
        # A runner opens thousands of adapters, so the modules must go even if nobody closes the session.
        self.unload = weakref.finalize(self, _forget, self._package, adapter.root)

    def function(self, entrypoint: str) -> Callable[..., Any]:
        file = self._adapter.file_of(entrypoint)
        name = entrypoint.partition(":")[2]
        if not file.is_file():
            raise BadInput(Problem("no such file", str(file)))
        parts = file.relative_to(self._adapter.root).with_suffix("").parts
        module = import_module(".".join([self._package, *parts]))
        function: Callable[..., Any] | None = getattr(module, name, None)
        if not callable(function):
            raise BadInput(Problem(f'has no function "{name}"', str(file)))
        return function


def call_with(function: Callable[..., Any], arguments: Mapping[str, Any], **offered: Any) -> Any:
    """Call with a model's arguments, and with those of the offered values that the function names."""
    if reserved := sorted(offered.keys() & arguments.keys()):
        raise ValueError(f"{reserved[0]} cannot be given as an argument")
    named = inspect.signature(function).parameters
    return function(**arguments, **{name: value for name, value in offered.items() if name in named})


def _forget(package: str, root: Path) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] == package:
            sys.modules.pop(name, None)
    for folder in list(sys.path_importer_cache):
        if f"{folder}/".startswith(f"{root}/"):
            sys.path_importer_cache.pop(folder, None)
