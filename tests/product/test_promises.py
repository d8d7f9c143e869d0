"""What an earlier version stored opens, and carries on."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from dispatch.files import data_folder
from dispatch.store.schema import REVISIONS
from tests.product.make_store import STORES


def dump_of(name):
    return gzip.decompress((STORES / f"{name}.sql.gz").read_bytes()).decode()


def restored_runs(project, name):
    """By their goals."""
    project.home.mkdir()
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        store.executescript(dump_of(name))
    project.run("migrate")
    board = project.board()
    return {each.goal: board.run(each.run_id) for each in board.runs()}


@pytest.mark.parametrize("version", REVISIONS[:1])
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
