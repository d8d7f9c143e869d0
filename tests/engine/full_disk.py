"""Fills the disk under a run. A program of its own, as it needs a mount namespace."""

import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from tests.engine.work import Work
from tests.support.project import Project
from tests.support.waiting import until


def fill_the_disk_and_free_it(project):
    project.home.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", project.home], check=True)
    work = Work(project.folder)
    # A result that needs more room than the store's files have to spare.
    files = work.arguments(
        {"role": "quick"}, {"code": "held(card); output = 'x' * 2_000_000", "depends_on": ["s0"]}
    )
    project.run("submit", *files)
    work.started(2)
    filler = project.home / "filler"
    with suppress(OSError):
        filler.write_bytes(bytes(16 * 1024 * 1024))
    work.release()
    until(lambda: work.marks("end", "s1"))

    too_big = work.arguments({"role": "quick", "params": {"instruction": "x " * 2_000_000}})
    (message,) = project.run("submit", *too_big, code=4).stderr.splitlines()
    assert "disk is full" in message, message

    filler.unlink()
    assert project.json("poll", "last", "--wait")["status"] == "completed"
    assert (len(project.json("runs")), len(work.marks("start", "s0"))) == (1, 1)
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


if __name__ == "__main__":
    with closing(Project(Path(sys.argv[1]) / "project")) as made:
        fill_the_disk_and_free_it(made)
