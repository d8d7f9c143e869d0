"""Files as people save them, and files past the limits."""

import csv
import json
import resource
import subprocess
from copy import deepcopy

import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel

from dispatch import BadInput, files, parse
from dispatch.files.spelling import spellings_of, with_spellings
from tests.support.project import DISPATCH

TRICKY = st.text(st.sampled_from('a,]}/*"\\\n\u2028é日 '), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3),
)


def as_windows_saves_it(text):
    return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()


@given(VALUES)
def test_comments_trailing_commas_a_bom_and_crlf_change_nothing(tmp_path, value):
    (tmp_path / "a.json").write_bytes(
        as_windows_saves_it(f"// {{\n[{json.dumps(value, indent=1, ensure_ascii=False)}, /* , */\n]\n\n")
    )
    assert files.read_document(tmp_path / "a.json") == [value]


@given(st.lists(VALUES, max_size=4))
def test_json_lines_end_only_at_line_ends(tmp_path, rows):
    (tmp_path / "a.jsonl").write_bytes(
        as_windows_saves_it("\n\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    )
    assert [row for _, row in files.read_jsonl(tmp_path / "a.jsonl")] == rows


@given(st.lists(TRICKY.map(str.strip), max_size=4), st.sampled_from(",;\t"))
def test_a_spreadsheets_csv(tmp_path, cells, delimiter):
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [["id", "text", ""], *([n, cell, ""] for n, cell in enumerate(cells)), ["", "", ""]]
        )
    assert [row for _, row in files.read_csv(tmp_path / "a.csv")] == [
        {"id": str(n), "text": cell} for n, cell in enumerate(cells)
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{"a": 1}'.encode("utf-16"), "not UTF-8"),
        ("a.json", '"é"'.encode("cp1252"), "not UTF-8"),
        ("a.json", b'{"a": 1, "a": 2}', 'duplicate key "a"'),
        ("a.json", b'{\n"a": }', "line 2, column 6"),
        ("a.json", b"[NaN]", "not a JSON value"),
        ("a.json", b"", "is empty"),
        ("a.json", b"```json\n{}\n```", "Remove the ``` lines"),
        ("a.json", "{\n“a”: 1}".encode(), "Line 2 has a curly quote"),
        ("a.yaml", "a:\u00a01\nb: 2".encode(), "Line 1 has a no-break space"),
        ("a.yaml", b"a: 1\na: 2", "duplicate key"),
        ("a.yaml", b"a:\n\tb: 1", "line 2"),
    ],
)
def test_an_unclear_file_gets_a_message_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        files.read_document(tmp_path / name)


def test_excels_delimiter_line_is_not_a_row(tmp_path):
    (tmp_path / "a.csv").write_text("sep=;\nid;text\n1;a,b\n")
    assert list(files.read_csv(tmp_path / "a.csv")) == [(3, {"id": "1", "text": "a,b"})]


def test_yaml_keeps_words_and_dates_as_text():
    assert files.parse_yaml("[no, on, 2026-01-02, 1:30]", "text") == ["no", "on", "2026-01-02", "1:30"]


def test_yaml_does_not_take_a_code_for_a_number():
    written = (
        "[04109, 007, -01, 2031_07, 1_0.5, 00.5, 0b11, 71e4096, 0, -3, +2, 0x1F, 0.70, .5, 1e-3, True, =]"
    )
    codes = ["04109", "007", "-01", "2031_07", "1_0.5", "00.5", "0b11", "71e4096"]
    assert files.parse_yaml(written, "text") == [*codes, 0, -3, 2, 31, 0.7, 0.5, 0.001, True, "="]
    assert json.dumps(files.parse_yaml("{3.10: a, true: b}", "text")) == '{"3.10": "a", "true": "b"}'


def test_a_field_that_is_declared_as_text_gets_what_was_typed(tmp_path):
    class Declared(BaseModel, coerce_numbers_to_str=True):
        version: str
        rate: float
        size: int

    declared = parse(Declared, deepcopy(files.parse_yaml("{version: 3.10, rate: 3.10, size: 1_000}", "text")))
    assert declared.model_dump() == {"version": "3.10", "rate": 3.1, "size": 1000}
    words = ["3.10", "1e3", "+1", "0x1F", "true", "True", "FALSE", "null", "~", "12"]
    assert files.as_typed(deepcopy(files.parse_yaml(f"[{', '.join(words)}]", "text"))) == words
    (tmp_path / "a.json").write_text('{"version": 3.10}')
    assert files.as_typed(files.read_document(tmp_path / "a.json")) == {"version": "3.10"}


def test_spellings_can_follow_a_document_through_json():
    document = files.parse_yaml("{a: {b: [3.10, True, +1, x]}}", "text")
    restored = with_spellings(*json.loads(json.dumps([document, spellings_of(document)])))
    assert (restored, files.as_typed(restored["a"]["b"])) == (document, ["3.10", "True", "+1", "x"])


def aliases(opening, closing):
    lines = [f"l{n}: &l{n} {opening}{', '.join([f'*l{n - 1}'] * 9)}{closing}" for n in range(1, 30)]
    return "\n".join(["l0: &l0 {a: 1}", *lines])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("aliases.yaml", lambda: aliases("[", "]")),
        ("merges.yaml", lambda: aliases("{<<: [", "]}")),
        ("circle.yaml", lambda: "&a [*a]"),
        ("deep.yaml", lambda: "- " * 100_000),
        ("deep.json", lambda: "[" * 1_000_000),
        ("long.json", lambda: " " * 33 * 1024 * 1024),
        ("stages.json", lambda: json.dumps({"stages": [{"id": n, "type": "report"} for n in range(10_001)]})),
        (
            "rows.json",
            lambda: json.dumps({"stages": [{"id": "a", "role": "r", "for_each": {"file": "rows.jsonl"}}]}),
        ),
        (
            "folder.json",
            lambda: json.dumps({"stages": [{"id": "a", "type": "report", "folders": {"data": "data"}}]}),
        ),
    ],
)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(project, name, content):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    project.write("rows.jsonl", "1\n" * 2_000_001)
    with project.write("data/huge.bin", "").open("w") as sparse:
        sparse.truncate(2**34)
    (project.folder / name).write_text(content())
    done = subprocess.run(
        [DISPATCH, "check", name], env=project.env, preexec_fn=cap, capture_output=True, text=True
    )
    assert (done.returncode, "limit of" in done.stderr) == (2, True), done.stderr[-2000:]
