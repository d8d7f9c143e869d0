"""Reads the user's Python files without running them: what they import, and the text that they hold."""

import ast
import hashlib
import os
import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

# A study submits from several threads, and in Python 3.11 two parses at once can fail with a SystemError.
_PARSING = threading.Lock()


def parse_with_imports(
    file: Path | None, *more_roots: Path, known: Container[Path] = ()
) -> dict[Path, ast.Module]:
    """A Python file, and the modules beside it that it imports, directly or not. `known` real paths are left out."""
    trees: dict[Path, ast.Module] = {}
    if file is None:
        return trees
    roots = [*_import_roots(file.parent), *more_roots]
    pending = [file]
    while pending:
        path = pending.pop()
        if path in trees or path.resolve() in known:
            continue
        # The agent's or the judge's own check reports a file that cannot be imported.
        with suppress(OSError, SyntaxError, ValueError):
            with _PARSING:
                trees[path] = ast.parse(path.read_bytes())
            for folder, name in _imported_names(trees[path], path, roots):
                if module := module_file(folder, name):
                    pending.append(module)
    return trees


def code_reached_from(files: Iterable[Path], root: Path) -> set[Path]:
    """The real paths of the Python files among these, and of those that they import or name in a string."""
    reached: set[Path] = set()
    pending = list(files)
    while pending:
        file = pending.pop()
        if file.suffix != ".py" or file.resolve() in reached:
            continue
        trees = parse_with_imports(file, root, known=reached)
        reached.update(path.resolve() for path in (file, *trees))
        for path, tree in trees.items():
            pending += [folder / "__init__.py" for folder in _packages_around(path, root)]
            for folder, text in product({path.parent, root}, string_literals(tree)):
                pending += filter(None, [readable_file(folder, text), module_file(folder, text)])
    return reached


def string_literals(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def module_file(folder: Path, dotted_name: str) -> Path | None:
    relative = dotted_name.strip(".").replace(".", "/")
    if not relative:
        return None
    return readable_file(folder, f"{relative}.py") or readable_file(folder, f"{relative}/__init__.py")


def readable_file(folder: Path, text: str) -> Path | None:
    """The file that the text names, if it names one."""
    path = folder / text
    # Unlike pathlib, os.path takes any text, such as one that is too long for a name.
    return path if os.path.isfile(path) and os.access(path, os.R_OK) else None  # noqa: PTH113


def file_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _packages_around(file: Path, root: Path) -> list[Path]:
    """A package further up, such as an installed one that holds the project as data, is not imported with it."""
    within_root = [folder for folder in file.parents if folder.is_relative_to(root)]
    return [*_import_roots(file.parent), *within_root]


def _import_roots(folder: Path) -> list[Path]:
    """Where an absolute import may start: in the folder or, if that is a package, above it."""
    roots = [folder]
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
        roots.append(folder)
    return roots


def _imported_names(tree: ast.Module, path: Path, roots: list[Path]) -> Iterator[tuple[Path, str]]:
    """Each name that may be a module, with each folder in which it may lie."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((root, alias.name) for root in roots for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module or ""
            names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
            folders = path.parents[node.level - 1 : node.level] if node.level else roots
            yield from ((folder, name) for folder in folders for name in names)
