"""Data as people save it."""

import json

import pytest

from dispatch import BadInput
from tests.kernels.support import written
from workers.kernels.data.held_out import hold_out
from workers.kernels.data.new_rows import read_new_rows
from workers.kernels.data.series import read_series
from workers.kernels.data.tables import ColumnChoice, read_dataset
from workers.kernels.tasks.options import check_built_in


@pytest.fixture
def read(tmp_path):
    def read(text, name="d.csv", **choice):
        return read_dataset(written(tmp_path, name, text), ColumnChoice(**choice))

    return read


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("a,b,target\n1,2,3\n4,5,6\n", {"y": "target"}),
        ("\ufeffa;b;y\r\n1;2.0;3e0\r\n\r\n4; 5 ;+6\r\n;;\r\n", {}),
        ("a,Y,b\n1,3,2\n4,6,5\n", {}),
        (",a,b,y\n0,1,2,3\n1,4,5,6\n", {}),
        ("id,a,b,y\nk7,1,2,3\nk9,4,5,6\n", {"ignore": "id"}),
        ("a,b,y\n1,2,3\n7,NA,8\n4,5,6\n9,9,\n", {"drop_missing": True}),
        ("день,目標,b,a\nMon,3,2,1\nTue,6,5,4\n", {"x": ["a", "b"], "y": "目標"}),
    ],
)
def test_csv_as_people_save_it(read, text, choice):
    dataset = read(text, **choice)
    assert (dataset.x, dataset.y) == ([[1, 2], [4, 5]], [3, 6])


def test_a_semicolon_file_has_decimal_commas(read):
    dataset = read("x;y\n0,022;1.234,5\n-1,250;7\n")
    assert (dataset.x, dataset.y) == ([[0.022], [-1.25]], [1234.5, 7])


def test_points_between_semicolons_are_decimal_if_any_cell_shows_it(read):
    assert read("x;y\n1.000;0.5\n1.100;2\n").x == [[1], [1.1]]


def test_an_unnamed_index_that_may_be_data_is_left_out_aloud_and_can_be_named(read):
    years = ",rain,y\n1871,5,1\n1872,6,2\n"
    assert (read(years).x, "--x 'Unnamed: 0'" in read(years).notes[0]) == ([[5], [6]], True)
    assert read(years, x="Unnamed: 0").x == [[1871], [1872]]
    assert read(",rain,y\n1,5,1\n0,6,2\n").notes == []


def test_json_may_have_a_flat_x(read):
    assert read('{"x": [1, 2], "y": [3, 4]}', "d.json").x == [[1], [2]]


@pytest.mark.parametrize(
    ("first", "second", "days"),
    [
        ("1970-01-02", "1970-02-01", [1, 31]),
        ("1970-01", "1970-03", [0, 59]),
        ("02.01.1970", "13.01.1970", [1, 12]),
        ("1/2/1970", "1/13/1970", [1, 12]),
        ("1970-01-01T18:00:00Z", "1970-01-02T02:00:00+02:00", [0.75, 1]),
        ("1970Q1", "1970Q2", [0, 90]),
    ],
)
def test_dates_become_days(read, first, second, days):
    dataset = read(f"when,y\n{first},1\n{second},2\n")
    assert [point[0] for point in dataset.x] == days
    assert "days since 1970" in dataset.notes[0]


def test_text_becomes_one_input_for_each_category(read):
    rows = ["m,red", "f,green", "m,blue"] * 2
    dataset = read("sex,colour,y\n" + "".join(f"{row},{index}\n" for index, row in enumerate(rows)))
    assert dataset.x_names == ["sex=m", "colour=blue", "colour=green", "colour=red"]
    assert dataset.x[:2] == [[1, 0, 0, 1], [0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("d.csv", "a,y\n1,2\n3,\n4,5\nnan,6\n", "at line 3, 5. Fill them in, or give --drop-missing"),
        ("d.csv", "a,y\n1e999,2\n", "not a finite number"),
        ("d.csv", "a,y\n1,2\n1O,3\n", 'line 3: the column "a" holds "1O", which is not a number'),
        ("d.csv", "a,y\n1,high\n", "A target must be a number"),
        (
            "d.csv",
            "who,y\nAl,1\nBo,2\nCy,3\n",
            "--categorical who to use its values as categories, or --ignore who",
        ),
        ("d.csv", "d,y\n01/02/2031,1\n01/03/2031,2\n", "whose month may come first or second"),
        ("d.csv", "d,y\n2031-01-01,1\n2031-02-30,2\n", 'line 3: the column "d" holds "2031-02-30"'),
        ("d.csv", 'a,y\n"1,234",1\n"2,345",2\n', "no thousands separator"),
        ("d.csv", "a;y\n1.000;1\n1.100;2\n", "whose point may mark thousands"),
        ("d.csv", "1,2\n3,4\n", "should name the columns"),
        ("d.csv", "y\n1\n", "at least one input column"),
        ("d.csv", "a,y\n", "no rows"),
        ("d.csv", "a,y\n" + "1,2\n" * 5001, "limit of 5,000"),
        ("d.json", json.dumps({"x": [[1]] * 5001, "y": [1] * 5001}), "limit of 5,000"),
        ("d.json", '{"x": [[1], [2, 3]], "y": [1, 2]}', "x[1] has 2 numbers, but x[0] has 1"),
        ("d.json", '{"x": [[1]], "y": [1, 2]}', "x has 1 points, but y has 2"),
        ("d.json", '{"x": [], "y": []}', "x is empty"),
        ("d.json", '{"x": [1, null], "y": [1, 2]}', "at index 1"),
        ("d.json", "[]", "should be an object"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_dataset_is_refused_with_its_cause(read, name, text, message):
    with pytest.raises(BadInput) as refusal:
        read(text, name)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("task", "text", "options", "refusal"),
    [
        ("dataset", "a,b\n1,5\n2,4", {}, "as in --y b"),
        ("dataset", "a,b,note\n1,5,ok\n2,4,", {}, "--y"),
        ("dataset", "a,b\n1,5\n2,4", {"x": "a"}, None),
        ("dataset", "a,y\n1,0.1\n2,0.1\n3,0.1", {}, '"y" is constant'),
        ("dataset", "d,y\n2031-01-01,1\n2031-01-02,2", {"ahead": 31_536_000}, "ahead is in days"),
        ("forecast", "ppm,year\n5,1\n4,2\n7,3", {}, None),
        ("forecast", "year,ppm,ppb\n1,5,1\n2,4,2\n3,7,3", {}, "--y"),
        ("forecast", "year,ppm\n1,5\n2,5\n3,5", {}, "constant"),
    ],
)
def test_a_submit_needs_a_target_that_is_clear_and_varies(tmp_path, task, text, options, refusal):
    options = options | {"data": str(written(tmp_path, "d.csv", text))}
    if task == "forecast":
        options |= {"min_train_points": 2, "horizon": 1}
    if refusal is None:
        assert check_built_in(task, options) is None
        return
    with pytest.raises(BadInput, match=refusal):
        check_built_in(task, options)


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("month,v\n2001-03,3\n2001-01,1\n2001-02,2\n", {}),
        ("v,t\n3,30\n2,20\n1,10\n", {}),
        ("v\n1\n2\n3\n", {}),
        ("year,month,v\n2002,1,3\n2001,12,2\n2001,11,1\n", {"x": ["year", "month"]}),
        ("month,year,v\n11,2001,1\n12,2001,2\n1,2002,3\n", {"x": ["month", "year"]}),
    ],
)
def test_a_series_is_put_in_time_order(tmp_path, text, choice):
    assert read_series(written(tmp_path, "s.csv", text), ColumnChoice(**choice)).y == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,v\n1,1\n2,2\n1,3\n", "line 4: has the same time as line 2"),
        ("t,v\n1,1\n2,2\n90,3\n", "line 4: the times are not evenly spaced"),
        ("label,y\nb,1\na,2\n", "cannot put the rows in time order"),
    ],
)
def test_a_series_without_an_order_is_refused(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read_series(written(tmp_path, "s.csv", text), ColumnChoice())


def test_new_rows_are_read_as_the_training_rows_were(read, tmp_path):
    training = read("day,kind,y\n13/01/1970,a,1\n14/01/1970,b,2\n15/01/1970,a,3\n16/01/1970,b,5\n")
    rows = read_new_rows(written(tmp_path, "new.csv", "note,kind,day\nhi,b,01/02/1970\n"), training)
    assert list(rows.points.values()) == [[31, 1]]
    for text, message in [
        ("kind,day\nc,01/02/1970", "training rows lack"),
        ("kind\nb", 'unknown column "day"'),
    ]:
        with pytest.raises(BadInput, match=message):
            read_new_rows(written(tmp_path, "new.csv", text), training)


def test_held_out_rows_are_the_latest_or_else_have_no_copy_among_the_others(read):
    dated = read("day,y\n" + "".join(f"1970-01-{day:02},{day}\n" for day in (9, 2, 7, 4, 1)))
    training, test = hold_out(dated, 0.4)
    assert (training.y, test.y) == ([2, 4, 1], [9, 7])
    training, test = hold_out(
        read("x,y\n" + "".join(f"{each % 20},{each % 20}\n" for each in range(40))), 0.2
    )
    assert (len(test.y), set(test.y) & set(training.y)) == (8, set())
