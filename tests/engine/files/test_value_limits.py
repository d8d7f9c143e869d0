"""Too many values or cards are refused before they are built."""

import json

import pytest
from hypothesis import given, strategies as st

from dispatch import BadInput, Board, files
from dispatch.model import bounds
from dispatch.model.json_text import has_more_values
from tests.engine.files.test_files import VALUES

GAPS = st.sampled_from(["", " ", "/* [,{ */", '// ", ]\n'])


def entries_in(value):
    if not isinstance(value, list | dict):
        return 0
    return len(value) + sum(map(entries_in, value.values() if isinstance(value, dict) else value))


def written(value, gap, comma):
    if isinstance(value, list):
        opening, entries, closing = "[", [written(each, gap, comma) for each in value], "]"
    elif isinstance(value, dict):
        entries = [f"{json.dumps(key)}:{written(each, gap, comma)}" for key, each in value.items()]
        opening, closing = "{", "}"
    else:
        return json.dumps(value)
    return f"{opening}{gap}{f',{gap}'.join(entries)}{comma if entries else ''}{gap}{closing}"


@given(VALUES, GAPS, st.sampled_from(["", ","]))
def test_values_are_counted_exactly_without_parsing(value, gap, trailing_comma):
    text = written(value, gap, trailing_comma)
    assert files.parse_json(text, "text") == value
    count = entries_in(value)
    assert not has_more_values(text, count)
    assert count == 0 or has_more_values(text, count - 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        # What follows the last value that fits would be reported instead, had the reader come that far.
        ("a.json", "[1, 2, 3, 4, 5, 6, 7, oops]"),
        ("a.jsonl", "{}\n{}\n[1, 2, 3, 4, 5, 6, 7, oops]"),
        ("a.yaml", "- &a {a: !unknown 1, b: 2}\n- {<<: *a}\n- {<<: [*a, *a]}"),
        ("a.csv", "a,b\n1,2\n1,2,3,4,5,6,7"),
        ("a.csv", 'a,b\n1,2\n"1",2,3,4,5,6,"7'),
    ],
)
def test_a_reader_stops_at_the_limit(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(bounds, "DOCUMENT_VALUES", 6)
    (tmp_path / name).write_text(content)
    with pytest.raises(BadInput, match=r"limit of [\d,]+ values"):
        list(files.read_rows(tmp_path / name))


def test_a_long_chain_of_merges_is_read():
    chain = ["- &m0 {a: 1}", *(f"- &m{n} {{<<: *m{n - 1}}}" for n in range(1, 600))]
    assert files.parse_yaml("\n".join(chain), "text") == [{"a": 1}] * 600


def test_stages_items_and_rows_count_together_towards_the_card_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(bounds, "CARDS_PER_RUN", 10)
    (tmp_path / "rows.jsonl").write_text("1\n2\n3\n")
    roles = {"roles": {"person": {"adapter": "manual"}}}

    def workflow(items):
        rows = {"id": "rows", "role": "person", "for_each": {"file": str(tmp_path / "rows.jsonl")}}
        return {"stages": [rows, {"id": "items", "role": "person", "for_each": list(range(items))}]}

    with Board.open(home=tmp_path / "home") as board:
        board.check(workflow(5), roles)
        with pytest.raises(BadInput, match=r"stages\[1\].for_each: takes the run to 11 cards"):
            board.submit(workflow(6), roles)
        assert board.runs() == []


def test_a_runner_does_not_send_what_its_node_would_refuse(board, work, monkeypatch):
    # The node is in this process, and would take anything. Its runners have the limits that they set.
    monkeypatch.setattr(bounds, "OUTPUT_BYTES", 10**9)
    limits = "from dispatch.model import bounds; bounds.OUTPUT_BYTES = 200_000; bounds.DOCUMENT_VALUES = 1000"
    sent = ["output = 'x' * 300_000", "output = [[]] * 100_000", "card.checkpoint('x' * 500_000)"]
    run = work.finish(board, *({"code": f"{limits}; {code}"} for code in sent))
    text, values, checkpoint = run.cards()
    assert text.state == "completed"
    assert "it is larger than the limit" in values.error.message
    assert "the checkpoint is larger than the limit" in checkpoint.error.message
