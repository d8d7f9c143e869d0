"""What makes a judge this judge: its settings, and the user's files and variables that they lead to.

A role's fingerprint will not do. It covers the whole folder, so that every edit of the agent would change it.
"""

import ast
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dispatch import digest, looks_secret

# These say where, how fast or at what price a judge runs, or what is done with its score.
_NO_EFFECT_ON_SCORES = {
    "api_key_env",
    "backends",
    "base",
    "base_url",
    "deadline_ms",
    "on_fail",
    "pass_score",
    "price",
    "timeout_min",
}


class JudgeIdentity:
    """`digest` is the same in another checkout, and after an edit of the code's comments or layout."""

    def __init__(self, settings: Mapping[str, Any], base: Path, environment: Mapping[str, str]) -> None:
        self._base = base
        self._environment = environment
        # The Python files that the digest covers.
        self.sources: set[Path] = set()
        self.digest = digest(self._by_content(settings))[:16]

    def _by_content(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {
                str(key): self._by_content(inner)
                for key, inner in value.items()
                if key not in _NO_EFFECT_ON_SCORES and inner is not None
            }
        if isinstance(value, list):
            return [self._by_content(inner) for inner in value]
        if not isinstance(value, str):
            return repr(value)
        # A path in a runtime map remembers the folder of the file that held it.
        base = Path(getattr(value, "base", self._base))
        source, _, name = value.rpartition(":")
        if name.isidentifier() and (code := _file(base, source) or _module(base, source)):
            return [self._source_digest(code), name]
        if file := _file(base, value):
            return self._source_digest(file) if file.suffix == ".py" else _file_digest(file)
        return str(value)

    def _source_digest(self, file: Path) -> str:
        trees = _with_imports(file)
        self.sources.update(trees)
        literals = {(path.parent, text) for path, tree in trees.items() for text in _literals(tree)}
        files = {_file(folder, text) for folder, text in literals}
        variables = {text: self._environment[text] for _, text in literals if text in self._environment}
        return digest(
            [
                sorted(map(ast.unparse, trees.values())),
                sorted(_file_digest(each) for each in files if each),
                {name: value for name, value in variables.items() if _is_setting(name, value)},
            ]
        )


def source_files(file: Path | None) -> list[Path]:
    """A Python file, and the modules beside it that it imports."""
    return sorted(_with_imports(file)) if file else []


def words_in_source(file: Path | None) -> set[str]:
    """The string literals of a Python file and of the modules beside it that it imports."""
    trees = _with_imports(file).values() if file else ()
    return {text for tree in trees for text in _literals(tree)}


def _is_setting(variable: str, value: str) -> bool:
    """A key only says who pays, and an address or a folder where the judge runs."""
    return not (looks_secret(variable) or "://" in value or Path(value).is_absolute())


def _with_imports(file: Path) -> dict[Path, ast.Module]:
    trees: dict[Path, ast.Module] = {}
    pending = [file]
    while pending:
        path = pending.pop()
        if path in trees:
            continue
        # The judge's own check reports a file that cannot be imported.
        with suppress(OSError, SyntaxError, ValueError):
            trees[path] = ast.parse(path.read_bytes())
            pending += filter(None, _imports(trees[path], path, file.parent))
    return trees


def _imports(tree: ast.Module, path: Path, folder: Path) -> Iterator[Path | None]:
    roots = [folder]
    while (roots[-1] / "__init__.py").is_file() and roots[-1] != roots[-1].parent:
        roots.append(roots[-1].parent)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (_module(root, alias.name) for root in roots for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module or ""
            names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
            starts = path.parents[node.level - 1 : node.level] if node.level else roots
            yield from (_module(start, name) for start in starts for name in names)


def _literals(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _module(folder: Path, dotted: str) -> Path | None:
    relative = dotted.strip(".").replace(".", "/")
    if not relative:
        return None
    return _file(folder, f"{relative}.py") or _file(folder, f"{relative}/__init__.py")


def _file(folder: Path, text: str) -> Path | None:
    # Unlike pathlib, os.path takes any text, such as one that is too long for a name.
    return folder / text if os.path.isfile(folder / text) and os.access(folder / text, os.R_OK) else None  # noqa: PTH113


def _file_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
