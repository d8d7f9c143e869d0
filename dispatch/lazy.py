"""Lets a package import its public names on first use, so that commands and runners start quickly."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


def lazy_exports(package: str) -> Callable[[str], Any]:
    """The `__getattr__` of a package that imports its names under `if TYPE_CHECKING:`, and lists them only there."""

    def get(name: str) -> Any:
        modules = _modules_by_name(package)
        if name == "__all__":
            return sorted(modules)
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        # The top package may be loaded under another name than the one that its source spells.
        top_package = package.partition(".")[0]
        module = import_module(f"{top_package}.{modules[name].partition('.')[2]}")
        value = getattr(module, name)
        setattr(sys.modules[package], name, value)
        return value

    return get


@cache
def _modules_by_name(package: str) -> dict[str, str]:
    import ast

    loader: Any = sys.modules[package].__loader__
    statements = ast.parse(loader.get_source(package)).body
    block = next(statement for statement in statements if isinstance(statement, ast.If))
    imports = [statement for statement in block.body if isinstance(statement, ast.ImportFrom)]
    return {alias.name: str(statement.module) for statement in imports for alias in statement.names}
