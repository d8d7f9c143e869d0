"""Where the files come from that stages and parameters name. The compiler of stages reads none in any other way."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

from dispatch import files
from dispatch.compiler.bundle import Bundle
from dispatch.compiler.documents import LoadedDocument, load
from dispatch.model import bounds
from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.errors import BadInput, Problem
from dispatch.model.values import FileContent
from dispatch.snapshots.git.pinning import GitSource
from dispatch.validation import Findings, Place

Kind = Literal["file", "folder"]

NAMES_NO_LOCATION = (
    "a parameter from a token or an agent cannot name a repository or another location,"
    ' unless the workflow lists the allowed ones in its "enum"'
)
_NAME_BYTES = 255


@dataclass(frozen=True)
class Rows:
    # As JSON lines.
    lines: bytes
    # Every key that any of them has.
    keys: set[str]


class StageFiles:
    """Those on this machine's disk. Methods raise BadInput."""

    # Whether what comes from it may have been written by a token's holder.
    is_remote = False

    def kind(self, path: Path) -> Kind | None:
        if path.is_dir():
            return "folder"
        return "file" if path.exists() else None

    def why_missing(self, path: Path) -> str:
        return files.missing_file(path)

    def workflow(self, path: Path, findings: Findings) -> LoadedDocument | None:
        return load(path, "workflow", findings)

    def text(self, path: Path) -> str:
        """A git repository has no text, and is its path."""
        if path.is_dir() and any((path / name).exists() for name in (".git", "HEAD")):
            return str(path)
        try:
            return files.read_text(path, bounds.PARAMETER_BYTES)
        except BadInput as error:
            advice = "A file parameter is text, unless a stage names it in for_each or folders."
            raise BadInput(f"{str(error).rstrip('.')}. {advice}") from None

    def rows(self, path: Path) -> Rows:
        lines = BytesIO()
        keys: set[str] = set()
        for _, row in files.read_rows(path):
            lines.write(json.dumps(row).encode() + b"\n")
            keys.update(keys_of(row))
        if not lines.tell():
            raise BadInput(f"{path}: has no rows")
        return Rows(lines.getvalue(), keys)

    def pack_folder(self, path: Path, bundle: Bundle) -> str:
        return bundle.pack_folder(path)

    def check_repository(self, source: GitSource) -> None:
        """Whether there is one is found out when it is pinned."""

    def pin(self, source: GitSource, bundle: Bundle, file: str, place: Place) -> str:
        return bundle.pin(source, file, place)


class NoFiles(StageFiles):
    """For a value that a token's holder gave, which must not lead to anything that this machine can reach."""

    is_remote = True

    def kind(self, path: Path) -> Kind | None:
        raise BadInput("cannot name a file or a folder of the board's machine")

    def check_repository(self, source: GitSource) -> None:
        raise BadInput(NAMES_NO_LOCATION)


class SentFile(StageFiles):
    """One file that was given as content. It is on the disk for as long as this object lives."""

    is_remote = True

    def __init__(self, sent: FileContent) -> None:
        is_plain = sent.name.isprintable() and "/" not in sent.name and is_safe_relative_path(sent.name)
        if not is_plain or len(sent.name.encode()) > _NAME_BYTES:
            raise BadInput(f"{sent.name!r:.100} cannot be a file's name. Give one such as rows.csv.")
        self.sent = sent
        self._folder = tempfile.mkdtemp(prefix="dispatch-parameter-")
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self.path = Path(self._folder, sent.name)
        self.path.write_bytes(sent.content)

    def text(self, path: Path) -> str:
        with self._by_its_own_name():
            return super().text(path)

    def rows(self, path: Path) -> Rows:
        with self._by_its_own_name():
            return super().rows(path)

    def check_repository(self, source: GitSource) -> None:
        # Git would follow a file that says "gitdir: PATH".
        raise BadInput(f"{self.sent.name} is a file, not a repository")

    @contextmanager
    def _by_its_own_name(self) -> Iterator[None]:
        def shortened(problem: Problem) -> Problem:
            prefix = f"{self._folder}/"
            return replace(
                problem, file=problem.file.removeprefix(prefix), message=problem.message.replace(prefix, "")
            )

        try:
            yield
        except BadInput as error:
            raise BadInput(*map(shortened, error.problems)) from None


def keys_of(item: Any) -> Iterable[str]:
    if isinstance(item, list):
        return map(str, range(len(item)))
    return item if isinstance(item, dict) else ()


DISK = StageFiles()
