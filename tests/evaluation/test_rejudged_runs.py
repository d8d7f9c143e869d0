"""A rejudge refers to the answers that it scores, and does not depend on their run's staying."""

import json
from pathlib import Path

import pytest
from sqlalchemy import Text, func, select, type_coerce, update

from dispatch import BadInput, Refused
from dispatch.store.copies import transfer
from dispatch.store.tables import blobs, cards, records, runs
from dispatch.testing import inline_board
from tests.support.waiting import until
from workers.evaluation.results.folder import write_results
from workers.evaluation.results.stored import Evaluation

AGENT = """
    import pathlib, tempfile
    from workers.pipelines import RunOutput
    from workers.pipelines.agents.base import output_folder

    def run(task, adapter, params):
        if task["id"] == "t11" and not pathlib.Path(params["outside"], "mended").exists():
            (output_folder(pathlib.Path()) / "trace.txt").write_text("trace of t11")
            raise ValueError("crashed")
        log = pathlib.Path(tempfile.mkdtemp(dir=params["outside"]), "trace.txt")
        log.write_text(f"trace of {task['id']}")
        messages = [{"role": "assistant", "content": f"transcript of {task['id']}"}]
        return RunOutput("right", log=log, messages=messages, cost_usd=0.5)
"""
JUDGE = """
    import pathlib

    def score(task, output):
        assert task["id"] == "t0" or not pathlib.Path({broken!r}).exists()
        return output.messages[0]["content"] == f"transcript of {{task['id']}}"
"""


@pytest.fixture(params=["sqlite", "postgres"])
def board(request, project):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    with inline_board(project.home, store_url=url) as opened:
        yield opened


@pytest.fixture
def original(lab):
    lab.write([{}] * 12)
    lab.project.write("agent.py", AGENT)
    lab.project.write("judge.py", JUDGE.format(broken=str(lab.outside / "broken")))
    return lab.board.run(lab.evaluate()["run_id"])


def count(board, table, *where):
    with board._store.read() as connection:
        return connection.scalar(select(func.count()).select_from(table).where(*where))


def transcripts_in(board):
    columns = (type_coerce(column, Text) for column in cards.c["spec", "output"])
    return sum(count(board, cards, column.contains("transcript of")) for column in columns)


def prune(board, *old):
    with board._store.write() as transaction:
        ids = [run.id for run in old]
        transaction.connection.execute(update(runs).where(runs.c.id.in_(ids)).values(finished_at=0))
        transaction.connection.execute(update(blobs).values(used_at=0))
    assert board.prune(1)["runs"] == ids


def assert_is_whole(board, run_id, folder):
    run = board.run(run_id)
    assert run.card("eval/t7/1/judge").inputs["result"]["messages"][0]["content"] == "transcript of t7"
    write_results(board, Evaluation(run), folder)
    rows = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    *answered, crashed = (Path(row["log"]) for row in rows)
    traces = [log.read_text() for log in [*answered, crashed / "trace.txt"]]
    assert traces == [f"trace of t{number}" for number in range(12)]


def test_the_answers_are_stored_once_and_stay_until_their_last_rejudge_is_pruned(lab, original, tmp_path):
    board = lab.board
    (lab.outside / "broken").touch()
    first = board.run(lab.json("rejudge", "last", code=1)["run_id"])
    assert transcripts_in(board) == 11

    prune(board, original)
    assert [run.run_id for run in board.runs()] == [first.id]
    (lab.outside / "broken").unlink()
    assert lab.retry(errors=True)["mean_score"] == pytest.approx(11 / 12, abs=1e-3)
    assert_is_whole(board, first.id, tmp_path / "first")

    second = board.run(lab.json("rejudge", "last")["run_id"])
    prune(board, first)
    assert_is_whole(board, second.id, tmp_path / "second")
    assert transcripts_in(board) == 11

    prune(board, second)
    notes = count(board, records, records.c.namespace.contains("takes-from"))
    assert (count(board, cards), count(board, blobs), notes) == (0, 0, 0)


@pytest.mark.parametrize("board", ["sqlite"], indirect=True)
def test_an_export_of_a_rejudge_holds_what_it_judged(lab, original, tmp_path):
    rejudged = lab.board.run(lab.json("rejudge", "last")["run_id"])
    prune(lab.board, original)
    rejudged.export(tmp_path / "export")
    prune(lab.board, rejudged)
    assert transcripts_in(lab.board) == 0

    lab.board.import_run(tmp_path / "export")
    assert_is_whole(lab.board, rejudged.id, tmp_path / "results")
    assert f"those of {original.id}, which is not in this store" in lab.run("rejudge", "last", code=1).stdout


@pytest.mark.parametrize("board", ["postgres"], indirect=True)
def test_a_failed_import_of_the_pruned_original_leaves_its_rejudge_whole(lab, original, tmp_path):
    board = lab.board
    (lab.outside / "broken").touch()
    rejudged = board.run(lab.json("rejudge", "last", code=1)["run_id"])
    original.export(tmp_path / "export")
    prune(board, original)

    rows = tmp_path / "export" / "store" / "cards.jsonl"
    whole = rows.read_text()
    rows.write_text(whole.replace('"line_id": ', '"line_id":-'))
    with pytest.raises(BadInput, match="has been changed"):
        board.import_run(tmp_path / "export")
    assert_is_whole(board, rejudged.id, tmp_path / "results")

    rows.write_text(whole)
    board.import_run(tmp_path / "export")
    (lab.outside / "broken").unlink()
    rejudged.retry(errors=True)
    assert rejudged.wait().cards[0].output["mean_score"] == pytest.approx(11 / 12, abs=1e-3)


@pytest.mark.parametrize("board", ["sqlite"], indirect=True)
def test_answers_are_neither_replaced_under_a_rejudge_nor_judged_when_half_imported(lab, original, tmp_path):
    board = lab.board
    original.export(tmp_path / "export")
    board.pause("judges")
    rejudged = board.run(lab.json("rejudge", "last", "--detach")["run_id"])
    until(lambda: rejudged.card("eval").children)
    prune(board, original)
    with pytest.raises(Refused, match=f"{rejudged.id} is using"):
        board.import_run(tmp_path / "export")
    board.resume("judges")
    assert rejudged.wait().status == "completed"

    def first_half(table):
        if table == "edges":
            raise KeyboardInterrupt
        rows = (tmp_path / "export" / "store" / f"{table}.jsonl").read_text().splitlines()
        return rows[:12] if table == "cards" else rows

    run = json.loads((tmp_path / "export" / "store" / "runs.jsonl").read_text())
    with pytest.raises(KeyboardInterrupt):
        transfer.load(board._store, run, first_half)
    assert "which is not in this store" in lab.run("rejudge", rejudged.id, code=1).stdout


@pytest.mark.parametrize("board", ["sqlite"], indirect=True)
def test_a_rejudge_keeps_the_log_of_a_crash_that_the_original_has_redone(lab, original, tmp_path):
    rejudged = lab.board.run(lab.json("rejudge", "last")["run_id"])
    (lab.outside / "mended").touch()
    original.retry(errors=True)
    assert original.wait().cards[0].output["mean_score"] == 1
    assert_is_whole(lab.board, rejudged.id, tmp_path / "results")
    evaluation = Evaluation(rejudged)
    *_, answered, crashed = (evaluation.acting_output(lab.board, row) for row in evaluation.rows())
    assert (answered["messages"][0]["content"], crashed) == ("transcript of t10", None)
