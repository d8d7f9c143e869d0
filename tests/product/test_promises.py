"""What an earlier version stored opens, and carries on."""

import gzip
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from dispatch.files import data_folder
from dispatch.store.schema import REVISIONS
from tests.chaos.counters import miscounts
from tests.product.make_store import STORES


def dump_of(name):
    return gzip.decompress((STORES / f"{name}.sql.gz").read_bytes()).decode()


def restore(project, name):
    if url := project.env.get("DISPATCH_STORE_URL"):
        with psycopg.connect(url) as store:
            store.execute(dump_of(name))
        return
    project.home.mkdir()
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        store.executescript(dump_of(name))


def runs_by_goal(board):
    return {each.goal: board.run(each.run_id) for each in board.runs()}


def restored_runs(project, name):
    restore(project, name)
    project.run("migrate")
    return runs_by_goal(project.board())


@pytest.mark.parametrize("version", REVISIONS)
def test_a_stored_run_opens_and_goes_on(project, version):
    runs = restored_runs(project, version)

    finished = runs["finished"]
    assert (finished.summary().status, finished.summary().cost_usd, finished.output("squares")) == (
        "completed",
        1.5,
        [1, 4, 9],
    )
    assert (finished.artifact("squares/2", "square.txt"), finished.logs("squares/2")[0].text) == (
        b"9",
        "squaring 3\n",
    )

    for name in ("waiting", "showcase"):
        while needs_person := runs[name].wait(200).needs_person:
            runs[name].approve(needs_person[0])
    runs["failed"].retry()
    assert {name: run.wait(60).status for name, run in runs.items()} == dict.fromkeys(runs, "completed")
    in_flight = runs["in flight"].card("last")
    assert (in_flight.attempt, in_flight.output) == (1, "resumed from halfway")
    assert {
        card.attempt for run in runs.values() for card in run.cards() if card.stage.startswith("squares/")
    } == {1}
    board = project.board()
    if version != "0001":
        started = board.workflows.start("squares", parameters={"numbers": [4]})
        assert (started.wait(60).status, started.output("squares")) == ("completed", [16])
        assert board.schedules.get("squares").timezone == "Europe/Paris"
        assert [token.name for token in board.tokens.all()] == ["ci"]
    assert_costs_agree(board)


def assert_costs_agree(board):
    """The charges of format 0001 name no role, and its attempts of unknown cost have no event."""
    report = board.costs()
    assert report.runs and all(each.role for each in report.roles if each.cost_usd)
    assert {each.run_id: (each.cost_usd, each.unknown_cost_attempts) for each in report.runs} == {
        each.run_id: (each.cost_usd, each.unknown_cost_attempts)
        for each in board.runs()
        if each.cost_usd != 0
    }


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_busy_store_of_the_release_migrates_and_carries_on(project, database, request):
    if database == "postgres":
        request.getfixturevalue("served")
    restore(project, f"0001-busy-{database}")
    project.run("migrate")
    board = project.board()
    runs = runs_by_goal(board)
    assert runs["running"].summary().counts == {
        "todo": 1,
        "ready": 2,
        "running": 2,
        "waiting": 1,
        "completed": 1,
    }
    assert list(board.inbox()) == [runs["gate"].id, runs["spent"].id]

    project.node()
    runs["gate"].approve("gate")
    runs["failed"].retry()
    runs["spent"].retry(budget_usd=5)
    runs["new"] = board.submit({"stages": [{"id": "report", "type": "report"}]})
    assert {name: run.wait(60).status for name, run in runs.items()} == dict.fromkeys(runs, "completed")

    running = runs["running"]
    assert running.output("first") == ["release"] + 4 * ["later version"]
    # Its seven cards are charged once each, so the two that were running went on from their checkpoints.
    assert running.summary().cost_usd == 7 * 0.25
    assert {card.attempt for card in running.cards()} == {1}
    assert runs["failed"].output("first") == ["release", "later version"]
    assert_costs_agree(board)
    with board._store.read() as connection:
        assert list(miscounts(connection)) == []


def test_a_search_a_repair_and_a_react_agent_go_on_from_halfway(project):
    runs = restored_runs(project, "0001-mid-run")
    example = data_folder("examples") / "repair"
    evidence = {name: json.loads((example / f"{name}.json").read_text()) for name in ("proposal", "decision")}
    runs["repair"].complete("repair", evidence)
    assert runs["repair"].wait(120).needs_person == ["repair"]
    runs["repair"].approve("repair")
    assert {name: run.wait(120).status for name, run in runs.items()} == dict.fromkeys(runs, "completed")
    assert runs["repair"].card("repair").summary == "accepted_for_world_generation"

    acted = runs["react"].output("s")
    results = [json.loads(each["content"]) for each in acted["messages"] if each["role"] == "tool"]
    assert results == ["step 1 by the release", "step 2 by a later version", "step 3 by a later version"]
    assert (acted["output"], acted["extra"]["turns"]) == ("Arrived.", 4)
    # The run is charged for every call, and the output counts each turn once.
    assert runs["react"].summary().cost_usd == pytest.approx(acted["cost_usd"])
    assert acted["cost_usd"] > 0

    found = runs["search"].output("s")
    transcript = json.loads(runs["search"].artifact("s/conversation-1", "transcript.json"))
    assert [each["role"] for each in transcript].count("assistant") == 7
    assert (found["best"]["name"], found["candidates"]) == ("waves", 11)
    # What the release scored on its grid is ranked by the fitted score that it kept beside it.
    line = next(row for row in found["ranking"] if row["name"] == "line")
    assert line["score"] > line["grid_score"]
