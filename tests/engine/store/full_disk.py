"""Fills the disk under a run. A program of its own, as it needs a mount namespace."""

import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from tests.engine.work import Work
from tests.support.project import Project
from tests.support.waiting import until


def small_disk(folder):
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", folder], check=True)
    return folder


def fill(folder):
    filler = folder / "filler"
    with suppress(OSError):
        filler.write_bytes(bytes(16 * 1024 * 1024))
    return filler


def fill_the_disk_and_free_it(project):
    small_disk(project.home)
    work = Work(project.folder)
    # A result that needs more room than the store's files have to spare.
    files = work.arguments(
        {"role": "quick"}, {"code": "held(card); output = 'x' * 2_000_000", "depends_on": ["s0"]}
    )
    project.run("submit", *files)
    work.started(2)
    filler = fill(project.home)
    work.release()
    until(lambda: work.marks("end", "s1"))

    too_big = work.arguments({"role": "quick", "inputs": {"text": {"value": "x" * 4_000_000}}})
    (message,) = project.run("submit", *too_big, code=4).stderr.splitlines()
    assert f"the disk is full at {project.home}." in message, message
    checks = {each["name"]: each for each in project.json("doctor", code=None)["checks"]}
    assert (checks["disk"]["status"], str(project.home) in checks["disk"]["detail"]) == ("broken", True)

    filler.unlink()
    assert project.json("poll", "last", "--wait")["status"] == "completed"
    assert (len(project.board().runs()), len(work.marks("start", "s0"))) == (1, 1)
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def fill_the_temporary_folder_and_then_the_home(project):
    """The store is on a disk with room."""
    small_disk(project.home)
    temporary = small_disk(project.folder.parent / "temporary")
    project.env["DISPATCH_STORE_URL"] = f"sqlite:///{project.folder.parent}/store.sqlite"
    project.run("up", env={"TMPDIR": str(temporary)})
    work = Work(project.folder)
    board = project.board()
    # The node chooses its temporary folder when it first needs one.
    work.finish(board, {"role": "quick"})

    fill(temporary)
    run = work.submit(board, {"role": "quick"})
    stall = until(lambda: run.summary().stalled)
    assert f"the disk is full at {temporary}. Free some space there, or set TMPDIR" in stall.why, stall
    assert stall.next_command == f"dispatch poll {run.id} --wait"

    fill(project.home)
    (message,) = project.run("submit", *work.arguments({"role": "quick"}), code=2).stderr.splitlines()
    assert f"the disk is full at {project.home}" in message, message


if __name__ == "__main__":
    with closing(Project(Path(sys.argv[1]) / "project")) as made:
        fill_the_disk_and_free_it(made)
    with closing(Project(Path(sys.argv[1]) / "other" / "project")) as made:
        fill_the_temporary_folder_and_then_the_home(made)
