"""Celery's own tools show and steer a node, and access to the broker gives no code and no data."""

import json
import signal
import subprocess
import sys

import httpx
import pytest
from celery import signature
from celery.events.state import State
from celery.worker.control import Panel
from redis import Redis as RedisClient

from tests.support.brokers import Monitor
from tests.support.waiting import is_alive, until

CELERY = [sys.executable, "-m", "celery", "-A", "dispatch"]
SLOW_TO_STOP = """
    from dispatch import Waiting, Worker
    from steps import wait_for

    class SlowToStop(Worker):
        def submit(self, card):
            return Waiting("external", {"job": 7}, poll_after=600)

        def cancel(self, card):
            wait_for(card, "release")
"""


@pytest.fixture
def monitor(project, redis):
    project.env["DISPATCH_BROKER_URL"] = redis.url
    return Monitor(redis.url)


def start_node(project, monitor, *arguments, **options):
    node = project.node(*arguments, **options)
    monitor.wait_for_node()
    return node


def celery(project, *arguments):
    return subprocess.run([*CELERY, *arguments], env=project.env, capture_output=True, text=True, timeout=120)


def tasks_in(events):
    state = State()
    for event in list(events):
        state.event(event)
    return list(state.tasks.values())


def test_a_full_node_shows_its_card_and_a_revoke_ends_its_processes(project, monitor, work):
    # These are another program's.
    project.env |= dict.fromkeys(
        ["CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_RESULT_BACKEND", "CELERY_CONFIG_MODULE"],
        "other://",
    )
    start_node(project, monitor, "--concurrency=1")
    board = project.board()
    run = work.submit(board, {"id": "a", "role": "stubborn"}, {"id": "b", "role": "stubborn"})
    first = work.started()
    task = until(monitor.active)[first["path"]]
    assert (task["name"], task["kwargs"]) == ("stubborn", {"run": run.id, "attempt": 1, "call": "submit"})

    destination = f"--destination=dispatch@{board.nodes()[0].id}"
    assert "1 node online" in celery(project, "status", destination, "--timeout=60").stdout
    revoked = celery(project, "control", destination, "--timeout=60", "revoke", task["id"])
    assert f"revoked {task['id']}" in revoked.stdout
    assert run.card(first["path"]).state == "cancelled"
    until(lambda: not is_alive(first["pid"]) and not is_alive(first["child"]))

    second = work.started(2)
    task = until(lambda: monitor.active().get(second["path"]))
    assert "ok" in monitor.ask("revoke", task_id=[task["id"]], terminate=True, signal="KILL")
    assert run.card(second["path"]).state == "cancelled"
    until(lambda: not is_alive(second["pid"]) and not is_alive(second["child"]))


def test_a_task_that_stops_outside_work_cannot_be_revoked(project, monitor, work):
    project.write("outside.py", SLOW_TO_STOP)
    start_node(project, monitor)
    run = work.submit(project.board(), {"role": "outside"}, outside={"module": "outside.py:SlowToStop"})
    until(lambda: run.card("s0").state == "waiting" and not monitor.ask("active"))
    run.cancel()
    task = until(monitor.active)["s0"]
    assert task["kwargs"]["call"] == "stop"
    # By now the card has another attempt to make, which a revoke of this task must leave alone.
    run.retry()
    reply = monitor.ask("revoke", task_id=task["id"])
    assert run.card("s0").state != "cancelled"
    assert "cannot be revoked" in reply["error"]
    work.release()


def test_quick_cards_share_tasks_and_a_slow_one_of_their_role_has_its_own(project, monitor, work):
    start_node(project, monitor, "--concurrency=1")
    code = "if card.item == 150: mark(card, 'start'); wait_for(card, 'release')"
    with monitor.events() as events:
        run = work.submit(project.board(), {"for_each": list(range(200)), "code": code})
        path = work.started()["path"]
        task_id = until(lambda: monitor.active().get(path))["id"]
        work.release()
        assert run.wait(90).status == "completed"
        until(lambda: monitor.ask("active") == [])
        task = until(lambda: next((t for t in tasks_in(events) if t.id == task_id and t.ready), None))
    assert (task.name, task.args, task.state, task.result) == (
        "evaluate",
        repr([path]),
        "SUCCESS",
        "'completed'",
    )
    assert len(tasks_in(events)) < 200
    lines = map(json.loads, (project.folder.parent / "project-0.log").read_text().splitlines())
    assert {line["card"] for line in lines if line["event"] == "call_ended"} > {f"s0/{n}" for n in range(200)}


def test_slots_grow_and_shrink_and_shutdown_drains(project, monitor, work):
    node = start_node(project, monitor, "--concurrency=1", "--grace-seconds=200")
    board = project.board()
    run = work.submit(board, {"role": "held", "for_each": [1, 2, 3, 4]})
    work.started()
    assert monitor.ask("pool_grow", n=2) == {"ok": "the node has 3 slots"}
    until(lambda: len(monitor.active()) == 3)
    for command, n in [("pool_shrink", 3), ("pool_grow", 5000), ("pool_grow", -1), ("pool_grow", "2")]:
        assert "error" in monitor.ask(command, n=n)
    assert "ok" in monitor.ask("pool_shrink", n=2)
    assert monitor.ask("stats")["pool"]["max-concurrency"] == 1
    until(lambda: board.nodes()[0].slots == 1)

    with monitor.events() as events:
        assert monitor.ask("shutdown") == {"ok": "draining"}
        assert len(monitor.active()) == 3
        work.release()
        assert node.wait(60) == 0
        until(lambda: any(event["type"] == "worker-offline" for event in events))
    assert sum(event["type"] == "task-succeeded" for event in events) >= 3
    assert len(work.marks("start")) == len(work.marks("end")) == 3
    assert run.wait(0).status == "running"


def test_the_broker_gives_no_data_and_runs_no_code(served, monitor, redis, work, tmp_path):
    served.env |= {
        "API_KEY": "private-key-1234",
        "PYTHONPATH": f"{tmp_path}:{served.env.get('PYTHONPATH', '')}",
    }
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    node = start_node(served, monitor)
    stages = [
        {"id": "fails", "code": "time.sleep(0.05); raise ValueError('private error')", "retry": {"max": 0}},
        {"id": "returns", "code": "time.sleep(0.05); output = 'private output'"},
        {"id": "holds", "role": "held", "params": {"instruction": "private instruction"}},
    ]
    with monitor.events() as events:
        work.submit(served.board(), *stages)
        ended = {("['fails']", "FAILURE"), ("['returns']", "SUCCESS")}
        until(lambda: ended <= {(task.args, task.state) for task in tasks_in(events)})
        task_id = until(lambda: monitor.active().get("holds"))["id"]

        arguments = {
            "conf": {"with_defaults": True},
            "query_task": {"ids": [task_id]},
            "registered": {"taskinfoitems": ["app", "request", "run"]},
            "pool_restart": {"modules": ["planted"], "reload": True},
            "add_consumer": {"queue": "other"},
        }
        replies = {
            name: monitor.ask(name, **arguments.get(name, {})) for name in Panel.data if name != "shutdown"
        }
        for name in ("pool_restart", "add_consumer", "objgraph", "memdump", "rate_limit", "dump_conf"):
            assert replies[name] == {"error": f"a Dispatch node does not take {name}"}
        assert replies["registered"] == ["dispatch.cards"]

        planted = signature("planted.run", options={"queue": "callbacks"})
        for name in ("dispatch.wake", "dispatch.cards", "celery.starmap", "planted.run"):
            options = {"link": planted, "link_error": planted, "chain": [planted], "task_id": task_id}
            monitor.app.send_task(name, [planted, [[]]], queue="dispatch.default", **options)
        with RedisClient(redis.host, redis.port) as client:
            for command in ("not JSON", "[]", '{"properties": {}}'):
                assert client.publish("/0.celery.pidbox", command)
                monitor.wait_for_node()
            client.lpush("dispatch.default", "not JSON", "[]", '{"properties": {}}')
            # The node connects again after each of those, and has done so when it takes this.
            monitor.app.send_task("dispatch.wake", queue="dispatch.default")
            until(lambda: not client.llen("dispatch.default"))
            monitor.wait_for_node()
            assert not client.exists("callbacks")

        assert monitor.active()["holds"]["id"] == task_id
        work.release()
        until(lambda: any(event.get("uuid") == task_id and "result" in event for event in events))
    assert len(work.marks("start")) == 1
    assert node.poll() is None
    assert not (tmp_path / "ran").exists()
    seen = json.dumps([replies, events])
    assert "private" not in seen
    assert "postgres" not in seen
    assert str(tmp_path) not in seen


def test_flower_lists_a_node_and_its_card_and_revokes_it(project, monitor, work, tmp_path_factory):
    start_node(project, monitor)
    board = project.board()
    name = f"dispatch@{board.nodes()[0].id}"
    socket = tmp_path_factory.mktemp("flower") / "socket"
    flower = subprocess.Popen(
        [*CELERY, "flower", f"--unix-socket={socket}", "--basic-auth=me:sesame"], env=project.env
    )
    transport = httpx.HTTPTransport(uds=str(socket), retries=5)
    try:
        with httpx.Client(transport=transport, base_url="http://me:sesame@flower", timeout=60) as client:
            until(socket.exists)
            # A node is listed here once Flower gets its events.
            until(lambda: client.get("/api/workers?status=1").json().get(name))
            run = work.submit(board, {"id": "a", "role": "held"})
            [task] = until(lambda: client.get("/api/tasks?state=STARTED&taskname=held").json()).values()
            assert (task["args"], task["worker"]) == ("['a']", name)
            assert 'data-column="args"' in client.get("/tasks").text
            until(lambda: task["uuid"] in client.get(f"/worker/{name}").text)
            client.post(f"/api/task/revoke/{task['uuid']}?terminate=true").raise_for_status()
            until(lambda: client.get(f"/api/task/info/{task['uuid']}").json()["state"] == "REVOKED")
            assert run.card("a").state == "cancelled"
    finally:
        flower.kill()
        flower.wait()


def test_celerys_command_says_what_it_cannot_do(project, redis):
    assert "Set DISPATCH_BROKER_URL" in celery(project, "status").stderr
    assert "sqs:// is not a broker" in celery(project, "--broker=sqs://", "status").stderr
    project.write("dispatch.toml", f'broker_url = "{redis.url}"')
    assert "Start a node with: dispatch worker" in celery(project, "worker").stderr


def test_a_node_whose_consumer_fails_finishes_its_card_and_exits_with_an_error(project, work, tmp_path):
    # Celery's own flag for stopping stands in for a fatal error, such as too many open files.
    program = (
        "import signal; from celery.worker import state; from dispatch.cli import main;"
        "signal.signal(signal.SIGUSR1, lambda *_: setattr(state, 'should_terminate', 1)); main()"
    )
    log = tmp_path / "node.log"
    with log.open("w") as file:
        node = subprocess.Popen([sys.executable, "-c", program, "worker"], env=project.env, stderr=file)
    try:
        board = project.board()
        until(board.nodes)
        run = work.submit(board, {"role": "held"})
        work.started()
        node.send_signal(signal.SIGUSR1)
        until(lambda: "consumer_failed" in log.read_text())
        work.release()
        assert node.wait(60) == 1
        assert run.wait(0).status == "completed"
    finally:
        node.kill()
        node.wait()
