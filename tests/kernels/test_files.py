import json
import sqlite3
from contextlib import closing

import pytest

from dispatch import BadInput
from tests.kernels.support import EXPECTED, SAMPLES
from workers.kernels.archive_file import prepare_file
from workers.kernels.datasets import read_dataset
from workers.kernels.output_files import CHECKSUM, write_output_file
from workers.kernels.records import read_candidate


def written(tmp_path, name, text):
    (file := tmp_path / name).write_bytes(text.encode())
    return file


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a,b,target\n1,2,3\n4,5,6\n", {}),
        ("\ufeffa;b;target\r\n1;2.0;3e0\r\n\r\n4; 5 ;+6\r\n;;\r\n", {}),
        ("a,Y,b\n1,3,2\n4,6,5\n", {}),
        ("день,目標,b,a\nMon,3,2,1\nTue,6,5,4\n", {"x_columns": ["a", "b"], "y_column": "目標"}),
    ],
)
def test_csv_as_people_save_it(tmp_path, text, columns):
    dataset = read_dataset(written(tmp_path, "data.csv", text), **columns)
    assert (dataset.x, dataset.y) == ([[1, 2], [4, 5]], [3, 6])


def test_a_series_may_have_dates(tmp_path):
    assert read_dataset(written(tmp_path, "s.csv", "month,ppm\n2001-01,3\n2001-02,4\n"), series=True).y == [
        3,
        4,
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("d.csv", "a,y\n1,2\n3,\n", 'line 3: the column "y" is empty'),
        ("d.csv", "a;y\n1,5;2\n", "decimal point"),
        ("d.csv", "a,y\nnan,2\n", "not a finite number"),
        ("d.csv", "a,y\n1e999,2\n", "not a finite number"),
        ("d.csv", "1,2\n3,4\n", "should name the columns"),
        ("d.csv", "y\n1\n", "at least one input column"),
        ("d.csv", "a,y\n", "no rows"),
        ("d.csv", "a,y\n" + "1,2\n" * 5001, "limit of 5,000"),
        ("d.json", json.dumps({"x": [[1]] * 5001, "y": [1] * 5001}), "limit of 5,000"),
        ("d.json", '{"x": [[1], [2, 3]], "y": [1, 2]}', "x[1] has 2 numbers, but x[0] has 1"),
        ("d.json", '{"x": [[1]], "y": [1, 2]}', "x has 1 points, but y has 2"),
        ("d.json", '{"x": [], "y": []}', "x is empty"),
        ("d.json", '{"x": [1, 2], "y": [1, 2]}', "x[0]: should be a valid list"),
        ("d.json", '{"x": [[NaN]], "y": [1]}', "nan"),
        ("d.json", "[]", "should be an object"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_dataset_is_refused_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(BadInput) as refusal:
        read_dataset(written(tmp_path, name, text))
    assert message in str(refusal.value)


def test_a_candidates_id_ignores_layout_and_notes_but_not_its_name(tmp_path):
    name = "candidates/valid_feature_map.json"
    document = json.loads((SAMPLES / name).read_text()) | {"notes": "x", "candidate_id": "0"}
    candidate = read_candidate(
        written(tmp_path, "c.json", "\ufeff" + json.dumps(document, indent=1).replace("\n", "\r\n"))
    )
    renamed = candidate.model_copy(update={"name": "other"})
    assert candidate.candidate_id == EXPECTED["candidates"][name]["candidate_id"] != renamed.candidate_id
    assert candidate.content_digest == renamed.content_digest


def test_bad_input_is_refused_before_a_run_starts(project):
    good = SAMPLES / "candidates" / "valid_spectral.json"
    project.write("bad.json", {"name": "9 lives", "contract": "feature_mop", "source": ""})
    project.write("big.csv", "a,y\n" + "1,2\n" * 5001)
    for arguments, message in [
        (["verify", "bad.json", "missing.json"], 'Did you mean "feature_map"?'),
        (["evaluate", good, "--data", "big.csv"], "big.csv: has more points than the limit of 5,000"),
        (["evaluate", good], "needs data"),
        (
            ["tune", good, "--space", project.write("space.yaml", "step.x: {lower: 0, upper: 1}")],
            "does not fit",
        ),
        (["archive", "bad.json"], "cannot be used as a kernel archive"),
    ]:
        refusal = project.run("kernels", *arguments, code=2).stderr
        assert message in refusal
        assert "Traceback" not in refusal
    assert project.board().runs() == []


def test_a_misspelt_key_in_a_candidates_file_is_refused(tmp_path):
    document = {"name": "a", "contract": "closure", "source": "pass", "paramters": {"rate": 2}}
    with pytest.raises(BadInput, match='Did you mean "parameters"'):
        read_candidate(written(tmp_path, "c.json", json.dumps(document)))


@pytest.mark.parametrize(
    ("content", "options", "is_unclear"),
    [
        ("a,b\n1,5\n2,4", {}, True),
        ("a,b\n1,5\n2,4", {"x_columns": ["a"]}, False),
        ("year,ppm\n1,5\n2,4", {"series": True}, False),
        ("ppm,year\n5,1\n4,2", {"series": True}, True),
    ],
)
def test_the_last_column_is_the_target_only_if_no_other_could_be(tmp_path, content, options, is_unclear):
    assert read_dataset(written(tmp_path, "d.csv", content), **options).is_target_unclear is is_unclear


def test_an_output_replaces_only_a_file_of_ours_that_is_unchanged(tmp_path):
    file = tmp_path / "new" / "report.html"
    for version in ("first", "second"):
        write_output_file(file, f"{version} <!-- {CHECKSUM} -->")
    assert file.read_text().startswith("second")
    for content in (file.read_text().replace("second", "edited"), "mine"):
        file.write_text(content)
        with pytest.raises(BadInput, match="Name another file"):
            write_output_file(file, CHECKSUM)
        assert file.read_text() == content


def test_an_archive_is_not_added_to_another_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    before = (tmp_path / "shop.db").read_bytes()
    with pytest.raises(BadInput, match="database of something else"):
        prepare_file(tmp_path / "shop.db")
    assert (tmp_path / "shop.db").read_bytes() == before
