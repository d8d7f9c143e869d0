"""Finds the full disk behind an error. Few errors name it, and some do not even say that a disk is full."""

import errno
import os
from pathlib import Path

FULL = "the disk is full at"
# A write that fails gives back what it took, so a full disk may have a little room again.
_LEAST_FREE_BYTES = 1024 * 1024


def temporary_folder() -> Path:
    """The folder that `tempfile` uses or, if it can write to none, the one that it tries first."""
    # Most commands have no other use for it.
    import tempfile

    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        return Path(os.environ.get("TMPDIR") or "/tmp")


def why_full(*folders: Path) -> str | None:
    """Names the first of these folders whose disk is full, with the cure. None if all have room."""
    for folder in folders:
        if _is_full(folder):
            return full_message(folder)
    return None


def why_failed(error: BaseException, *folders: Path) -> str | None:
    """If the error is for lack of room, where and its cure. `folders` are those that may have been written to."""
    if not is_lack_of_room(error):
        return None
    # A big write that failed may have given back its room, so that no disk looks full now.
    if len(folders) == 1:
        return full_message(folders[0])
    file = getattr(error, "filename", None)
    if isinstance(file, str | Path):
        return full_message(Path(file).absolute().parent)
    return why_full(*folders)


def is_lack_of_room(error: BaseException) -> bool:
    if not isinstance(error, OSError):
        return False
    return error.errno == errno.ENOSPC or "No usable temporary directory" in str(error)


def full_message(folder: Path) -> str:
    message = f"{FULL} {folder}. Free some space there"
    if folder == temporary_folder():
        message += ", or set TMPDIR to a folder on another disk"
    return message


def _is_full(folder: Path) -> bool:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    disk = os.statvfs(existing)
    # Some file systems count neither their blocks nor their files, and report 0 of 0.
    has_no_blocks = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES
    has_no_files = disk.f_files > 0 and disk.f_favail == 0
    return has_no_blocks or has_no_files
