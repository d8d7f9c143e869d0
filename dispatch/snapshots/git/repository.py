"""Runs git in a repository that we made, with nobody's settings."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from dispatch.model import bounds
from dispatch.model.errors import BadInput
from dispatch.snapshots.folders import Chunks, Vet

_SHA256_DIGITS = 64
# Filters, hooks and diff programs are all named in a config. With none to read, no file can make git run anything.
_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "HOME": os.devnull,
    "LC_ALL": "C",
}


class GitFailed(BadInput):
    """Git exited with an error. The message is what it said."""


@contextmanager
def git_output(
    arguments: Sequence[str | Path],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: Chunks = (),
    good_codes: Sequence[int] = (0,),
    timeout: float | None = None,
) -> Iterator[IO[bytes]]:
    """What git prints, as it comes. Read it to its end."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.writelines(stdin)
        given.seek(0)
        command = ["git", *arguments]
        try:
            git = subprocess.Popen(
                command, cwd=cwd, env=env, stdin=given, stdout=subprocess.PIPE, stderr=errors
            )
        except FileNotFoundError:
            raise BadInput("a git folder needs git, which is not installed on this machine") from None
        with git, _ended_after(git, timeout):
            assert git.stdout is not None
            try:
                yield git.stdout
            except BaseException:
                git.kill()
                raise
        if git.returncode not in good_codes:
            errors.seek(0)
            said = " ".join(errors.read(bounds.CHUNK_BYTES).decode(errors="replace").split())
            raise GitFailed(said or f"git exited with code {git.returncode}")


@contextmanager
def _ended_after(git: "subprocess.Popen[bytes]", timeout: float | None) -> Iterator[None]:
    if timeout is None:
        yield
        return
    timed_out = threading.Event()

    def end() -> None:
        timed_out.set()
        # It is ssh or a helper that waits for the server, and would go on waiting without git.
        with suppress(psutil.Error):
            parent = psutil.Process(git.pid)
            for process in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()

    timer = threading.Timer(timeout, end)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
    if timed_out.is_set():
        raise GitFailed(f"the repository took longer than {timeout:g} s to answer")


class Repository:
    def __init__(self, git_dir: Path, work_tree: Path) -> None:
        self.git_dir = git_dir.absolute()
        self.work_tree = work_tree.absolute()
        self._env = _ISOLATED | {"PATH": os.environ.get("PATH", os.defpath)}

    def create(self, commit: str) -> None:
        """Make it empty, and able to hold this commit."""
        object_format = "sha256" if len(commit) == _SHA256_DIGITS else "sha1"
        self.run("init", "--quiet", "--template=", f"--object-format={object_format}")

    @contextmanager
    def output(
        self, *arguments: str | Path, stdin: Chunks = (), good_codes: Sequence[int] = (0,)
    ) -> Iterator[IO[bytes]]:
        places = [f"--git-dir={self.git_dir}", f"--work-tree={self.work_tree}"]
        with git_output(
            [*places, *arguments], cwd=self.work_tree, env=self._env, stdin=stdin, good_codes=good_codes
        ) as output:
            yield output

    def run(self, *arguments: str | Path, stdin: Chunks = (), good_codes: Sequence[int] = (0,)) -> str:
        with self.output(*arguments, stdin=stdin, good_codes=good_codes) as output:
            return os.fsdecode(output.read()).removesuffix("\n")

    def paths(self, *arguments: str, stdin: Chunks = (), good_codes: Sequence[int] = (0,)) -> list[str]:
        """For a command that is given -z."""
        return self.run(*arguments, stdin=stdin, good_codes=good_codes).split("\0")[:-1]

    def index(self) -> dict[str, str]:
        """The mode of each path in the index."""
        entries = (entry.partition("\t") for entry in self.paths("ls-files", "--stage", "-z"))
        return {path: details.split()[0] for details, _, path in entries}

    def vet_objects(self, revisions: Iterable[str], vet: Vet) -> int:
        """Show `vet` each object that the revisions reach, since a pack hides its content. Returns their number."""
        count = 0
        with (
            self.output("rev-list", "--objects", "--stdin", stdin=lines(revisions)) as listed,
            self.output(
                "cat-file", "--buffer", "--batch=%(objectsize) %(objectname) %(rest)", stdin=listed
            ) as objects,
        ):
            while header := objects.readline():
                size, name, path = os.fsdecode(header).removesuffix("\n").split(" ", 2)
                if not size.isdecimal():
                    raise GitFailed(f"the object {size} is missing")
                label = Path(f"{path} (git object {name:.12})".strip())
                for _ in vet(label, _next_chunks(objects, int(size) + len("\n"))):
                    pass
                count += 1
        return count

    def write_pack(self, revisions: Iterable[str]) -> Path:
        """A file of the objects that the revisions reach. Its index is beside it, as .idx."""
        # With one thread, the same repository gives the same pack each time, which is then stored once.
        options = ["--quiet", "--revs", "--delta-base-offset", "--threads=1"]
        name = self.run("pack-objects", *options, self.git_dir / "made", stdin=lines(revisions))
        return self.git_dir / f"made-{name}.pack"

    def add_pack(self, pack: Chunks) -> None:
        """Git works out each object's hash anew."""
        self.run("index-pack", "--stdin", stdin=pack)


def lines(texts: Iterable[str], end: str = "\n") -> Chunks:
    return (os.fsencode(text + end) for text in texts)


def _next_chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (chunk := stream.read(min(size, bounds.CHUNK_BYTES))):
        size -= len(chunk)
        yield chunk
