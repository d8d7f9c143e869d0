import datetime
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dispatch import BadInput, files
from dispatch.model import bounds
from workers.evaluation.tasks.task_sets import load_tasks
from workers.kernels.data.tables import read_dataset


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rows.parquet"


def rows(file):
    return [row for _, row in files.read_rows(file)]


def test_values_arrive_as_json(file):
    columns = {
        "choices": [{"text": ["x", "y"], "label": ["A", "B"]}],
        "counts": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())),
        "day": [datetime.date(2031, 3, 9)],
        "price": [Decimal("18.50")],
        "single": pa.array([0.1], pa.float32()),
        "gap": [float("nan")],
        "topic": pa.array(["maths"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), file)
    assert rows(file) == [
        {
            "choices": {"text": ["x", "y"], "label": ["A", "B"]},
            "counts": {"a": 1},
            "day": "2031-03-09",
            "price": "18.50",
            "single": 0.1,
            "gap": None,
            "topic": "maths",
        }
    ]


def test_tasks_splits_and_kernel_data_may_be_saved_by_pandas(file, tmp_path):
    import pandas as pd

    frame = pd.DataFrame({"id": range(600), "y": [2.5 * n for n in range(600)]})
    frame.to_parquet(file)
    frame.iloc[[599, 3, 4]].to_parquet(tmp_path / "test.parquet")
    assert rows(tmp_path / "test.parquet")[0] == {"id": 599, "y": 1497.5}
    tasks = load_tasks(file, {"test": tmp_path / "test.parquet"})
    assert [task["y"] for task in tasks.split()] == [1497.5, 7.5, 10]
    assert read_dataset(file).y[:2] == [0, 2.5]


def test_what_cannot_be_read_is_refused_with_the_cause(file, monkeypatch):
    pq.write_table(pa.table({"image": [{"bytes": b"\x89PNG"}]}), file)
    with pytest.raises(BadInput, match='the column "image" has no JSON form'):
        rows(file)
    pq.write_table(pa.table({"text": ["x" * 1000] * 1000}), file)
    monkeypatch.setattr(bounds, "FILE_BYTES", 100_000)
    with pytest.raises(BadInput, match="unpacks to more than"):
        rows(file)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(BadInput, match=r"needs the parquet extra.* pip install 'pyarrow"):
        rows(file)
