"""The files that the commands write. One may replace only a file that they wrote, and nobody has changed."""

import hashlib
import os
from pathlib import Path

from dispatch import BadInput, Problem

_LABEL = b"dispatch-sha256:"
_BLANK_HASH = b"0" * 64
# Callers put this in a comment near the end of their text. On writing, its zeros become the hash of the file.
CHECKSUM = (_LABEL + _BLANK_HASH).decode()
NOT_OURS = "exists, and Dispatch did not write it or it has been changed. Name another file, or delete it."
_LARGEST_FILE = 256 * 1024 * 1024


def check_writable(file: Path) -> None:
    """Raises BadInput unless the file can be written, or created along with its folders."""
    target = file.absolute()
    nearest_existing = next(path for path in (target, *target.parents) if path.exists())
    is_below_a_file = nearest_existing != target and not nearest_existing.is_dir()
    if is_below_a_file or not os.access(nearest_existing, os.W_OK):
        raise BadInput(Problem("cannot be written", str(file)))


def check_output_files(*files: Path | None) -> None:
    """Raises BadInput for a file that may not be written. Commands call it first, so that no work is wasted."""
    named = [file for file in files if file]
    for file in named:
        check_writable(file)
        if file.is_file() and file.stat().st_size and not _is_ours(file):
            raise BadInput(Problem(NOT_OURS, str(file)))
    if len({file.resolve() for file in named}) < len(named):
        raise BadInput(Problem("is named for two outputs", str(named[0])))


def write_output_file(file: Path, text: str) -> None:
    """`text` holds CHECKSUM."""
    check_output_files(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(_with_checksum(text.encode(errors="replace")))


def _is_ours(file: Path) -> bool:
    if file.stat().st_size > _LARGEST_FILE or not os.access(file, os.R_OK):
        return False
    content = file.read_bytes()
    return _LABEL in content and _with_checksum(content) == content


def _with_checksum(content: bytes) -> bytes:
    before, _, rest = content.rpartition(_LABEL)
    after = rest[len(_BLANK_HASH) :]
    return before + _LABEL + hashlib.sha256(before + after).hexdigest().encode() + after
