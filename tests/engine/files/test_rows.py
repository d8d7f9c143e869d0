"""Rows of tasks and of `for_each`, as people and their tools save them."""

import csv
import gzip
import io

import pytest
from hypothesis import given, strategies as st

from dispatch import BadInput, files
from workers.evaluation.tasks.task_sets import load_tasks

TWO = [{"id": "a", "q": "one"}, {"id": "b", "q": "two"}]


@pytest.fixture
def saved(tmp_path):
    def saved(name, content):
        packed = gzip.compress(content.encode()) if name.endswith(".gz") else content.encode()
        (tmp_path / name).write_bytes(packed)
        return tmp_path / name

    return saved


def rows(file):
    return [row for _, row in files.read_rows(file)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", "id,q\na,one\nb,two"),
        ("t.CSV", 'id, q \r\na, "one" \r\n\r\nb, two\r\n,\r\n'),
        ("t.csv", "Tasks\nid,q\na,one\nb,two\n"),
        ("t.csv", "My tasks;\nSecond line;\n;\nid;q\na;one\nb;two\n"),
        ("t.csv", "Tasks, March\n\nid;q;\na;one;\nb;two;\n"),
        ("t.csv", '# Exported, "today\n# by a script, v2\nid,q\na,one\nb,two\n'),
        ("t.csv", "#id,q\na,one\nb,two\n"),
        ("t.csv", ",id,q\n0,a,one\n1,b,two\n"),
        ("t.csv", ",Unnamed: 0,id,q\n0,7,a,one\n1,3,b,two\n"),
        ("t.csv", "Tasks\n\n,id,q\n0,a,one\n1,b,two\n"),
        ("t.tsv", 'Tasks, all\n"id"\t"q"\n"a"\t"one"\n"b"\t"two"\n'),
        ("t.jsonl.gz", '{"id": "a", "q": "one"}\n{"id": "b", "q": "two"}'),
        ("t.json", '{"id": "a", "q": "one"}\n{"id": "b", "q": "two"}'),
        ("t.json", '// Tasks\n[{"id": "a", "q": "one"}, {"id": "b", "q": "two"}]'),
        ("t.jsonl", '[\n{"id": "a", "q": "one"},\n{"id": "b", "q": "two"}\n]'),
        ("t.yml.gz", "- {id: a, q: one}\n- {id: b, q: two}"),
    ],
)
def test_the_same_rows_however_they_were_saved(saved, name, content):
    assert rows(saved(name, content)) == TWO


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", 'q,a\n"  x = 1\n  y ", 2\n', [{"q": "  x = 1\n  y ", "a": "2"}]),
        ("t.csv", 'q,a\nNaN,"NaN"\n', [{"q": None, "a": "NaN"}]),
        ("t.jsonl", '{"q": NaN, "a": "NaN"}', [{"q": None, "a": "NaN"}]),
        ("t.yaml", "- {q: .nan, zip: 04109}", [{"q": None, "zip": "04109"}]),
        ("t.jsonl", "[1, 2]\n[3]", [[1, 2], [3]]),
        ("t.csv", ",q\n0,one\n1,two\n", [{"q": "one"}, {"q": "two"}]),
        ("t.csv", ",q\nx,one\ny,two\n", [{"index": "x", "q": "one"}, {"index": "y", "q": "two"}]),
        ("t.csv", "#,q\n1,one\n", [{"#": "1", "q": "one"}]),
        ("t.csv", "# x,y\n1,2\n", [{"x": "1", "y": "2"}]),
        ("t.csv", "q\n# Heading\nx=1;y=2\nz\n", [{"q": "# Heading"}, {"q": "x=1;y=2"}, {"q": "z"}]),
        ("t.csv", "id,q\nx,a;b;c\ny,d;e;f\n", [{"id": "x", "q": "a;b;c"}, {"id": "y", "q": "d;e;f"}]),
        ("t.csv", "id,a\nmin,1\nmax,5\nsum,9\n", [{"id": "min", "a": "1"}, {"id": "max", "a": "5"}, {"id": "sum", "a": "9"}]),
        ("t.tsv", 'id\tq\na\t"We left\nb\tA 3"\n', [{"id": "a", "q": '"We left'}, {"id": "b", "q": 'A 3"'}]),
        ("t.tsv", 'id\tq\na\t"No," I said\nb\t"Yes"\n', [{"id": "a", "q": '"No," I said'}, {"id": "b", "q": '"Yes"'}]),
        ("t.tsv", 'id\tq\na\t"if x:\n\tsay(""y"")"\n', [{"id": "a", "q": 'if x:\n\tsay("y")'}]),
    ],
)  # fmt: skip
def test_cells_arrive_as_they_were_written(saved, name, content, expected):
    assert rows(saved(name, content)) == expected


def test_a_cell_may_be_large(saved):
    assert rows(saved("t.csv", f'a,b\n{"x" * 10**6},"{"y" * 10**6}"')) == [
        {"a": "x" * 10**6, "b": "y" * 10**6}
    ]


@given(st.lists(st.lists(st.text('a1 ,;#"\n'), min_size=2, max_size=2), max_size=5), st.sampled_from(",;\t"))
def test_any_quoted_cells_are_read_back(tmp_path, cells, delimiter):
    text = io.StringIO()
    table = [["id", "q", "a"], *([f"t{number}", *row] for number, row in enumerate(cells))]
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(table)
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode())
    assert [list(row.values()) for row in rows(tmp_path / "t.csv")] == table[1:]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", 'id,q\na,one\nb,"two\nc,three\n', "line 3: a cell starts with a quote"),
        ("t.csv", "q\nHello, you\nBye, you\n", "line 2: the row does not fit"),
        ("t.csv", "x,y\nr,a,b\ns,c,d\n", "line 2: the row does not fit"),
        ("t.csv", "id,q\na\n", "line 2: the row does not fit"),
        ("t.csv", "id,kg\na,1\nb,2.5\nTotal,3.5\n", "line 4: this row holds the totals"),
        ("t.csv", "id,mass\n,kg\nb,2.5\n", "line 2: this row seems to give the columns' units"),
        ("t.csv", "# id,q\na,one\n", "line 1: this may be a comment or the columns' names"),
        ("t.csv", "Exported in May, by the lab\nid,q\na,one\n", "line 1: this may be a title"),
        ("t.csv", "Quiz\n\nq\none\n", "line 1: this may be a title"),
        ("t.csv", "id,q\n1,one\nid,q\n2,two\n", "line 3: this row repeats the columns' names"),
        ("t.csv", "```\nq\none\n```", "Remove the ``` lines"),
        ("t.json", '{"data": [{"q": 1}, {"q": 2}]}', "should hold a list"),
        ("t.jsonl", '{"q": Infinity}', "line 1: inf is not a JSON value"),
        ("t.xlsx", "PK", "Save the rows as CSV or JSON lines"),
        ("t.parquet", "PAR1", "is not a whole Parquet file"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(saved, name, content, cause):
    with pytest.raises(BadInput, match=cause):
        rows(saved(name, content))


def test_a_packed_file_must_be_whole_and_within_the_limit_when_unpacked(saved):
    file = saved("t.txt.gz", "x" * 2**21)
    with pytest.raises(BadInput, match="unpacks to more than the limit of 1 MB"):
        files.read_text(file, 2**20)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(BadInput, match="not a whole gzip file"):
        files.read_text(file)


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("t.jsonl", '{"q": "x"}\n\n{"q": "x"}', [1, 2]),
        ("t.jsonl", '[{"q": "x"}, {"q": "y"}]', [1, 2]),
        ("t.csv", "ID,q\n007,x\n7,y", ["007", "7"]),
        ("t.csv", "q,Task ID\nx,b", ["b"]),
        ("t.jsonl", '{"Id": 0}\n{"Id": 5}', [0, 5]),
        ("t.yaml", "[{id: 1.1}, {id: 1.10}, {id: 007}]", [1.1, "1.10", "007"]),
    ],
)
def test_a_task_has_its_own_id_or_else_its_position(saved, name, content, ids):
    assert [task["id"] for task in load_tasks(saved(name, content), {}).split()] == ids


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.txt", "# A comment\n#2\ncafe\u0301\n"),
        ("s.csv", "#2\ncafé\n"),
        ("s.csv", ",id\n0,#2\n1,café\n"),
        ("s.json", '["#2", "café"]'),
        ("s.jsonl", '{"id": "#2", "q": "y"}\n{"id": "café"}'),
    ],
)
def test_a_split_lists_ids_or_rows_that_have_them(saved, name, content):
    loaded = load_tasks(saved("t.csv", "id,q\n1,x\n#2,y\ncafé,z"), {"test": saved(name, content)})
    assert loaded.splits == {"test": ["#2", "café"]}
