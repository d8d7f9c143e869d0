"""The one rule for folders that commands write: new, empty, or wholly ours and then wholly replaced.

A marker file in such a folder lists what was written there, with a hash of each file. A backup is a single file,
and has its marker in its header. So has a report.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dispatch.model.errors import BadInput, Problem

OUTPUT_MARKER = ".dispatch-output"
# Lists the files that git ignores, and is ignored too. So a pull leaves each list true of its files.
_LOCAL_MARKER = ".dispatch-output.local"
# A comment in HTML, XML and Markdown alike.
_REPORT_MARKER = b"<!-- Written by Dispatch, which may replace it. -->\n"
_XML_DECLARATION = b'<?xml version="1.0" encoding="utf-8"?>\n'
# SQLite keeps these four bytes for the program that owns a file.
BACKUP_APPLICATION_ID = b"DspB"
# Python and file managers leave these wherever they look.
_LITTER = {"__pycache__", ".DS_Store"}


def check_output_folder(folder: Path) -> None:
    """Raise BadInput unless the folder can be written without touching anything of the user's."""
    _require_writable_folder(folder, folder)
    written = written_files(folder)
    for name, path in _files_in(folder):
        if is_report(path):
            continue
        if written is None and (folder / OUTPUT_MARKER).exists():
            # An earlier release left it so, or a command that was killed. Either way, the files may have been edited.
            cause = f"holds {name}, and no list of the files that Dispatch wrote"
            advice = "Delete the folder if nothing in it is yours, or name another."
            raise BadInput(Problem(f"{cause}. {advice}", str(folder)))
        if not written or name not in written:
            cause = f"holds {name}, which Dispatch did not write"
        elif written[name] != _hash(path):
            cause = f"holds {name}, which has been changed since Dispatch wrote it"
        else:
            continue
        raise BadInput(Problem(f"{cause}. Name a new or empty folder.", str(folder)))


@contextmanager
def output_folder(folder: Path, *, ignored_by_git: Collection[str] = ()) -> Iterator[Path]:
    """Check the folder and empty it. All that the block writes there is recorded as ours.

    Files and folders with a name in `ignored_by_git`, at any depth, stay behind when the folder is committed.
    """
    check_output_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    mark_as_output(folder)
    if ignored_by_git:
        (folder / ".gitignore").write_text("".join(f"{name}\n" for name in (*ignored_by_git, _LOCAL_MARKER)))
    try:
        yield folder
    finally:
        written = {name: _hash(path) for name, path in _files_in(folder)}
        local = [name for name in written if any(part in ignored_by_git for part in name.split("/"))]
        if local:
            _record(folder, {name: written.pop(name) for name in local}, _LOCAL_MARKER)
        _record(folder, written)


def add_to_output(folder: Path, name: str) -> None:
    """Record a file that was put into such a folder later as ours too."""
    if written := written_files(folder):
        _record(folder, written | {name: _hash(folder / name)})


@contextmanager
def output_file(file: Path) -> Iterator[Path]:
    """Gives a private file to write, which takes the place of `file` once it is whole and on the disk."""
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.", suffix=".partial")
    temporary = Path(name)
    try:
        yield temporary
        os.fsync(descriptor)
        temporary.replace(file)
        _sync_folder(file.parent)
    finally:
        os.close(descriptor)
        temporary.unlink(missing_ok=True)


def check_report_file(file: Path) -> None:
    """Raise BadInput unless the file can be written, and is new, empty or an earlier report."""
    try:
        if not os.path.lexists(file):
            _require_writable_folder(file.parent, file)
            # This fails in another way if the name is too long.
            with suppress(FileNotFoundError):
                file.lstat()
        elif not (file.is_file() and os.access(file, os.W_OK)):
            raise BadInput(Problem("is not a file that can be written", str(file)))
        elif file.stat().st_size and not is_report(file):
            raise BadInput(
                Problem("holds something that Dispatch did not write. Name a new file.", str(file))
            )
    except OSError as error:
        raise BadInput(Problem(f"cannot be written: {error.strerror}", str(file))) from None


def write_report(file: Path, text: str, *, is_xml: bool = False) -> None:
    """Write HTML, Markdown or XML as a file that snapshots leave out, and that a later report may replace."""
    check_report_file(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as report:
        report.write((_XML_DECLARATION if is_xml else b"") + _REPORT_MARKER)
        report.write(text.encode(errors="backslashreplace"))


def is_report(file: Path) -> bool:
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as content:
        start = content.read(len(_XML_DECLARATION + _REPORT_MARKER))
    return start.removeprefix(_XML_DECLARATION).startswith(_REPORT_MARKER)


def is_backup(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        header = content.read(72)
    return header.startswith(b"SQLite format 3\0") and header[68:] == BACKUP_APPLICATION_ID


def mark_as_output(folder: Path) -> Path:
    """Create a folder that snapshots leave out whole. One that already holds files is left as it is."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / OUTPUT_MARKER).touch()
    return folder


def written_files(folder: Path) -> dict[str, str] | None:
    """What `output_folder` recorded for this folder, by relative path. None if there is no such record."""
    written = _recorded(folder / OUTPUT_MARKER)
    if written is None or not (local := _recorded(folder / _LOCAL_MARKER)):
        return written
    return written | local | {_LOCAL_MARKER: ""}


def _require_writable_folder(folder: Path, target: Path) -> None:
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise BadInput(Problem(f"cannot be written: {nearest} is not a writable folder", str(target)))


def _recorded(marker: Path) -> dict[str, str] | None:
    try:
        written = json.loads(marker.read_bytes())
    except (OSError, ValueError):
        return None
    return written if isinstance(written, dict) else None


def _record(folder: Path, written: dict[str, str], marker: str = OUTPUT_MARKER) -> None:
    (folder / marker).write_text(json.dumps(written, indent=1, sort_keys=True) + "\n")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _files_in(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    if not folder.is_dir():
        return
    for entry in sorted(folder.iterdir()):
        name = prefix + entry.name
        if name in (OUTPUT_MARKER, _LOCAL_MARKER) or entry.name in _LITTER:
            continue
        if entry.is_dir() and not entry.is_symlink():
            yield from _files_in(entry, f"{name}/")
        else:
            yield name, entry


def _hash(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    if not (path.is_file() and os.access(path, os.R_OK)):
        return "unreadable"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
