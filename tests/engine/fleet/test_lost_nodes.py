"""Nodes that die, freeze or are told to leave."""

import os
import signal
import subprocess
import time

import pytest

from dispatch.fleet.environments import FALLBACK, Environment, KeptEnvironments
from dispatch.fleet.supervision.start_failures import last_failure
from dispatch.settings import Settings
from tests.engine.work import kinds
from tests.support.freezing import freeze
from tests.support.waiting import is_alive, until

LEASE = 4


@pytest.fixture
def fleet(anywhere):
    anywhere.env["DISPATCH_LEASE_SECONDS"] = str(LEASE)
    return anywhere


def test_a_card_outlasts_its_first_lease_and_goes_on_elsewhere_only_when_its_node_is_killed(fleet, work):
    first = fleet.node()
    run = work.submit(
        fleet.board(), {"id": "a", "role": "quick"}, {"id": "b", "role": "held", "depends_on": ["a"]}
    )
    before = work.started(path="b")
    until(lambda: run.card("b").state == "running" and _has_checkpoint(fleet))
    fleet.node()
    # Without renewals, the second node would have taken the card by then.
    board = fleet.board()
    until(lambda: board.statistics.now() > run.card("b").started_at + LEASE + 1, every=0.2)
    assert kinds(run, "b") == ["ready", "started"]

    first.kill()
    after = work.started(2, path="b")
    assert not is_alive(before["pid"])
    assert (after["key"], after["resumed_from"]) == (before["key"], "halfway")
    work.release()
    assert run.wait(60).status == "completed"
    assert (run.output("b"), run.card("b").attempt, len(work.marks("start", "a"))) == (after["pid"], 1, 1)


def test_a_frozen_nodes_runner_is_stopped_first_and_it_records_nothing_later(fleet, work):
    first = fleet.node()
    board = fleet.board()
    run = work.submit(board, {"role": "polite"})
    before = work.started()
    fleet.node()
    freeze(board, first.pid)
    after = work.started(2)
    assert not is_alive(before["pid"])
    assert work.marks("end")[0]["at"] < next(event.at for event in run.events() if event.kind == "lease_lost")

    # Its runner answered TERM with a result, which the node now finds.
    first.send_signal(signal.SIGCONT)
    first.terminate()
    assert first.wait(60) == 0
    assert run.card("s0").state == "running"
    assert is_alive(after["pid"])


def test_term_lets_a_card_finish_and_takes_no_more(served, work):
    node = served.node("--concurrency", 1, "--grace-seconds", 60)
    board = served.board()
    run = work.submit(board, {"role": "held"}, {"role": "held"})
    work.started()
    node.terminate()
    until(lambda: board.nodes()[0].draining)
    work.release()
    assert node.wait(60) == 0
    assert (run.summary().counts, board.nodes()) == ({"completed": 1, "ready": 1}, [])


def test_after_the_grace_period_a_card_goes_back_at_no_cost(served, work):
    node = served.node("--grace-seconds", 0.2)
    run = work.submit(served.board(), {"role": "held"})
    before = work.started()
    node.terminate()
    node.wait(60)
    assert (kinds(run, "s0"), is_alive(before["pid"])) == (["started", "handed_back"], False)
    work.release()
    served.node()
    assert (run.wait(60).status, work.started(2)["key"]) == ("completed", before["key"])


def test_a_node_that_loses_its_supervisor_while_shrinking_finishes_its_cards(served, work):
    # The test stands in for the supervisor.
    settings = Settings.load(home=served.home)
    KeptEnvironments(settings).keep(FALLBACK, Environment.here(settings))
    node = served.start("worker", "--supervised", "--grace-seconds", 0.5, stdin=subprocess.PIPE, text=True)
    print('{"excluded": [], "slots": 16}', file=node.stdin, flush=True)
    run = work.submit(served.board(), {"role": "held"}, {"role": "held"})
    work.started(2)
    print('{"excluded": [], "slots": 1}', file=node.stdin)
    node.stdin.close()
    # The shrink's grace period passes.
    time.sleep(1)
    work.release()
    assert node.wait(60) == 0
    assert run.summary().counts == {"completed": 2}


def test_term_to_a_node_and_its_runners_together_costs_no_attempt(served, work):
    node, board = served.node("--grace-seconds", 60), served.board()
    run = work.submit(board, {"role": "held"})
    runner = work.started()["pid"]
    node.terminate()
    until(lambda: board.nodes()[0].draining)
    os.kill(runner, signal.SIGTERM)
    node.wait(60)
    assert kinds(run, "s0") == ["started", "handed_back"]


def test_a_restart_of_postgres_costs_a_card_nothing(served, postgres, work, tmp_path):
    served.env["DISPATCH_LEASE_SECONDS"] = "60"
    log = tmp_path / "node.log"
    with log.open("w") as stderr:
        served.node(stderr=stderr)
    run = work.submit(served.board(), {"role": "held"})
    follower = served.start("poll", "last", "--wait", stderr=subprocess.PIPE, text=True)
    assert "running" in follower.stderr.readline()
    work.started()
    postgres.stop()
    try:
        work.release()
        assert "cannot be used" in served.run("poll", "last", code=4).stderr
        until(lambda: last_failure(log, 0))
    finally:
        postgres.start()
    assert (run.wait(60).status, len(work.marks("start")), follower.wait(60)) == ("completed", 1, 0)
    until(lambda: last_failure(log, 0) is None, what="the outage to be no reason for a later stall")


def test_a_node_back_from_an_outage_claims_nothing_until_it_may_start_runners(board, work):
    work.finish(board, {"role": "quick"})
    board.pause("default")
    run = work.submit(board, {"role": "quick"})
    # As its watchdog stands between the end of an outage and the next renewal.
    pool = board._waker._node._pools
    pool.trim(0)
    pool.extend(0)
    board.resume("default")
    run.wait(60)
    assert kinds(run, "s0") == ["started", "completed"]


def _has_checkpoint(project):
    with project.board()._store.read() as connection:
        return connection.exec_driver_sql("SELECT count(checkpoint) FROM cards").scalar()
