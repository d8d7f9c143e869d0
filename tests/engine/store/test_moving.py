"""A run that moves to another store is live in only one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import update

from dispatch import BadInput, Board, Refused
from dispatch.store.moves import sweep
from dispatch.store.tables import cards
from dispatch.testing import inline_board
from tests.product.test_promises import restore as load_released_store

STAGES = [
    {"id": "first", "code": "card.records('uses', shared=True).put(card.run_id, 'used')"},
    {"id": "gate", "type": "human_gate", "depends_on": ["first"]},
    {"id": "next", "role": "quick", "depends_on": ["gate"]},
]


@pytest.fixture
def other(tmp_path):
    with inline_board(tmp_path / "other") as opened:
        yield opened


def assert_goes_on_only_in(new, old, work):
    assert old.summary().status == "moved"
    for move in (lambda: old.approve("gate"), old.retry, old.cancel, lambda: old.export("again", move=True)):
        with pytest.raises(Refused, match="moved to another store"):
            move()
    new.approve("gate")
    assert new.wait(60).status == "completed"
    assert len(work.marks("start", "next")) == 1


def test_an_import_takes_a_waiting_run_from_a_store_on_this_machine(board, other, work, tmp_path):
    run = work.finish(board, *STAGES)
    run.export("out")
    assert run.summary().status == "waiting"
    assert_goes_on_only_in(other.import_run("out"), run, work)
    with Board.open(home=tmp_path / "third") as third, pytest.raises(Refused, match="already moved"):
        third.import_run("out")


def test_a_moved_run_asks_nothing_of_people_or_nodes(project, any_board, work):
    person = {"adapter": "manual", "limits": {"name": "people", "concurrency": 1}}
    run = work.finish(any_board, {"role": "person", "deadline_ms": 9_000_000}, person=person)
    run.export("out", move=True)
    with any_board._store.write() as transaction:
        transaction.connection.execute(update(cards).values(deadline_at=0))
    with any_board._store.look() as transaction:
        assert sweep.find(transaction).run_ids == sweep.queues_with_work(transaction.connection) == set()
    view = run.poll()
    assert (view.needs_person, view.cards[0].next_command, any_board.inbox()) == ([], None, {})
    assert "moved" in view.cards[0].why
    assert work.finish(any_board, {"role": "person"}, person=person).card("s0").waiting_for == "evidence"
    assert any_board.prune(0)["runs"] == [run.id]


def test_a_run_that_is_exported_to_move_goes_into_one_store_only(any_board, other, work, tmp_path):
    run = work.finish(any_board, *STAGES)
    run.export("out", move=True)
    with pytest.raises(BadInput, match="yet to be imported"):
        run.export("out")
    assert_goes_on_only_in(other.import_run("out"), run, work)
    with Board.open(home=tmp_path / "third") as third, pytest.raises(Refused, match="already been imported"):
        third.import_run("out")


def test_a_move_that_was_taken_over_is_not_imported_again_and_its_folder_is_free(
    board, other, work, tmp_path
):
    run = work.finish(board, *STAGES)
    run.export("out", move=True)
    away = other.import_run("out", take_over=True)
    with Board.open(home=tmp_path / "third") as third, pytest.raises(Refused, match="already been imported"):
        third.import_run("out")
    away.export("out", move=True)
    assert_goes_on_only_in(board.import_run("out"), away, work)


def test_a_run_can_move_back(board, other, work):
    run = work.submit(board, *STAGES, key="nightly")
    run.wait(60)
    run.export("there")
    away = other.import_run("there")
    with pytest.raises(Refused, match="already moved"):
        board.import_run("there")
    assert run.summary().status == "moved"
    away.export("back")
    assert_goes_on_only_in(board.import_run("back"), away, work)


def test_a_run_that_went_on_after_its_export_is_not_imported(board, other, work):
    run = work.finish(board, *STAGES)
    run.export("out")
    run.approve("gate")
    run.wait(60)
    with pytest.raises(Refused, match="has changed since it was exported"):
        other.import_run("out")
    assert (other.runs(), run.summary().status) == ([], "completed")


def test_a_run_whose_old_store_is_out_of_reach_is_imported_only_on_request(board, other, work, tmp_path):
    run = work.finish(board, *STAGES)
    run.export("out")
    foreign = tmp_path / "notes.sqlite"
    with closing(sqlite3.connect(foreign)) as notes:
        notes.execute("CREATE TABLE notes (text)")
    as_made = foreign.read_bytes()
    manifest = Path("out/store/manifest.json")
    for file in (None, str(tmp_path / "gone.sqlite"), str(foreign), str(manifest)):
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"store_file": file}))
        with pytest.raises(Refused, match="Export it with --move"):
            other.import_run("out")
    assert (foreign.read_bytes(), (tmp_path / "gone.sqlite").exists()) == (as_made, False)
    assert other.import_run("out", take_over=True).summary().status == "waiting"


def test_a_move_whose_folder_is_lost_can_be_made_again_from_the_record(board, other, work):
    run = work.finish(board, *STAGES)
    run.export("lost", move=True)
    shutil.rmtree("lost")
    run.export("out")
    with pytest.raises(Refused, match="had moved"):
        other.import_run("out")
    assert_goes_on_only_in(other.import_run("out", take_over=True), run, work)


def test_a_run_that_has_ended_is_copied_with_the_shared_records_that_it_wrote(board, other, work):
    run = work.finish(board, STAGES[0])
    work.finish(board, STAGES[0])
    run.export("out")
    assert other.import_run("out").summary().status == run.summary().status == "completed"
    assert list(other.records("uses")) == [(run.id, "used")]


def test_a_running_run_is_exported_only_in_part_and_on_request(project, board, other, work):
    run = work.submit(board, {"role": "held"})
    work.started()
    assert "still running" in project.run("export", "last", "--output", "out", code=2).stderr
    with pytest.raises(Refused, match="running"):
        run.export("out", move=True, partial=True)
    assert not Path("out").exists()
    run.export("out", partial=True)
    with pytest.raises(Refused, match="done twice"):
        other.import_run("out")


def test_a_shared_record_of_the_release_goes_with_the_run_that_it_names(project, other):
    load_released_store(project, "0001")
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store, store:
        ((run_id,),) = store.execute("""SELECT id FROM runs WHERE goal = '"finished"'""")
        for key, value in [("its", {"run_id": run_id}), ("nobody's", "run_it")]:
            insert = "INSERT INTO records (scope, namespace, key, value) VALUES ('', 'uses', ?, ?)"
            store.execute(insert, [key, json.dumps(value)])
    project.run("migrate")
    project.board().run(run_id).export("out")
    other.import_run("out")
    assert list(other.records("uses")) == [("its", {"run_id": run_id})]
