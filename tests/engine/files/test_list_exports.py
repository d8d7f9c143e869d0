"""A stage's list as CSV or JSON lines."""

import csv
import io
import json

import pytest
from hypothesis import given, strategies

from dispatch import BadInput, NotFound, Refused
from dispatch.files.csv_writer import CsvWriter

STEPS = """
    def echo(card):
        if card.item == "bad":
            raise ValueError("a bad row")
        return card.params.get("value", card.item)
"""
ROLES = {"roles": {"echo": {"adapter": "function", "config": {"function": "steps.py:echo"}}}}


@pytest.fixture
def ran(project, board):
    project.write("steps.py", STEPS)

    def ran(**stage):
        run = board.submit({"stages": [{"id": "rows", "role": "echo", **stage}]}, ROLES)
        run.wait(60)
        return run

    return ran


def written(rows):
    output = io.StringIO(newline="")
    CsvWriter(output, may_write_bom=False).write(rows)
    return list(csv.reader(io.StringIO(output.getvalue(), newline="")))


def test_rows_with_differing_and_nested_keys_share_one_header():
    rows = [{"at": None, "n": -1.5}, {"at": {"x": 1}, "tags": ["é"], "at.x": True}, {"at": {"y": {}}}]
    assert written(rows) == [
        ["at.x", "at.y", "n", "tags", "at.x (2)"],
        ["", "", "-1.5", "", ""],
        ["1", "", "", '["é"]', "true"],
        ["", "{}", "", "", ""],
    ]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\n=1", "＝1"])
def test_text_that_a_spreadsheet_would_run_gets_an_apostrophe_also_in_the_header(text):
    assert written([{text: text, "n": "-12.5"}]) == [[f"'{text}", "n"], [f"'{text}", "-12.5"]]


@given(strategies.lists(strategies.text(), min_size=1))
def test_any_text_comes_back_in_its_own_row(texts):
    cells = [row[0] for row in written({"text": text} for text in texts)[1:]]
    assert all(cell in (text, f"'{text}") for cell, text in zip(cells, texts, strict=True))


def test_too_many_columns_are_refused():
    with pytest.raises(BadInput, match="JSON lines"):
        written({str(number): 1} for number in range(20_000))


def test_failed_items_keep_their_rows(project, ran):
    run = ran(for_each=["bad", {"label": "é"}, None])
    with pytest.raises(Refused, match="--partial"):
        run.export_list("rows", "rows.csv", "csv")
    assert not (project.folder / "rows.csv").exists()

    done = run.export_list("rows", "rows.csv", "csv", partial=True)
    content = (project.folder / "rows.csv").read_text()
    header, failed, completed, empty = csv.reader(io.StringIO(content.removeprefix("\ufeff")))
    assert content.startswith("\ufeff")
    assert header == ["label", "_error.card", "_error.code", "_error.message"]
    assert (failed[1], completed, empty) == ("rows/0", ["é", "", "", ""], [""] * 4)
    assert "a bad row" in failed[3]
    assert (done.rows, done.missing) == (3, 1)

    printed = project.run("export", run.id, "--stage", "rows", "--partial", "--jsonl", "-")
    assert list(map(json.loads, printed.stdout.splitlines())) == [None, {"label": "é"}, None]
    assert "1 of 3 items did not complete" in printed.stderr


def test_items_stand_beside_their_outputs_across_pages(ran, monkeypatch):
    monkeypatch.setattr("dispatch.store.dataflow.results._PAGE", 2)
    run = ran(for_each=[{"n": number} for number in range(5)], params={"value": "ok"})
    output = io.StringIO()
    run.export_list("rows", output, "csv", with_items=True)
    rows = list(csv.reader(io.StringIO(output.getvalue())))
    assert rows == [
        ["card", "item.n", "output", "error"],
        *([f"rows/{n}", str(n), "ok", ""] for n in range(5)),
    ]


def test_a_list_within_an_output_and_what_is_refused(project, ran):
    run = ran(params={"value": {"files": ["a", "b"]}})
    with pytest.raises(BadInput, match=r"such as rows\.output\.files"):
        run.export_list("rows", "files.csv", "csv")
    with pytest.raises(NotFound, match='Did you mean "rows"'):
        run.export_list("rowz.output", "files.csv", "csv")
    mine = project.write("files.csv", "mine")
    with pytest.raises(BadInput, match="--overwrite"):
        run.export_list("rows.output.files", mine, "csv")
    assert mine.read_text() == "mine"

    report = project.json("export", run.id, "--stage", "rows.output.files", "--csv", mine, "--overwrite")
    assert (report["rows"], mine.read_bytes()) == (2, b'"value"\r\n"a"\r\n"b"\r\n')
