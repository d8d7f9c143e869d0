"""Keeps the work in a checkout that cannot be handed back as it is.

What is safe of it is copied into a new checkout, and that is handed back with all the usual checks.
"""

import shutil
import tempfile
from pathlib import Path

from dispatch.files.text import read_chunks
from dispatch.model import bounds
from dispatch.model.contract.checkout import Checkout
from dispatch.model.errors import BadInput
from dispatch.model.security.scrub import Scrubber
from dispatch.snapshots import folders
from dispatch.snapshots.git import checkouts, handing_back, working_files
from dispatch.snapshots.git.repository import Repository

_COMMITS = ("HEAD", "packed-refs", "refs/", "logs/refs/stash", "objects/")


def rescue(
    folder: Path, origin: str, get: folders.Get, put: folders.Put, scrubber: Scrubber, scratch: Path
) -> tuple[str, list[str]]:
    """Returns the reference, and what it lacks besides the index and what git ignores."""
    given = checkouts.read(origin, get)

    def hand_back_copy(*, with_commits: bool) -> tuple[str, list[str]]:
        with tempfile.TemporaryDirectory(prefix="git-", dir=scratch) as private:
            copy = checkouts.check_out(origin, get, Path(private, "copy"))
            ours = Repository(copy / ".git", folder)
            if with_commits:
                _copy_commits(folder / ".git", ours)
            lacking = _replace_files(copy, ours, given, get, scrubber)
            vet = folders.refusing_secrets(scrubber)
            return handing_back.hand_back(copy, given, get, put, vet, scratch)[0], lacking

    try:
        return hand_back_copy(with_commits=True)
    except BadInput:
        reference, lacking = hand_back_copy(with_commits=False)
        return reference, ["the card's commits", *lacking]


def _copy_commits(theirs: Path, ours: Repository) -> None:
    names = list(handing_back.files_in(theirs))
    # A file of ours would hide a ref that the card has moved and then packed.
    for file in [each for each in (ours.git_dir / "refs").rglob("*") if each.is_file()]:
        file.unlink()
    for name in names:
        if name.startswith(_COMMITS) and not name.startswith("objects/info/") and not name.endswith(".lock"):
            target = ours.git_dir / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copyfile(theirs / name, target)
    ours.run("read-tree", "HEAD")


def _replace_files(
    copy: Path, ours: Repository, given: Checkout, get: folders.Get, scrubber: Scrubber
) -> list[str]:
    """Give the copy the card's working files, with secrets replaced. Returns those that cannot be kept."""
    found = working_files.find(ours, ours.index())
    handing_back.refuse_outward_links(found, ours.work_tree, given, get)
    for path in [each for each in copy.iterdir() if each.name != ".git"]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    lacking = list(found.refused)
    room = bounds.FOLDER_BYTES
    for name, entry in sorted(found.entries.items(), key=lambda each: _size_of(each[1])):
        link_target = entry.target if isinstance(entry, folders.Symlink) else ""
        if _size_of(entry) > min(room, bounds.FILE_BYTES) or scrubber.find_in([name, link_target]):
            lacking.append(name)
        else:
            room -= _size_of(entry)
            _copy_entry(entry, copy / name, scrubber)
    return lacking


def _size_of(entry: folders.Entry) -> int:
    return entry.stat().st_size if isinstance(entry, Path) and entry.is_file() else 0


def _copy_entry(entry: folders.Entry, target: Path, scrubber: Scrubber) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(entry, folders.Symlink):
        target.symlink_to(entry.target)
    elif entry.is_dir():
        target.mkdir(exist_ok=True)
    else:
        with target.open("wb") as file:
            file.writelines(scrubber.content(read_chunks(entry)))
        shutil.copymode(entry, target)
