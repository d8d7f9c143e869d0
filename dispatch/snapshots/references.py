"""What can be done with a reference of any kind: a file, a folder or a git folder."""

import json
import math
from pathlib import Path

from dispatch.files.text import read_chunks
from dispatch.model.contract.checkout import is_checkout
from dispatch.model.errors import BadInput, Problem
from dispatch.snapshots import folders
from dispatch.snapshots.git import checkouts, history


def unpack(reference: str, get: folders.Get, target: Path) -> Path:
    if is_checkout(reference):
        return checkouts.check_out(reference, get, target)
    return folders.unpack(reference, get, target)


def contents_of(reference: str, get: folders.Get) -> set[str]:
    """The blobs that this one names."""
    if reference.startswith("file:"):
        return set()
    content = b"".join(get(reference))
    if reference.startswith("folder:"):
        return set(folders.files_in(content).values())
    keys = ("files", "base_files", "history", "pack", "diff") if is_checkout(reference) else ("pack", "index")
    return set(filter(None, map(json.loads(content).get, keys)))


def _blob_file_name(reference: str) -> str:
    return reference.replace(":", "-")


def write_blob_file(reference: str, get: folders.Get, folder: Path) -> None:
    with (folder / _blob_file_name(reference)).open("wb") as file:
        file.writelines(get(reference))


def put_blob_file(file: Path, put: folders.Put) -> None:
    """Store what `write_blob_file` wrote, unless it has been changed."""
    kind = file.name.partition("-")[0]

    def put_if_unchanged(reference: str, chunks: folders.Chunks) -> None:
        if _blob_file_name(reference) != file.name:
            raise BadInput(Problem("has changed since it was exported", str(file)))
        put(reference, chunks)

    # A stored blob may be past a file's limit: a table grows when its rows become JSON.
    chunks = read_chunks(file, limit=math.inf)
    if kind == history.KIND:
        content = b"".join(chunks)
        put_if_unchanged(history.reference_of(json.loads(content)), [content])
    else:
        folders.pack_chunks(chunks, put_if_unchanged, kind)


def write_recorded_checkout(reference: str, get: folders.Get, folder: Path) -> None:
    """A fixture gets committed, so it cannot hold a .git. It has only the blobs that a submit does not store again."""
    checkout = checkouts.read(reference, get)
    pinned = {checkout.history, checkout.base_files, *contents_of(checkout.base_files, get)}
    folder.mkdir(parents=True)
    # Without this, git might change the blobs' line ends.
    (folder / ".gitattributes").write_text("* binary\n")
    for blob in {reference, *contents_of(reference, get), *contents_of(checkout.files, get)} - pinned:
        write_blob_file(blob, get, folder)


def put_recorded_checkout(reference: str, folder: Path, put: folders.Put) -> None:
    if not (folder / _blob_file_name(reference)).is_file():
        raise BadInput(Problem("lacks the git folder that its fixture names. Record it again.", folder.name))
    for file in sorted(folder.glob("*-*")):
        put_blob_file(file, put)
