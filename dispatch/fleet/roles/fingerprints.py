"""Hashes of what decides a role's results beyond its config and snapshot: variables, mounts and outside code."""

import hashlib
import json
import os
import re
import stat
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from dispatch.built_in_workers import FOLDER, is_dispatch_checkout
from dispatch.model.contract.card import digest
from dispatch.model.contract.role import Role

_SOURCE_SUFFIXES = (".py", ".sh", ".js", ".ts", ".yaml", ".yml", ".toml")
_WORD = re.compile(rb"[A-Za-z_]\w*")
# Libraries read these, although the user's code does not name them.
_READ_BY_LIBRARIES = re.compile(r"^PYTHONPATH$|_(?:BASE_URL|API_BASE|ENDPOINT|MODEL)$")
# These say where and for whom code runs, not what it does.
_INCIDENTAL = {"PATH", "HOME", "USER", "TERM", "SHELL", "TMPDIR"}
_NOT_CONTENT = ("__pycache__", ".git", ".dispatch", ".venv")
_OWN_PACKAGES = (Path(__file__).parents[2], FOLDER)


@dataclass
class CodeHashes:
    """What one prepared role knows of the code outside its snapshot. Hold `lock` while using it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    # The digests of the recorded lists of code that match this machine, and the last record that was read.
    matching_lists: set[str] = field(default_factory=set)
    read_up_to: int = 0
    # The digest of each list that this role has recorded, by the paths that its call used.
    recorded: dict[frozenset[str], str] = field(default_factory=dict)
    _by_path: dict[str, str] = field(default_factory=dict)

    def of(self, paths: Collection[str]) -> dict[str, str]:
        for path in paths:
            if path not in self._by_path:
                hash_of = _hash_of_own_code if Path(path) in _OWN_PACKAGES else _hash_of_code
                self._by_path[path] = hash_of(Path(path))
        return {path: self._by_path[path] for path in paths}


def role_fingerprint(role: Role, variables: Mapping[str, str], mounts: Mapping[str, Path]) -> str:
    """The role's own fingerprint, with the variables and the mounts that it has on this machine."""
    listings = {name: digest(list(_listing(path, set()))) for name, path in mounts.items()}
    if not variables:
        return digest([role.fingerprint, listings])
    # The hash is a slow one, as a variable may be a weak password.
    hashed = hashlib.scrypt(digest(variables).encode(), salt=role.fingerprint.encode(), n=2**14, r=8, p=1)
    return digest([role.fingerprint, listings, hashed.hex()])


def deciding_variables(
    role: Role, variables: Mapping[str, str], in_env_files: Collection[str], snapshot: Path
) -> dict[str, str]:
    """Those that the role, its .env or its code names. A model's key is left out, as it only says who pays."""
    named = {*in_env_files, *re.findall(r"\w+", str(role.config))}
    for file in _files_below(snapshot):
        if file.suffix in _SOURCE_SUFFIXES and file.is_file():
            named.update(word.decode() for word in set(_WORD.findall(file.read_bytes())))

    def decides(name: str) -> bool:
        if name in role.env:
            return True
        if name in role.secrets or name in _INCIDENTAL:
            return False
        return name in named or bool(_READ_BY_LIBRARIES.search(name))

    return {name: value for name, value in variables.items() if decides(name)}


@cache
def _hash_of_own_code(package: Path) -> str:
    """A node keeps the Dispatch that it has loaded, so these hundreds of files need not be read for each run."""
    return _hash_of_code(package)


def _hash_of_code(path: Path) -> str:
    """Of a file, the files of a pattern such as /tools/*.py, a package, or a folder of packages."""
    if path.name.startswith("*"):
        files = sorted(path.parent.glob(path.name))
    elif path.name in ("site-packages", "dist-packages"):
        return digest(sorted(_installed_in(path)))
    elif path.is_dir():
        # A package that is edited in place may hold prompts and settings beside its modules.
        is_whole = (path / "__init__.py").is_file() and "-packages/" not in str(path)
        files = [file for file in _files_below(path) if is_whole or file.suffix in (".py", ".so")]
    else:
        files = [path]
    return digest([(str(file), _hash_of_file(file)) for file in files])


def _installed_in(folder: Path) -> Iterator[tuple[str, str]]:
    """Each distribution's name and version, and the code of those that are installed as editable."""
    for record in folder.glob("*.dist-info"):
        yield record.name, ""
    for record in folder.glob("*.dist-info/direct_url.json"):
        # A record that cannot be read must not cost the result that is being keyed.
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads(record.read_bytes())
            source = Path(unquote(urlsplit(origin["url"]).path))
            # A checkout of Dispatch is covered by its packages.
            if origin["dir_info"]["editable"] and not is_dispatch_checkout(source):
                yield record.parent.name, _hash_of_code(source)


def _hash_of_file(file: Path) -> Any:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        # A program or a compiled library may be huge, and is replaced rather than edited.
        if status.st_size > 1 << 20:
            return status.st_size, status.st_mtime_ns
        return _hash_of_content(file, status.st_size, status.st_ctime_ns)
    except OSError:
        return None


@lru_cache(maxsize=20_000)
def _hash_of_content(file: Path, size: int, changed_at: int) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _listing(mount: Path, walked: set[Path]) -> Iterator[tuple[Any, ...]]:
    """Mounts are too big to read, so sizes and times stand for their content."""
    walked.add(mount.resolve())
    for path in _files_below(mount) if mount.is_dir() else [mount]:
        if path.is_dir():
            target = path.resolve()
            yield str(path), str(target)
            # Links may form a ring.
            if target not in walked:
                yield from _listing(target, walked)
        elif path.exists():
            status = path.stat()
            yield str(path), status.st_size, status.st_mtime_ns


def _files_below(folder: Path) -> Iterator[Path]:
    """Every file, and every link to a folder. Such links are not followed."""
    for above, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _NOT_CONTENT)
        links = [name for name in folders if Path(above, name).is_symlink()]
        yield from (Path(above, name) for name in sorted([*names, *links]))
