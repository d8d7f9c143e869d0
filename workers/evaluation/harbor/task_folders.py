"""Reads tasks' folders, and packs each as one archive.

A snapshot would not do: it leaves out what git ignores, .git and files that look private, and tasks have all of these.
"""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from dispatch import BadInput, Problem, as_json, parse
from dispatch.files import missing_file, read_text, read_toml
from workers.evaluation.config.sections import shown_path
from workers.evaluation.harbor.task_file import TaskFile
from workers.evaluation.source_files import file_digest

TASK_FILE = "task.toml"
INSTRUCTION = "instruction.md"
DOCKERFILE = "environment/Dockerfile"
TEST_SCRIPT = "tests/test.sh"
SOLUTION_SCRIPT = "solution/solve.sh"
# The param of an acting card that holds the `reference` and the `hash` of its task's archive.
ARCHIVE = "task_archive"
# Two rows are the same task if these are equal. `files` is a hash of all that decides how a trial goes.
QUESTION_FIELDS = ["files", "instruction"]
# An agent gets neither. Metadata may explain the solution.
HIDDEN_FIELDS = ["files", "metadata"]

_PACKED = (TASK_FILE, "environment", "tests", "solution")
# The engine may read these from the node's disk. It keeps every other link of a build within the build's folder.
_READ_BY_THE_ENGINE = (DOCKERFILE, "environment/.dockerignore", "environment/.containerignore")
_COMPOSE_FILE = "environment/docker-compose.yaml"
# Benchmarks begin their files with such a comment, so that training data can be searched for them.
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)
# A checkout's own times would change the hash. Zip files cannot hold a time before 1980.
_FILE_TIME = 1_577_836_800


@dataclass
class TaskFolder:
    """A task that has problems is refused only if it is chosen."""

    path: Path
    row: dict[str, Any]
    settings: TaskFile = field(default_factory=TaskFile)
    problems: list[Problem] = field(default_factory=list)

    def problem(self, message: str, name: str = "") -> Problem:
        return Problem(message, shown_path(self.path / name))

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def write_archive(self, file: IO[bytes]) -> None:
        """Raises BadInput."""
        if _pack(self.path, file) != self.row["files"]:
            raise BadInput(self.problem("changed while it was read. Try again."))


def task_folders(folder: Path) -> tuple[list[Path], list[Path]]:
    """The tasks in a folder, which may be a task itself, and the other folders there. Raises BadInput."""
    if not folder.is_dir():
        cause = "should be a folder of Harbor tasks" if folder.exists() else missing_file(folder)
        raise BadInput(Problem(cause, shown_path(folder)))
    if _is_task(folder):
        return [folder], []
    inside = sorted(each for each in folder.iterdir() if each.is_dir() and not each.name.startswith("."))
    tasks = [each for each in inside if _is_task(each)]
    if not tasks:
        raise BadInput(
            Problem(f"has no tasks: folders with a {TASK_FILE} and an {INSTRUCTION}", shown_path(folder))
        )
    return tasks, [each for each in inside if not _is_task(each)]


def _is_task(folder: Path) -> bool:
    return os.path.lexists(folder / TASK_FILE) or os.path.lexists(folder / INSTRUCTION)


def read_task(folder: Path) -> TaskFolder:
    task = TaskFolder(folder, {"id": folder.name})
    try:
        task.settings = read_settings(folder)
        task.problems = [
            task.problem(f"{each} is not supported", TASK_FILE) for each in task.settings.unsupported()
        ]
        task.problems += _layout_problems(task)
        if not task.problems:
            task.row |= {
                "instruction": _without_canary(read_text(_within(folder, folder / INSTRUCTION))),
                "metadata": as_json(task.settings.metadata, fallback=str),
                "files": _pack(folder, None),
            }
    except BadInput as error:
        task.problems += error.problems
    return task


def read_settings(folder: Path) -> TaskFile:
    """Raises BadInput."""
    _within(folder, folder / TASK_FILE)
    file = Path(shown_path(folder / TASK_FILE))
    return parse(TaskFile, read_toml(file), str(file))


def _layout_problems(task: TaskFolder) -> Iterator[Problem]:
    if task.has(_COMPOSE_FILE):
        yield task.problem("is not supported: a task has one container", _COMPOSE_FILE)
    elif not (task.settings.environment.docker_image or task.has(DOCKERFILE)):
        yield task.problem(f"is missing, and {TASK_FILE} names no environment.docker_image", DOCKERFILE)
    for pattern in (".harborignore", "tests/**/.harborignore", "solution/**/.harborignore"):
        for file in task.path.glob(pattern):
            yield task.problem("is not supported", str(file.relative_to(task.path)))
    # A task of several steps, or with a verifier of its own, has these elsewhere.
    if not task.problems:
        yield from (
            task.problem("is missing", name) for name in (INSTRUCTION, TEST_SCRIPT) if not task.has(name)
        )


def _without_canary(text: str) -> str:
    lines = text.replace("\r\n", "\n").split("\n")
    while lines and _CANARY.fullmatch(lines[0].strip()):
        del lines[0]
    while lines and not lines[0].strip():
        del lines[0]
    return "\n".join(lines)


def _pack(folder: Path, file: IO[bytes] | None) -> str:
    """Returns the archive's hash, which is the same in every checkout."""
    hashing = _HashingWriter(file)
    try:
        with tarfile.open(fileobj=hashing, mode="w|") as tar:
            for name in _PACKED:
                if os.path.lexists(folder / name):
                    _add(tar, folder, name, ())
    except OSError as error:
        raise BadInput(
            Problem(f"cannot be packed: {error.strerror}", shown_path(Path(error.filename or folder)))
        ) from None
    return hashing.sha256.hexdigest()[:32]


def _add(tar: tarfile.TarFile, folder: Path, name: str, above: tuple[Path, ...]) -> None:
    """`above` has the real paths of the folders on the way here, so that a link cannot lead in a circle."""
    path = folder / name
    member = tarfile.TarInfo(name)
    member.mtime = _FILE_TIME
    if path.is_symlink() and name.startswith("environment/") and name not in _READ_BY_THE_ENGINE:
        member.type = tarfile.SYMTYPE
        member.linkname = str(path.readlink())
        tar.addfile(member)
        return
    real = _within(folder, path)
    status = real.stat()
    member.mode = status.st_mode & 0o755 | 0o200
    if real.is_file():
        member.size = status.st_size
        with real.open("rb") as content:
            tar.addfile(member, content)
    elif real.is_dir() and real not in above:
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
        for inner in sorted(real.iterdir()):
            _add(tar, folder, f"{name}/{inner.name}", (*above, real))
    else:
        raise BadInput(
            Problem("is not a file or a folder, or is a link that leads in a circle", shown_path(path))
        )


def _within(folder: Path, path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(folder.resolve()):
        raise BadInput(Problem("is a link that leads out of its task", shown_path(path)))
    return real


def unpack_task(archive: Path, expected_hash: str, folder: Path) -> Path:
    """Raises BadInput if a node has blanked a secret in it, which would shift all that follows."""
    if not file_digest(archive).startswith(expected_hash):
        raise BadInput("the task's files hold the value of one of a node's secrets, and cannot be stored")
    with tarfile.open(archive) as tar:
        # Unlike "data", this filter keeps a build's links to paths in the image. Before 3.11.4 there is none.
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)
        tar.extractall(folder)
    return folder


class _HashingWriter(io.BytesIO):
    def __init__(self, file: IO[bytes] | None) -> None:
        self.sha256 = hashlib.sha256()
        self._file = file

    def write(self, piece: Any) -> int:
        self.sha256.update(piece)
        return self._file.write(piece) if self._file else len(piece)
