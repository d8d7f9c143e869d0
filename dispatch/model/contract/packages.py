"""Where a user's Python file stands among packages. Runners import this: standard library only."""

import re
from collections.abc import Iterator
from pathlib import Path

_RELATIVE_IMPORT = re.compile(r"^[ \t]*from[ \t]+(\.+)(\w*)", re.MULTILINE)
_ABSOLUTE_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t]+(\w+)(?:\.(\w+))?", re.MULTILINE)


def top_package_of(file: Path) -> Path | None:
    """The outermost package that holds this file. A folder without an __init__.py counts if the file needs it."""
    top = max(_imported_folders(file), key=file.parents.index, default=None)
    for folder in (top or file).parents:
        if not (folder.name.isidentifier() and is_package(folder)):
            break
        top = folder
    return top


def imports_its_own_name(file: Path) -> bool:
    """As a package's openai.py does, which means the library."""
    return any(name == file.stem for name, _ in _ABSOLUTE_IMPORT.findall(_source_of(file)))


def _imported_folders(file: Path) -> Iterator[Path]:
    """The folders above a file from which it imports something."""
    source = _source_of(file)
    relative, absolute = _RELATIVE_IMPORT.findall(source), _ABSOLUTE_IMPORT.findall(source)
    if relative:
        yield file.parent
    for level, folder in enumerate(file.parents, 1):
        modules = [module for dots, module in relative if len(dots) == level]
        modules += [module for package, module in absolute if package == folder.name]
        if any(is_package(folder) or _holds(folder, module) for module in modules):
            yield folder


def is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _holds(folder: Path, module: str) -> bool:
    return bool(module) and ((folder / f"{module}.py").is_file() or (folder / module).is_dir())


def _source_of(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""
