"""The fleet that commands start by themselves, and its size."""

import os
import signal
import subprocess

from tests.support.waiting import is_alive, until


def slots(board, queue):
    return sum(node.slots for node in board.nodes() if node.serves(queue))


def test_commands_at_once_start_one_fleet_which_leaves_when_the_work_is_done(project, work):
    files = work.arguments({"role": "held"})
    submits = [project.start("submit", *files) for _ in range(3)]
    assert [process.wait(60) for process in submits] == [0, 0, 0]
    work.started(3)
    pids = project.fleet_pids()
    assert (len(project.board().nodes()), len(pids)) == (1, 2)
    assert project.home.stat().st_mode & 0o077 == 0
    work.release()
    until(lambda: not any(map(is_alive, [*pids, *(each["pid"] for each in work.marks())])))
    assert {run.status for run in project.board().runs()} == {"completed"}


def test_looking_at_a_run_revives_a_killed_fleet(project, work):
    project.env["DISPATCH_LEASE_SECONDS"] = "4"
    project.run("submit", *work.arguments({"role": "held"}))
    first = work.started()
    project.kill_fleet()
    until(lambda: not is_alive(first["pid"]))
    work.release()
    assert project.json("poll", "last", "--wait")["status"] == "completed"


def test_a_command_that_is_waiting_does_not_undo_down(project, work):
    follower = project.start(
        "submit", *work.arguments({"role": "held"}), "--wait", stderr=subprocess.PIPE, text=True
    )
    work.started()
    project.run("down")
    assert any("no node on queue" in line for line in follower.stderr)
    assert project.fleet_pids() == []


def test_ten_thousand_cards_complete_with_no_server(project, work):
    project.write("rows.jsonl", "\n".join(map(str, range(10_000))))
    run = project.json(
        "submit", *work.arguments({"role": "item", "for_each": {"file": "rows.jsonl"}}), "--wait"
    )
    assert run["counts"] == {"completed": 10_001}
    assert project.json("show", "last", "s0")["output"] == list(range(10_000))


def test_a_scaled_queue_follows_its_backlog_down_to_zero(served, work):
    served.run("scale", "slow=0:3")
    board = served.board()
    run = work.submit(board, {"role": "held", "for_each": list(range(8))}, held={"queue": "slow"})
    work.started(3)
    until(lambda: slots(board, "slow") == 3)
    (queue,) = [each for each in served.json("queues") if each["name"] == "slow"]
    assert (queue["depth"], queue["running"], queue["nodes"], queue["oldest_ready_seconds"] > 0) == (
        5,
        3,
        1,
        True,
    )
    work.release()
    assert (run.wait(60).status, work.most_at_once()) == ("completed", 3)
    until(lambda: not any(node.queues for node in board.nodes()))


def test_scaling_down_hands_cards_back_and_scaling_up_resumes_them(project, work):
    project.run("scale", "slow=4")
    project.run(
        "submit", *work.arguments({"role": "held", "for_each": list(range(4))}, held={"queue": "slow"})
    )
    run = project.board().run("last")
    work.started(4)
    project.run("scale", "slow=1")
    until(lambda: run.summary().counts == {"waiting": 1, "running": 1, "ready": 3})
    project.run("scale", "slow=4")
    work.started(7)
    work.release()
    assert (run.wait(60).status, {card.attempt for card in run.cards()}) == ("completed", {1})


def test_the_supervisor_replaces_a_dead_node_and_down_leaves_nothing(project):
    (first,) = project.json("up")["nodes"]
    os.kill(first["pid"], signal.SIGKILL)
    board = project.board()
    until(lambda: [node for node in board.nodes() if node.pid != first["pid"]])
    pids = project.fleet_pids()
    assert project.json("down") == {"stopped": 2}
    assert not any(map(is_alive, pids))


def test_up_waits_for_its_own_node_and_says_how_to_stop_it_and_that_the_broker_fails(project):
    project.node()
    nowhere = f"redis+socket://{project.folder}/no.sock"
    home = project.board().home
    started = project.run("up", "--home", home, "--broker-url", nowhere)
    assert len(project.board().nodes()) == 2
    assert f"dispatch --home {home} down" in started.stdout
    assert "cannot be reached" in started.stderr


def test_a_supervisor_that_raises_exits_and_its_node_follows(project):
    # A test run in the background ignores SIGINT, and the fleet would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    (node,) = project.json("up")["nodes"]
    (supervisor,) = set(project.fleet_pids()) - {node["pid"]}
    os.kill(supervisor, signal.SIGINT)
    until(lambda: not is_alive(supervisor) and not is_alive(node["pid"]), timeout=20)


def test_with_a_broker_nothing_starts_by_itself_and_poll_says_what_would(served, work):
    view = served.json(
        "submit", *work.arguments({"role": "quick"}, quick={"queue": "gpu"}), "--timeout", 0.5, code=3
    )
    (card,) = view["cards"]
    assert (card["why"], card["next_command"]) == ('no node on queue "gpu"', "dispatch worker --queues gpu")
    assert served.fleet_pids() == []
