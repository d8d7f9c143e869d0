"""The objects of a pinned commit and its ancestors.

Two packs of the same objects differ from clone to clone, and between versions of git. So a "history:HASH" blob is
named by the commits that it holds, not by its bytes, and only points to a pack. That gives a commit the same
reference on every machine.
"""

import json
from typing import TypedDict

from dispatch.files.text import read_chunks
from dispatch.model import bounds
from dispatch.model.contract.card import digest
from dispatch.model.errors import BadInput
from dispatch.snapshots import folders
from dispatch.snapshots.git.repository import Repository

KIND = "history"


class History(TypedDict):
    commit: str
    # The commits whose parents are left out.
    shallow: list[str]
    # References to the pack, and to its index, which would take each card long to work out.
    pack: str
    index: str


def reference_of(history: History) -> str:
    return f"{KIND}:{digest([history['commit'], history['shallow']])}"


def save(repository: Repository, commit: str, put: folders.Put, vet: folders.Vet) -> str:
    pack = repository.write_pack([commit])
    if pack.stat().st_size > bounds.FILE_BYTES:
        raise BadInput(
            f"its history is larger than the limit of {bounds.megabytes(bounds.FILE_BYTES)}."
            " Take only the latest commits, as with depth: 1."
        )
    try:
        repository.vet_objects([commit], vet)
    except BadInput as error:
        raise BadInput(f"in its history, {error} To leave old commits out, set depth.") from None
    history = History(
        commit=commit,
        shallow=_cut_at(repository, commit),
        pack=folders.pack_chunks(read_chunks(pack), put),
        index=folders.pack_chunks(read_chunks(pack.with_suffix(".idx")), put),
    )
    reference = reference_of(history)
    put(reference, [json.dumps(history).encode()])
    return reference


def load(reference: str, get: folders.Get, repository: Repository) -> None:
    """Create the repository, with these objects and no refs."""
    history: History = json.loads(b"".join(get(reference)))
    repository.create(history["commit"])
    name = repository.git_dir / "objects" / "pack" / "pack-base"
    folders.unpack(history["pack"], get, name.with_suffix(".pack"))
    folders.unpack(history["index"], get, name.with_suffix(".idx"))
    if history["shallow"]:
        (repository.git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in history["shallow"]))


def _cut_at(repository: Repository, commit: str) -> list[str]:
    """Git's own list may also have commits of other branches, and the very first one."""
    without_parents = repository.run("rev-list", "--max-parents=0", commit).split()
    headers = {
        each: repository.run("cat-file", "commit", each).partition("\n\n")[0] for each in without_parents
    }
    return sorted(each for each, header in headers.items() if "\nparent " in header)
