"""Stores the state of a git folder as a "checkout:HASH" blob, and makes a real checkout from one."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

from dispatch.model.contract.checkout import Checkout
from dispatch.model.errors import BadInput, Problem
from dispatch.snapshots import folders
from dispatch.snapshots.git import history
from dispatch.snapshots.git.repository import Repository, lines

# This file in .git holds the reference that a checkout was made from, so that a copy of one is known too.
ORIGIN_FILE = "dispatch-origin"
# With these, `git commit` works in an empty home, and leaves nothing running in the background.
_SETTINGS = """\
[user]
\tname = Dispatch
\temail = dispatch@localhost
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""


def save(checkout: Checkout, put: folders.Put) -> str:
    return folders.pack_bytes(json.dumps(asdict(checkout), sort_keys=True).encode(), put, "checkout")


def read(reference: str, get: folders.Get) -> Checkout:
    return Checkout(**json.loads(b"".join(get(reference))))


def check_out(reference: str, get: folders.Get, target: Path) -> Path:
    """The checkout needs nothing outside its folder, so it can be copied, or mounted in a sandbox."""
    if os.path.lexists(target / ".git"):
        raise BadInput(Problem("is a git repository already. Name another folder.", str(target)))
    checkout = read(reference, get)
    manifest = folders.manifest_of(checkout.files, get)
    _check_paths(reference, manifest)
    target.mkdir(parents=True, exist_ok=True)
    repository = Repository(target / ".git", target)
    history.load(checkout.history, get, repository)
    if checkout.pack:
        repository.add_pack(get(checkout.pack))
    _restore_refs(checkout, repository)
    _restore_files(checkout, manifest, get, repository)
    _restore_index(checkout, repository)
    with (repository.git_dir / "config").open("a") as config:
        config.write(_SETTINGS)
    (repository.git_dir / ORIGIN_FILE).write_text(reference)
    return target


def _check_paths(reference: str, manifest: Mapping[str, Any]) -> None:
    """An export or a fixture may come from anyone, and must not be able to write to .git."""
    links = {PurePosixPath(name) for name, entry in manifest.items() if "link" in entry}
    for name in manifest:
        if ".git" in name.lower().split("/") or (links and not links.isdisjoint(PurePosixPath(name).parents)):
            raise BadInput(f'{reference} holds "{name}", which cannot be in a checkout')


def _restore_refs(checkout: Checkout, repository: Repository) -> None:
    repository.run(
        "update-ref", "--stdin", stdin=lines(f"create {ref} {to}" for ref, to in checkout.refs.items())
    )
    if checkout.branch:
        repository.run("symbolic-ref", "HEAD", checkout.branch)
    else:
        repository.run("update-ref", "--no-deref", "HEAD", checkout.head)
    if checkout.stash:
        log = repository.git_dir / "logs" / "refs" / "stash"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"".join(lines(checkout.stash)))


def _restore_files(
    checkout: Checkout, manifest: Mapping[str, Any], get: folders.Get, repository: Repository
) -> None:
    """Each file from the store costs a query, so those that have not changed come from the history."""
    pinned = folders.manifest_of(checkout.base_files, get)
    unchanged = {
        name for name, entry in manifest.items() if isinstance(entry, list) and pinned.get(name) == entry
    }
    repository.run("read-tree", checkout.base)
    repository.run("checkout-index", "-z", "--stdin", stdin=lines(sorted(unchanged), "\0"))
    others = {name: entry for name, entry in manifest.items() if name not in unchanged}
    folders.unpack_manifest(others, get, repository.work_tree, with_outward_links=True)


def _restore_index(checkout: Checkout, repository: Repository) -> None:
    repository.run("read-tree", checkout.staged)
    if checkout.intended:
        add = ["add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"]
        repository.run("--literal-pathspecs", *add, stdin=lines(checkout.intended, "\0"))
    # Without the files' times, commands such as `git apply --index` would take every file for changed.
    repository.run("update-index", "-q", "--refresh")
