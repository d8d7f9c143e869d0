"""Files and folders by content hash: how they are packed for the store and unpacked on a node.

A reference is "file:HASH" or "folder:HASH". A file whose mode is not the usual one has it added, as in
"file:HASH:600". A folder's content is a JSON manifest that maps each relative path to one of:

    [reference, is executable]    a file
    {"link": target}              a link that stays inside the folder
    {"folder": mode or null}      a folder that is empty, or whose mode is not the usual one

A git folder is "checkout:HASH", and refers to a "history:HASH". The package `git` explains both.
"""

import hashlib
import json
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, Any

from dispatch.files.text import check_size, chunks_of, read_chunks
from dispatch.model import bounds
from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.errors import BadInput, Problem
from dispatch.model.security.scrub import Scrubber, holds_secret

# The first names a blob in the store. The second is what a card may hand on.
REFERENCE = re.compile(r"(?:file|folder|checkout):[0-9a-f]{64}")
REFERENCE_WITH_MODE = re.compile(rf"({REFERENCE.pattern})(?::([0-7]{{3}}))?")

# The mask can only be read by setting it, so this is done once, before there are threads.
_UMASK = os.umask(0o022)
os.umask(_UMASK)

# Content travels in pieces, so that no file has to fit in memory.
Chunks = Iterable[bytes]
# Reads all the chunks before it returns, unless it has the blob already.
Put = Callable[[str, Chunks], None]
# If there is no such blob, it raises at once, and not when the first chunk is asked for.
Get = Callable[[str], Chunks]
# Gives the content to store for a file, or refuses it.
Vet = Callable[[Path, Chunks], Chunks]


@dataclass(frozen=True)
class Symlink:
    target: str


# What a folder holds at one path: a link, or the file or folder to take it from.
Entry = Path | Symlink


def blob_of(reference: str) -> str:
    """The reference without its mode."""
    found = REFERENCE_WITH_MODE.fullmatch(reference)
    return found[1] if found else reference


def refusing_secrets(scrubber: Scrubber) -> Vet:
    """For content that must not be rewritten."""

    def vet(file: Path, chunks: Chunks) -> Chunks:
        search = scrubber.search()
        for chunk in chunks:
            if found := search.feed(chunk):
                variable, line = found
                raise BadInput(Problem(holds_secret(variable), str(file), f"line {line}"))
            yield chunk

    return vet


def pack_bytes(content: bytes, put: Put, kind: str = "file") -> str:
    reference = f"{kind}:{hashlib.sha256(content).hexdigest()}"
    put(reference, [content])
    return reference


def pack_chunks(chunks: Chunks, put: Put, kind: str = "file") -> str:
    # The hash is needed first. The content is copied meanwhile, because a file that is read twice may have changed.
    with _temporary_file() as copy:
        sha256 = hashlib.sha256()
        for chunk in chunks:
            sha256.update(chunk)
            copy.write(chunk)
        reference = f"{kind}:{sha256.hexdigest()}"
        copy.seek(0)
        put(reference, chunks_of(copy))
    return reference


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    try:
        with SpooledTemporaryFile(bounds.CHUNK_BYTES) as file:
            yield file
    except OSError as error:
        message = f"cannot take a file on its way to the store: {error.strerror}. Make room, or set TMPDIR."
        raise BadInput(Problem(message, gettempdir())) from None


def pack_path(path: Path, put: Put, vet: Vet) -> str:
    """Pack a file, or all that a card left in a folder."""
    if path.is_dir():
        return pack_entries(path, _entries_in(path), put, vet)
    reference = pack_chunks(vet(path, read_chunks(path)), put)
    mode = _mode_of(path)
    return reference if _is_usual(mode, 0o666) else f"{reference}:{mode:03o}"


def pack_entries(folder: Path, entries: Iterator[tuple[str, Entry]], put: Put, vet: Vet) -> str:
    """Pack entries, by the relative path that each should have, as one folder. `folder` is for messages."""
    chosen: dict[str, Entry] = {}
    for name, entry in entries:
        if not is_safe_relative_path(name):
            raise BadInput(Problem("has a name that cannot be kept", str(folder / name)))
        chosen[name] = entry
        if len(chosen) > bounds.FOLDER_FILES:
            raise _too_large(folder, f"{bounds.FOLDER_FILES:,} files")
    check_sizes(chosen.values())
    manifest = {name: _manifest_entry(chosen[name], put, vet) for name in sorted(chosen)}
    return pack_bytes(json.dumps(manifest).encode(), put, "folder")


def check_sizes(entries: Iterable[Entry]) -> None:
    sizes = {each: each.stat().st_size for each in entries if isinstance(each, Path) and each.is_file()}
    if sum(sizes.values()) > bounds.FOLDER_BYTES:
        raise _too_large(max(sizes, key=sizes.__getitem__), bounds.megabytes(bounds.FOLDER_BYTES))
    for file, size in sizes.items():
        check_size(file, size)


def needs_an_entry(folder: Path) -> bool:
    """Whether a folder is empty or has an unusual mode. Any other is created along with the files in it."""
    return not (_is_usual(_mode_of(folder), 0o777) and any(folder.iterdir()))


def link_within(link: Path, folder: Path) -> Symlink | None:
    """The link as it must read wherever the folder lies. None if it leads out of the folder."""
    inside = folder.resolve()
    target = Path(os.path.realpath(link))
    if not target.is_relative_to(inside):
        return None
    here = link.parent.resolve()
    written = link.readlink()
    climbs = written.parts.count("..")
    if written.is_absolute() or climbs > len(here.relative_to(inside).parts):
        return Symlink(os.path.relpath(target, here))
    return Symlink(str(written))


def unpack(reference: str, get: Get, target: Path) -> Path:
    if reference.startswith("file:"):
        return _unpack_file(reference, get, target)
    return unpack_manifest(manifest_of(reference, get), get, target)


def unpack_manifest(
    manifest: Mapping[str, Any], get: Get, target: Path, *, with_outward_links: bool = False
) -> Path:
    target.mkdir(parents=True, exist_ok=True)
    links = {}
    for name, entry in manifest.items():
        if not is_safe_relative_path(name):
            raise BadInput(f'a saved folder holds "{name}", which would land outside its folder')
        if isinstance(entry, list):
            _unpack_file(entry[0], get, target / name, is_executable=entry[1])
        elif "link" in entry:
            links[name] = entry["link"]
        else:
            (target / name).mkdir(parents=True, exist_ok=True)
            if entry["folder"] is not None:
                # Its owner must still be able to fill it, and to remove it.
                (target / name).chmod(entry["folder"] & 0o777 | 0o700)
    # Links are made last, so that no file is written through one.
    _make_links(links, target, with_outward_links)
    return target


def manifest_of(reference: str, get: Get) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads(b"".join(get(reference)))
    return manifest


def files_in(manifest: bytes) -> dict[str, str]:
    """The blob of each file in a folder, by its path. A link to a file counts as that file."""
    entries = json.loads(manifest)
    files = {name: blob_of(entry[0]) for name, entry in entries.items() if isinstance(entry, list)}
    for name, entry in entries.items():
        if "link" in entry:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), entry["link"]))
            if target in files:
                files[name] = files[target]
    return files


def _entries_in(folder: Path, below: str = "") -> Iterator[tuple[str, Entry]]:
    try:
        paths = list((folder / below).iterdir())
    except OSError as error:
        raise BadInput(Problem(f"cannot be read: {error.strerror}", str(folder / below))) from None
    for path in paths:
        name = below + path.name
        if path.is_symlink():
            if (link := link_within(path, folder)) is None:
                message = f"is a link to {path.readlink()}, outside its folder, so it cannot be kept"
                raise BadInput(Problem(f"{message}. Copy the target in, or remove the link.", name))
            yield name, link
        elif path.is_file():
            yield name, path
        elif not path.is_dir():
            raise BadInput(Problem("is not a file, a folder or a link, so it cannot be kept", name))
        elif path.name != "__pycache__":
            yield from _entries_in(folder, f"{name}/")
            if needs_an_entry(path):
                yield name, path


def describe(entry: Entry) -> Any:
    """What a manifest would say of it. Nothing is stored."""
    return _manifest_entry(entry, lambda *_: None, lambda _, chunks: chunks)


def _manifest_entry(entry: Entry, put: Put, vet: Vet) -> Any:
    if isinstance(entry, Symlink):
        return {"link": entry.target}
    mode = _mode_of(entry)
    if entry.is_dir():
        return {"folder": None if _is_usual(mode, 0o777) else mode}
    reference = pack_chunks(vet(entry, read_chunks(entry)), put)
    if not (_is_usual(mode, 0o666) or _is_usual(mode, 0o777)):
        reference += f":{mode:03o}"
    return [reference, bool(mode & stat.S_IXUSR)]


def _unpack_file(reference: str, get: Get, target: Path, *, is_executable: bool = False) -> Path:
    blob = blob_of(reference)
    chunks = get(blob)
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_symlink() or target.is_file():
        target.unlink()
    try:
        with target.open("wb") as file:
            file.writelines(chunks)
    except BaseException:
        # Half a file must not be taken for the whole.
        if target.is_file():
            target.unlink()
        raise
    if reference != blob:
        target.chmod(int(reference.rpartition(":")[2], 8))
    elif is_executable:
        target.chmod(0o777 & ~_UMASK)
    return target


def _make_links(links: Mapping[str, str], folder: Path, may_lead_out: bool) -> None:
    inside = folder.resolve()

    def stays_inside(path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(inside)

    made = []
    for name, target in links.items():
        link = folder / name
        if stays_inside(link.parent):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(target)
            made.append(link)
    # The links are checked once all exist, because one link may lead through another.
    if len(made) < len(links) or not (may_lead_out or all(map(stays_inside, made))):
        for link in reversed(made):
            link.unlink()
        raise BadInput("a saved folder holds a link that leads outside it")


def _mode_of(path: Path) -> int:
    return path.stat().st_mode & 0o777


def _is_usual(mode: int, widest: int) -> bool:
    """Whether a new file gets this mode anyway. So a folder has one hash on machines with different masks."""
    return mode in (widest & ~0o022, widest & ~_UMASK)


def _too_large(culprit: Path, limit: str) -> BadInput:
    message = (
        f"takes its folder past the limit of {limit}. List big data in .gitignore and give the role a mount."
    )
    return BadInput(Problem(message, str(culprit)))
