"""The temporary folders of nodes, alive and dead."""

import os
import tempfile
from pathlib import Path

import psutil
import pytest

from dispatch.runner.scratch import ScratchFolder, disk_use, remove_abandoned, remove_folder
from tests.support.waiting import until

NOBODY = 65534


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def abandoned():
    scratch = ScratchFolder()
    (scratch.path / "role" / "root").mkdir(parents=True)
    scratch._lock.close()
    return scratch.path


def test_a_node_removes_the_folder_of_one_that_was_killed_with_its_fork_server(served, work, temporary):
    served.env["TMPDIR"] = str(temporary)
    killed = psutil.Process(served.node().pid)
    work.submit(served.board(), {"role": "held"})
    work.started()
    (left,) = temporary.glob("dispatch-node-*")
    # A frozen node answers nothing, and its folder is still its own.
    killed.suspend()
    assert remove_abandoned() == []
    for process in [*killed.children(), killed]:
        process.kill()
    killed.wait()
    assert left.exists()
    served.node()
    until(lambda: not left.exists())


def test_only_a_folder_with_a_free_lock_is_removed(temporary, tmp_path):
    live = ScratchFolder()
    of_an_earlier_release = Path(tempfile.mkdtemp(prefix="dispatch-"))
    being_made = Path(tempfile.mkdtemp(prefix="dispatch-node-"))
    elsewhere = abandoned().rename(tmp_path / "elsewhere")
    link = temporary / "dispatch-node-link"
    link.symlink_to(elsewhere)
    dead = abandoned()
    (dead / "mount").symlink_to(elsewhere)
    assert remove_abandoned() == [dead]
    assert set(temporary.iterdir()) == {live.path, of_an_earlier_release, being_made, link}
    assert (elsewhere / "role" / "root").exists()
    live.close()
    assert not live.path.exists()


def test_another_users_folder_is_left_alone(temporary, monkeypatch):
    theirs = abandoned()
    monkeypatch.setattr(os, "geteuid", lambda: theirs.stat().st_uid + 1)
    assert remove_abandoned() == []


def test_read_only_folders_are_removed_too():
    own_id = os.geteuid()
    # Modes do not bind root.
    os.seteuid(own_id or NOBODY)
    try:
        folder = Path(tempfile.mkdtemp())
        (folder / "cache" / "module").mkdir(parents=True)
        (folder / "cache").chmod(0o555)
        remove_folder(folder)
    finally:
        os.seteuid(own_id)
    assert not folder.exists()


def test_a_snapshot_counts_as_the_blocks_it_takes_and_without_its_mounts(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "big").write_bytes(bytes(1 << 20))
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "mount").symlink_to(tmp_path / "data")
    for name in "abc":
        (snapshot / name).write_bytes(bytes(200))
    assert 3 * 512 <= disk_use(snapshot) < 1 << 20
