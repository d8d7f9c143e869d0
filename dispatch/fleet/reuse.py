"""The keys under which a result may answer for a card of a later run. Only what is known to be the same is reused.

A role's fingerprint covers its config and snapshot. Its variables and mounts are added here. Which code outside
the snapshot it uses is known only once it has run, so each result's key also covers a list of that code with
its hashes. The lists are kept as records, and a later card tries the keys of those that still match the disk.
"""

import hashlib
import json
import os
import re
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from dispatch.model.card import Card, digest
from dispatch.plugins import worker_packages
from dispatch.store import records

if TYPE_CHECKING:
    from dispatch.fleet.calls import Call
    from dispatch.fleet.prepared_roles import PreparedRole

_NAMESPACE = "dispatch.used-code"
_SOURCE_SUFFIXES = (".py", ".sh", ".js", ".ts", ".yaml", ".yml", ".toml")
_WORD = re.compile(rb"[A-Za-z_]\w*")
# Libraries read these, although the user's code does not name them.
_READ_BY_LIBRARIES = re.compile(r"^PYTHONPATH$|_(?:BASE_URL|API_BASE|ENDPOINT|MODEL)$")
# These say where and for whom code runs, not what it does.
_INCIDENTAL = {"PATH", "HOME", "USER", "TERM", "SHELL", "TMPDIR"}
_NOT_CONTENT = ("__pycache__", ".git", ".dispatch", ".venv")


class Reuse:
    """For one site."""

    def __init__(self, site: "PreparedRole") -> None:
        self._site = site
        self._lock = threading.Lock()
        self._hashes: dict[str, str] = {}
        # The digests of the lists that match this machine, and how far their records have been read.
        self._matching: set[str] = set()
        self._read_up_to = 0

    def keys_to_try(self, call: "Call", card: Card) -> list[str]:
        with self._lock:
            while page := call.read(
                lambda connection: records.scan_records(
                    connection, "", _NAMESPACE, self._role_key, self._read_up_to
                )
            ):
                self._read_up_to = page[-1][0]
                self._matching |= {digest(code) for _, _, code in page if code == self._hashed(code)}
            return [self._key(call, card, code) for code in (*self._matching, card.run_id)]

    def key_of_result(self, call: "Call", card: Card) -> str:
        if call.lease.call == "poll" and not self._site.role.traits.coordinates:
            # The work was done elsewhere, by code that we cannot see, so only this run may reuse it.
            return self._key(call, card, card.run_id)
        scratch = f"{self._site.pool.scratch}/"
        outside = {path for path in call.used_code if not path.startswith(scratch)}
        with self._lock:
            code = self._hashed({*outside, *map(str, worker_packages())})
            if (code_digest := digest(code)) not in self._matching:
                name = f"{self._role_key}/{code_digest}"
                call.write(lambda ledger: records.put_record(ledger.connection, "", _NAMESPACE, name, code))
                self._matching.add(code_digest)
            return self._key(call, card, code_digest)

    def _key(self, call: "Call", card: Card, code_digest: str) -> str:
        asked = [card.instruction, card.params, card.inputs, card.folders, card.item]
        return digest([call.lease.spec["cache_key"], self._role_key, code_digest, asked])

    @cached_property
    def _role_key(self) -> str:
        role = self._site.role
        mounts = {name: digest(list(_listing(self._site.mounted(name), set()))) for name in role.mounts}
        # A slow hash, as a variable may be a weak password.
        variables = hashlib.scrypt(
            digest(self._variables()).encode(), salt=role.fingerprint.encode(), n=2**14, r=8, p=1
        )
        return digest([role.fingerprint, mounts, variables.hex()])

    def _variables(self) -> dict[str, str]:
        """Those that the role, its .env or its code names. A model's key only says who pays."""
        site, role = self._site, self._site.role
        named = {*role.env, *site.environment.written}
        for file in _files_below(site.paths.folder):
            if file.suffix in _SOURCE_SUFFIXES and file.is_file():
                named.update(word.decode() for word in set(_WORD.findall(file.read_bytes())))
        named.update(re.findall(r"\w+", str(role.config)))
        return {
            name: value
            for name, value in site.pool.runners_environment.items()
            if name in role.env
            or (
                (name in named or _READ_BY_LIBRARIES.search(name))
                and name not in {*role.secrets, *_INCIDENTAL}
            )
        }

    def _hashed(self, paths: Iterable[str]) -> dict[str, str]:
        for path in paths:
            if path not in self._hashes:
                self._hashes[path] = _hash_of_code(Path(path))
        return {path: self._hashes[path] for path in paths}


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
            if origin["dir_info"]["editable"] and not (source / "dispatch" / "runner").is_dir():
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
            yield str(path), str(target := path.resolve())
            # Links may form a ring.
            if target not in walked:
                yield from _listing(target, walked)
        elif path.exists():
            status = path.stat()
            yield str(path), status.st_size, status.st_mtime_ns


def _files_below(folder: Path) -> Iterator[Path]:
    """With the links to folders, which are not followed."""
    for above, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _NOT_CONTENT)
        links = [name for name in folders if Path(above, name).is_symlink()]
        yield from (Path(above, name) for name in sorted([*names, *links]))
