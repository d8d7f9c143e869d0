"""Files and folders by content hash: how they are packed for the store and unpacked on a node.

A reference is "file:HASH" or "folder:HASH". A folder's content is a JSON manifest that maps each
relative path to [reference, is executable].
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from pathspec import GitIgnoreSpec

from dispatch.files import read_bytes
from dispatch.model import bounds
from dispatch.model.card import is_safe_relative_path
from dispatch.model.errors import BadInput, Problem
from dispatch.outputs import OUTPUT_MARKER, mark_as_output  # noqa: F401

REFERENCE = re.compile(r"(?:file|folder):[0-9a-f]{64}")

_NEVER_SHIPPED = GitIgnoreSpec.from_lines(
    [".git", ".env", ".env.*", ".dispatch/", "__pycache__/", "node_modules/", ".*_cache/", ".hypothesis/"]
)
# A folder with one of these in it is a virtual environment, or our own state or output.
_FOLDER_MARKERS = ("pyvenv.cfg", "conda-meta", "store.sqlite", OUTPUT_MARKER)

Put = Callable[[str, bytes], None]
Get = Callable[[str], bytes]


def pack_bytes(content: bytes, put: Put, kind: str = "file") -> str:
    reference = f"{kind}:{hashlib.sha256(content).hexdigest()}"
    put(reference, content)
    return reference


def pack_files(files: Mapping[str, Path], put: Put, scrub: Callable[[bytes], bytes]) -> str:
    """Pack files, by the relative path that each should have, as one folder."""
    sizes = {path: path.stat().st_size for path in files.values()}
    if sum(sizes.values()) > bounds.FOLDER_BYTES:
        raise _too_large(max(sizes, key=sizes.__getitem__), bounds.megabytes(bounds.FOLDER_BYTES))
    manifest = {
        name: [pack_bytes(scrub(read_bytes(path)), put), bool(path.stat().st_mode & 0o100)]
        for name, path in sorted(files.items())
    }
    return pack_bytes(json.dumps(manifest).encode(), put, "folder")


def pack_path(path: Path, put: Put, scrub: Callable[[bytes], bytes]) -> str:
    """Pack a file, or all that a card left in a folder. Links are not followed, as they may lead anywhere."""
    if not path.is_dir():
        return pack_bytes(scrub(read_bytes(path)), put)
    files: dict[str, Path] = {}
    for file in path.rglob("*"):
        if file.is_file() and not file.is_symlink() and "__pycache__" not in file.parts:
            files[file.relative_to(path).as_posix()] = file
        if len(files) > bounds.FOLDER_FILES:
            raise _too_large(path, f"{bounds.FOLDER_FILES:,} files")
    return pack_files(files, put, scrub)


def unpack(reference: str, get: Get, target: Path) -> Path:
    if reference.startswith("file:"):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(get(reference))
        return target
    target.mkdir(parents=True, exist_ok=True)
    for name, (inner, executable) in json.loads(get(reference)).items():
        if not is_safe_relative_path(name):
            raise BadInput(f'{reference} holds "{name}", which would land outside its folder')
        file = unpack(inner, get, target / name)
        if executable:
            file.chmod(0o755)
    return target


def project_files(folder: Path, left_out: list[Path], excluded: Collection[Path] = ()) -> list[Path]:
    """The files below a user's folder that belong in a snapshot. The others are added to `left_out`."""
    repository = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    above = [each for each in reversed(folder.parents) if each.is_relative_to(repository)]
    # The user named this folder, so rules that ignore the whole of it do not count.
    rules = [rule for each in above for rule in _rules_in(each) if not _ignored(folder, [rule])]
    files = []
    for file in _walk(folder, rules, left_out, excluded, {folder.resolve()}):
        files.append(file)
        if len(files) > bounds.FOLDER_FILES:
            raise _too_large(folder, f"{bounds.FOLDER_FILES:,} files")
    return files


_Rules = list[tuple[Path, GitIgnoreSpec]]


def _walk(
    folder: Path, rules: _Rules, left_out: list[Path], excluded: Collection[Path], above: set[Path]
) -> Iterator[Path]:
    rules = [*rules, *_rules_in(folder)]
    for entry in sorted(folder.iterdir()):
        if entry in excluded:
            continue
        if _ignored(entry, [*rules, (folder, _NEVER_SHIPPED)]) or not os.access(entry, os.R_OK):
            left_out.append(entry)
        elif entry.is_file():
            yield entry
        elif (
            entry.is_dir()
            and entry.resolve() not in above
            and not any((entry / each).exists() for each in _FOLDER_MARKERS)
        ):
            yield from _walk(entry, rules, left_out, excluded, above | {entry.resolve()})
        else:
            left_out.append(entry)


def _rules_in(folder: Path) -> _Rules:
    file = folder / ".gitignore"
    if not file.is_file():
        return []
    return [(folder, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "surrogateescape").splitlines()))]


def _ignored(path: Path, rules: _Rules) -> bool:
    slash = "/" if path.is_dir() else ""
    verdicts = (
        spec.check_file(path.relative_to(base).as_posix() + slash).include for base, spec in reversed(rules)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _too_large(culprit: Path, limit: str) -> BadInput:
    message = (
        f"takes its folder past the limit of {limit}. List big data in .gitignore and give the role a mount."
    )
    return BadInput(Problem(message, str(culprit)))
