import json
import os
import random
import socket
import time
from datetime import datetime
from itertools import pairwise

import psycopg
import pytest
from sqlalchemy import update

from dispatch import BadInput, Board, Refused
from dispatch.board.waker import Waker
from dispatch.fleet.ticks import Ticker
from dispatch.fleet.webhooks import WebhookSender
from dispatch.model.cron import Cron
from dispatch.snapshots.git import pinning
from dispatch.store.registry import schedules
from dispatch.store.sql.database import Database, Moment
from dispatch.store.tables import schedules as schedules_table
from tests.registry.work import register
from tests.support.waiting import until

PLAIN = "parameters: {issue: {type: integer, default: 1}}\nstages: [{id: a, role: report}]"

WITHOUT_CLAIMS = """
CREATE FUNCTION unclaim() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.claimed_until = 0; RETURN NEW; END';
CREATE TRIGGER unclaim BEFORE UPDATE ON schedules FOR EACH ROW EXECUTE FUNCTION unclaim();
"""
WAITING_TO_STORE_A_RUN = "SELECT 1 FROM pg_locks WHERE relation = 'runs'::regclass AND NOT granted"


def at(text):
    return datetime.fromisoformat(text).timestamp()


class Clocked:
    """A store without nodes, whose clock the test sets."""

    def __init__(self, project, monkeypatch):
        self.now = at("2027-01-01T00:00:30Z")
        monkeypatch.setattr(Database, "ask_time", lambda *_: lambda: Moment(self.now, time.monotonic()))
        monkeypatch.setattr(Waker, "ensure_fleet", lambda *_, **__: None)
        self.board = project.board()
        self.schedules = self.board.schedules
        backend = self.board._backend
        self.store = backend.store
        self.ticker = Ticker(
            backend.settings, self.store, "node", lambda _: None, lambda: False, is_local=True
        )
        self.register = lambda workflow=PLAIN, **settings: register(
            self.board, project, workflow, mode="mock", **settings
        )
        self.register()

    def go_to(self, moment):
        """Returns the new ticks, oldest first, as their time of day in UTC and their outcome."""
        self.now = at(moment)
        known = self.schedules.ticks("triage", limit=1000)
        while self.ticker.tick(1):
            pass
        new = [tick for tick in self.schedules.ticks("triage", limit=1000)[::-1] if tick not in known]
        return [f"{time.strftime('%H:%M', time.gmtime(tick.due_at))} {tick.outcome}" for tick in new]

    def webhooks(self):
        """Takes those that are due, as each one's type and its tick's outcome."""
        sender = WebhookSender(self.board._settings, self.store, is_local=True)
        bodies = []
        sender._post = lambda notice: bodies.append(sender._body(notice))
        sender.deliver()
        return [(each["type"], each["data"]["outcome"]) for each in map(json.loads, filter(None, bodies))]


@pytest.fixture
def clocked(project, monkeypatch):
    return Clocked(project, monkeypatch)


@pytest.mark.parametrize(
    ("expression", "since", "expected"),
    [
        # Paris has no 02:30 on 28 March, and two on 31 October.
        ("30 2 * * *", "03-27T12:00+01", ["03-28T03:00+02", "03-29T02:30+02"]),
        ("0,30 2 * * *", "03-27T12:00+01", ["03-28T03:00+02", "03-29T02:00+02"]),
        ("30 2 * * *", "10-30T12:00+02", ["10-31T02:30+02", "11-01T02:30+01"]),
        ("30 2 * * *", "10-31T02:10+01", ["11-01T02:30+01"]),
        ("30 * * * *", "03-28T01:00+01", ["03-28T01:30+01", "03-28T03:30+02"]),
        ("30 * * * *", "10-31T02:00+02", ["10-31T02:30+02", "10-31T02:30+01", "10-31T03:30+01"]),
        ("@daily", "01-01T00:00+01", ["01-02T00:00+01"]),
    ],
)
def test_a_fixed_time_ticks_once_a_day_when_the_clocks_change(expression, since, expected):
    moments = [at(f"2027-{each}") for each in (since, *expected)]
    cron = Cron.parse(expression, "Europe/Paris", moments[0])

    for earlier, tick in pairwise(moments):
        assert cron.after(earlier) == tick
        assert cron.last_until(tick, moments[1]) == cron.last_until(cron.after(tick) - 1, moments[1]) == tick


@pytest.mark.parametrize(
    ("expression", "timezone", "said"),
    [
        ("0 2 * *", "UTC", "five fields"),
        ("0 0 2 * * *", "UTC", "six fields"),
        ("0 2 * * * *", "UTC", "six fields"),
        ("0 * * * * *", "UTC", "six fields"),
        ("*/90 * * * *", "UTC", "not tick every 90 minutes"),
        ("0 */36 * * *", "UTC", "not tick every 36 hours"),
        ("0 2 * * *", "utc", 'Did you mean "UTC"'),
        ("0 2 * * *", "New York", 'Did you mean "America/New_York"'),
        ("0 2 * * *", "EST", "such as Europe/Paris"),
        ("0 2 * * *", "GMT+2", "such as Europe/Paris"),
        ("0 24 * * *", "UTC", "bad hour"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 */30 2 MON#5", "UTC", "never comes"),
        ("0 2 * * *", "europe/paris", 'Did you mean "Europe/Paris"'),
        ("0 2 * * *", "localtime", "such as Europe/Paris"),
    ],
)
def test_what_is_no_time_is_refused(expression, timezone, said):
    with pytest.raises(BadInput, match=said):
        Cron.parse(expression, timezone, 0)


def test_late_ticks_start_and_of_those_long_missed_only_the_last(clocked):
    clocked.schedules.add("triage", cron="*/2 0-1 * * *", parameters={"issue": 7})

    assert clocked.go_to("2027-01-01T00:01:59Z") == []
    assert clocked.go_to("2027-01-01T00:06Z") == ["00:02 started", "00:04 started", "00:06 started"]
    assert clocked.go_to("2027-01-01T01:01Z") == ["00:08 missed", "00:58 started", "01:00 started"]
    assert clocked.go_to("2029-06-01T12:00Z") == ["01:02 missed", "01:58 started"]

    runs = clocked.board.runs()
    assert {run.run_id for run in runs} == {tick.run_id for tick in clocked.schedules.ticks("triage")} - {
        None
    }
    assert {run.submitted_by for run in runs} == {"schedule triage"}
    assert clocked.board.run("last").poll().parameters == {"issue": 7}


def test_a_clock_that_goes_back_repeats_no_tick_unless_it_was_far_ahead(clocked):
    clocked.schedules.add("triage", cron="0 * * * *")
    assert clocked.go_to("2027-01-01T01:00Z") == ["01:00 started"]

    assert clocked.go_to("2027-01-01T00:10Z") == clocked.go_to("2027-01-01T01:00Z") == []
    assert clocked.go_to("2037-01-01T05:30Z") == ["02:00 missed", "05:00 started"]
    assert clocked.go_to("2027-01-01T01:30Z") == ["06:00 skipped"]
    assert "clock was set back" in clocked.schedules.get("triage").last_tick.why
    assert clocked.go_to("2027-01-01T02:00Z") == ["02:00 started"]


def test_an_overlap_and_a_pause_leave_a_record(clocked):
    clocked.schedules.add("triage", cron="0 * * * *", overlap="skip")
    assert clocked.go_to("2027-01-01T01:00Z") == ["01:00 started"]
    assert clocked.go_to("2027-01-01T02:00Z") == ["02:00 skipped"]
    clocked.board.run("last").cancel()
    assert clocked.go_to("2027-01-01T03:00Z") == ["03:00 started"]
    assert "No node is running" in clocked.schedules.get("triage").stalled

    assert clocked.schedules.pause("triage").next_at is None
    assert clocked.go_to("2027-01-01T06:01Z") == []
    resumed = clocked.schedules.resume("triage", by="ana")

    assert resumed.next_at == at("2027-01-01T07:00Z")
    assert "paused until ana resumed it" in resumed.last_tick.why


def test_what_would_fail_at_a_tick_is_refused(clocked):
    with pytest.raises(BadInput, match="not of type 'integer'"):
        clocked.schedules.add("triage", cron="0 * * * *", parameters={"issue": "x"})
    clocked.schedules.add("triage", cron="0 * * * *", parameters={"issue": 7})
    with pytest.raises(Refused, match="already"):
        clocked.schedules.add("triage", cron="0 2 * * *")
    with pytest.raises(BadInput, match=r'the schedule "triage": .*unknown parameter "issue"'):
        clocked.register("stages: [{id: a, role: report}]")
    with pytest.raises(Refused, match="has schedules"):
        clocked.board.workflows.remove("triage")


def test_a_tick_that_cannot_start_is_announced_and_tried_until_the_next(clocked, project):
    project.write(".env", "REGION=north")
    register(clocked.board, project, PLAIN, env=["REGION"])
    clocked.schedules.add("triage", cron="0 2 * * *")

    project.write(".env", "")
    assert clocked.go_to("2027-01-01T02:00Z") == ["02:00 retrying"]
    assert "does not have for it: REGION" in clocked.schedules.get("triage").last_tick.why
    assert clocked.webhooks() == [("schedule.failed", "retrying")]
    assert clocked.go_to("2027-01-01T09:00Z") == clocked.webhooks() == []
    project.write(".env", "REGION=south")
    assert clocked.go_to("2027-01-01T09:04:59Z") == []
    assert clocked.go_to("2027-01-01T09:05Z") == ["02:00 started"]

    project.write(".env", "")
    assert clocked.go_to("2027-01-03T01:59:59Z") == ["02:00 retrying"]
    project.write(".env", "REGION=south")
    assert clocked.go_to("2027-01-03T02:00Z") == ["02:00 failed", "02:00 started"]
    assert clocked.webhooks() == [("schedule.failed", "failed")]
    assert len(clocked.schedules.ticks("triage")) == 3

    assert clocked.go_to("2027-01-05T02:00Z") == ["02:00 missed", "02:00 started"]
    assert clocked.webhooks() == [("schedule.failed", "missed")]


def test_a_repository_that_never_answers_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(pinning, "_LISTING_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source = pinning.GitSource(f"http://127.0.0.1:{silent.getsockname()[1]}/repo.git")
        with pytest.raises(BadInput, match="took longer than"):
            pinning.pin(source, None, None, {"PATH": os.environ["PATH"]})


@pytest.mark.parametrize("move", [False, True])
def test_only_one_of_a_store_and_its_restored_copy_ticks(clocked, project, move):
    clocked.schedules.add("triage", cron="0 2 * * *")
    token = clocked.board.tokens.add("ci", "submit")
    clocked.board.backup(project.folder / "all.backup", move=move)

    with Board.open(home=project.folder / "copy") as copy:
        restored = copy.restore(project.folder / "all.backup")

        assert copy.schedules.get("triage").paused is not move
        assert restored["paused_schedules"] == ([] if move else ["triage"])
        assert restored["tokens"] == [copy.tokens.verify(token).name]


@pytest.mark.parametrize("meanwhile", ["another node takes over", "it is paused", "it is removed"])
def test_a_node_that_was_slow_to_prepare_its_run_starts_none(clocked, meanwhile):
    clocked.schedules.add("triage", cron="0 * * * *")
    clocked.now = at("2027-01-01T01:00Z")
    with clocked.store.write() as transaction:
        claimed = schedules.claim(transaction, 1, 15)
    assert clocked.go_to("2027-01-01T01:00:14Z") == []

    if meanwhile == "another node takes over":
        assert clocked.go_to("2027-01-01T01:00:15Z") == ["01:00 started"]
    else:
        (clocked.schedules.pause if meanwhile == "it is paused" else clocked.schedules.remove)("triage")
    before = clocked.board.runs()
    clocked.ticker._start(claimed, Cron(claimed.cron, "UTC"), None)

    assert clocked.board.runs() == before


def test_with_three_nodes_killed_at_random_100_ticks_start_100_runs(served):
    served.env["DISPATCH_LEASE_SECONDS"] = "1"
    board = served.board()
    register(board, served, PLAIN, mode="dry-run")
    board.schedules.add("triage", cron="* * * * * *")
    board.schedules.pause("triage")
    # A claim would let one node do nearly all, and hide whether the store can settle a race.
    with psycopg.connect(served.env["DISPATCH_STORE_URL"]) as connection:
        connection.execute(WITHOUT_CLAIMS)
    nodes = [served.start("worker") for _ in range(3)]
    until(lambda: len(board.nodes()) == 3)
    # As if the store's clock had jumped: 100 ticks are due at once, and the nodes race for each.
    first = int(time.time()) - 100
    with board._backend.store.write() as transaction:
        transaction.connection.execute(update(schedules_table).values(next_at=first, paused=False))

    def wait_for_ticks(number):
        until(lambda: board.schedules.get("triage").next_at >= first + number, timeout=150)

    chance = random.Random(21)
    for after_ticks in sorted(chance.sample(range(1, 90), 3)):
        wait_for_ticks(after_ticks)
        # The worst moment to die is between taking a tick and storing its run, so nodes are held there.
        with psycopg.connect(served.env["DISPATCH_STORE_URL"]) as connection:
            connection.execute("LOCK TABLE runs IN SHARE MODE")
            until(lambda: connection.execute(WAITING_TO_STORE_A_RUN).fetchone())
            killed = nodes.pop(chance.randrange(3))
            killed.kill()
            killed.wait()
        nodes.append(served.start("worker"))
    wait_for_ticks(100)
    board.schedules.pause("triage")

    ticks = board.schedules.ticks("triage", limit=1000)[::-1]
    assert [tick.due_at for tick in ticks] == list(range(first, first + max(len(ticks), 100)))
    assert sorted(run.run_id for run in board.runs(limit=1000)) == sorted(tick.run_id for tick in ticks)
