"""Programs and stores made for an earlier version keep working."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from dispatch.store.schema import REVISIONS
from tests.product.make_store import STORES


@pytest.mark.parametrize("version", REVISIONS)
def test_a_stored_run_opens_and_goes_on(project, version):
    project.home.mkdir()
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        store.executescript(gzip.decompress((STORES / f"{version}.sql.gz").read_bytes()).decode())
    project.run("migrate")
    board = project.board()
    runs = {each.goal: board.run(each.run_id) for each in board.runs()}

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
