"""When the fleet cannot work, or works with other code than is installed, it is said."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from dispatch import Board, StoreUnavailable, versions
from dispatch.board.node_versions import mismatches
from dispatch.fleet.supervision.start_failures import last_failure
from dispatch.model.views.fleet import NodeView
from dispatch.testing import inline_board
from tests.support.waiting import is_alive, until

PLUG_IN = """
from dispatch import Completed, Worker

class Versioned(Worker):
    def submit(self, card):
        return Completed("done", {version!r})
"""
FILES = {"stages": [{"id": "a", "role": "r"}]}, {"roles": {"r": {"adapter": "versioned", "mode": "live"}}}


def install(site, version):
    for old in site.glob("*.dist-info"):
        shutil.rmtree(old)
    (record := site / f"acme-{version}.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: acme\nVersion: {version}\n")
    (record / "entry_points.txt").write_text("[dispatch.workers]\nversioned = acme:Versioned\n")
    (site / "acme.py").write_text(PLUG_IN.format(version=version))


@pytest.fixture
def site(project, tmp_path):
    """A folder of installed packages, for the project's commands."""
    folder = tmp_path / "site"
    folder.mkdir()
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), project.env.get("PYTHONPATH")]))
    return folder


def test_a_project_that_is_renamed_under_a_wait_is_not_made_again(project, work):
    files = work.arguments({"role": "held"}, {"role": "quick", "depends_on": ["s0"]})
    follower = project.start("submit", *files, "--wait", stderr=subprocess.PIPE, text=True)
    work.started()
    pids = project.fleet_pids()
    old = project.folder
    project.folder = old.rename(old.with_name("renamed"))
    project.home = project.folder / ".dispatch"

    assert "has been moved or deleted" in follower.communicate(timeout=60)[1].splitlines()[-1]
    assert follower.returncode == 4
    work.release()
    until(lambda: not any(map(is_alive, pids)))
    assert not old.exists()
    with inline_board(project.home) as board:
        assert board.run("last").wait(60).status == "completed"
    assert len(work.marks("start", "s0")) == 1


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_board_does_not_go_on_with_a_store_that_was_deleted(project, is_made_anew):
    board = project.board()
    board.pause("any")
    shutil.rmtree(project.home)
    if is_made_anew:
        project.board().runs()
    for action in (board.runs, lambda: board.pause("other")):
        with pytest.raises(StoreUnavailable, match="moved or deleted"):
            action()
    assert project.home.exists() == is_made_anew


def test_with_postgres_a_wait_does_not_make_a_deleted_project_again(project, work, postgres):
    url = postgres.new_database()
    with Board.open(store_url=url, broker_url=f"redis+socket://{project.folder}/none") as starts_nothing:
        run_id = work.submit(starts_nothing, {"role": "quick"}).id
    project.home.mkdir(exist_ok=True)
    with Board.open(store_url=url) as board:
        shutil.rmtree(project.folder)
        with pytest.raises(StoreUnavailable, match="moved or deleted"):
            board.run(run_id).wait(60)
    assert not project.folder.exists()


def test_a_run_whose_fleet_was_killed_is_stalled_and_not_running(project, work):
    project.env["DISPATCH_LEASE_SECONDS"] = "600"
    project.run("submit", *work.arguments({"role": "held"}))
    work.started()
    board = project.board()
    run = board.run("last")
    (node,) = board.nodes()
    (supervisor,) = set(project.fleet_pids()) - {node.pid}

    os.kill(supervisor, signal.SIGKILL)
    until(lambda: board.nodes()[0].draining)
    assert board.runs()[0].stalled is None, "its node is finishing the card in hand"

    project.kill_fleet()
    listed = project.run("runs")
    assert ("stalled" in listed.stdout, "running" in listed.stdout) == (True, False)
    assert f"no node is running\n  Next: dispatch poll {run.id} --wait" in listed.stderr
    assert (run.summary().status, run.summary().stalled.why) == ("running", "no node is running")
    assert "its node is gone" in run.card("s0").why

    assert run.poll().stalled is None, "looking has started a fleet"
    until(lambda: len(board.nodes()) == 2)
    assert "its node is gone; it can resume when its lease ends" in run.card("s0").why


def test_a_run_on_a_paused_queue_is_stalled_until_it_is_resumed(board, work):
    board.pause("default")
    run = work.submit(board, {"role": "held"})
    assert dict(run.poll().stalled) == {
        "why": 'queue "default" is paused',
        "next_command": "dispatch resume default",
    }
    assert [each.run_id for each in board.runs(status="stalled")] == [run.id]
    board.resume("default")
    assert board.runs(status="stalled") == []
    work.started()
    assert board.runs()[0].stalled is None
    work.release()


def test_a_node_that_cannot_start_shows_its_reason(project, work, site):
    # Only the fleet's processes get the settings as variables.
    broken = 'import os, sys\nif "DISPATCH_SLOTS" in os.environ:\n    sys.modules["celery"] = None\n'
    (site / "sitecustomize.py").write_text(broken)
    reason = "the local node cannot work: ModuleNotFoundError"
    follower = project.start(
        "submit", *work.arguments({"role": "quick"}), "--wait", stderr=subprocess.PIPE, text=True
    )
    assert any(reason in line for line in follower.stderr)
    assert reason in project.board().runs()[0].stalled.why
    (nodes,) = [each for each in project.board().diagnose() if each.name == "nodes"]
    assert (nodes.status, reason in nodes.detail) == ("broken", True)


def event(name, **fields):
    return json.dumps({"event": name, **fields})


KILLED = event("node_died", exit_code="-9")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["error: no key", event("node_died", exit_code="2")], "no key"),
        (["Traceback (most recent call last):", "  ...", "a.b.SomeError: no"], "a.b.SomeError: no"),
        ([event("node_started"), event("store_unavailable", error="it is away")], "it is away"),
        ([event("store_unavailable", error="it is away"), event("store_available")], None),
        (["error: no key", event("node_started")], None),
        ([event("node_started"), KILLED], None),
        ([event("node_started"), KILLED, KILLED], "it keeps being ended by signal 9 (Killed)"),
        (["a library's remark", "[]", '{"cut'], None),
    ],
)
def test_the_reason_is_the_last_failure_since_a_node_started(tmp_path, lines, reason):
    earlier = "error: of an earlier fleet\n"
    (log := tmp_path / "log").write_text(earlier + "\n".join(lines))
    assert last_failure(log, len(earlier)) == reason


def test_after_an_upgrade_new_runs_get_the_new_code(project, site):
    install(site, "1.0")
    files = project.write("workflow.json", FILES[0]), "--map", project.write("map.json", FILES[1])
    project.run("up")
    board = project.board()
    (old,) = board.nodes()
    assert project.json("submit", *files, "--wait")["cards"][0]["output"] == "1.0"
    assert ([node.id for node in board.nodes()], old.versions["acme"]) == ([old.id], "1.0")

    install(site, "2.0.1")
    listed = project.run("queues")
    assert "acme 1.0" in listed.stdout
    assert f"acme is 2.0.1 on this machine, but 1.0 on node {old.id}." in listed.stderr
    assert project.json("submit", *files, "--wait")["cards"][0]["output"] == "2.0.1"
    until(lambda: [node.versions["acme"] for node in board.nodes()] == ["2.0.1"])


def test_a_program_that_stays_up_sees_upgrades_and_edits_in_place(tmp_path, monkeypatch, request):
    request.addfinalizer(versions.versions)
    site = tmp_path / "site-packages"
    with monkeypatch.context() as patch:
        install(site, "1.0")
        patch.syspath_prepend(site)
        assert versions.versions()["acme"] == "1.0"
        install(site, "2.0")
        assert versions.versions()["acme"] == "2.0"
        before = versions._code_stamp(-1)
        assert versions._code_stamp(-2) == before
        (site / "acme.py").write_text("# edited")
        assert versions._code_stamp(-3) != before


def node_with(name, *, draining=False, **differences):
    unset = {
        "host": "",
        "pid": 0,
        "queues": [],
        "excluded": [],
        "slots": 1,
        "busy": 0,
        "started_at": 0,
        "unfit": {},
    }
    return NodeView(id=name, draining=draining, versions=versions.versions() | differences, **unset)


def test_only_two_versions_of_one_thing_are_a_mismatch():
    alike = [node_with("a"), node_with("b", python="3.99", acme="1"), node_with("c", acme="0", draining=True)]
    assert mismatches(alike) == []
    of_dispatch, of_acme = mismatches([*alike, node_with("d", dispatch="0.0.1", acme="2")])
    assert "on this machine, node a, node b, but 0.0.1 on node d." in of_dispatch
    assert of_acme.startswith("acme is 1 on node b, but 2 on node d.")
