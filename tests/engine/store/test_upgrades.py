"""Unfinished runs that the last release stored go on by today's rules. make_released_runs.py has their workflows."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from dispatch import BadInput
from dispatch.testing import inline_board
from tests.engine.store.make_released_runs import DUMP


@pytest.fixture
def runs(project):
    project.home.mkdir()
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        store.executescript(gzip.decompress(DUMP.read_bytes()).decode())
    project.run("migrate")
    with inline_board(project.home) as board:
        yield {each.goal: board.run(each.run_id) for each in board.runs()}


def approve(run):
    run.approve("gate")
    return run.wait(60)


def test_a_try_that_was_shown_beside_an_old_test_is_tested_and_asked_about_again(runs):
    run = runs["sent back"]
    assert run.card("gate").details["inputs"] == {"tested": 1}
    assert approve(run).needs_person == ["gate"]
    assert run.card("gate").details["inputs"] == {"tested": 2}
    approve(run)
    assert run.output("last") == {"fix": 2, "tested": 2}


def test_a_gate_that_waits_on_its_last_try_takes_no_changes(runs, project):
    run = runs["sent back"]
    assert run.statistics.can_revise(run.card("gate"))
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store, store:
        one_revision = "UPDATE cards SET spec = json_set(spec, '$.stage.revise.max', 1) WHERE id = ?"
        store.execute(one_revision, [run.card("gate").cursor])
    assert not run.statistics.can_revise(run.card("gate"))
    with pytest.raises(BadInput, match="can only be approved or rejected"):
        run.reject("gate", needs_changes=True)


def test_a_try_that_was_accepted_reaches_later_stages(runs):
    approve(runs["checked"])
    assert runs["checked"].output("last") == {"fix": 2}
    assert runs["checked"].card("fix").replaced_by == "check/try-2"


def test_a_result_that_was_made_up_stops_live_work(runs):
    run = runs["made up"]
    approve(run)
    assert run.card("last").error.code == "AFTER_SYNTHESIZED"
    assert run.card("edit").synthesized_from in ("draft/0", "draft/1")
