"""Rows from Parquet, with the `parquet` extra."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dispatch.files.text import read_bytes, refuse
from dispatch.model import bounds
from dispatch.model.json_forms import as_json
from dispatch.model.wording.extras import PARQUET

_BATCH_ROWS = 256
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The place and the value of each row. Lists, structs and maps are JSON's lists and objects."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        refuse(path, PARQUET.advice)
    if path.suffix.lower() == ".gz":
        refuse(path, "Parquet has its own compression. Unpack the file, or take .gz off its name.")
    content = read_bytes(path)
    try:
        yield from _rows(pq.ParquetFile(pa.BufferReader(content)), path)
    except (pa.ArrowException, OSError) as error:
        refuse(path, f"is not a whole Parquet file: {error}")


def _rows(file: Any, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if file.metadata.num_rows >= bounds.CARDS_PER_RUN:
        refuse(path, f"has more rows than the limit of {bounds.CARDS_PER_RUN:,} cards in a run")
    names = _column_names(file.schema_arrow, path)
    number = size = 0
    for batch in file.iter_batches(_BATCH_ROWS):
        size += batch.nbytes
        if size > bounds.FILE_BYTES:
            refuse(path, f"unpacks to more than the limit of {bounds.megabytes(bounds.FILE_BYTES)}")
        columns = [_values(batch.column(stored), name, path) for stored, name in names.items()]
        for values in zip(*columns, strict=True):
            number += 1
            yield f"row {number}", dict(zip(names.values(), values, strict=True))


def _column_names(schema: Any, path: Path) -> dict[str, str]:
    """By the stored name. As in CSV, pandas' row numbers are dropped, and any other unnamed index is `index`."""
    import pyarrow as pa

    names: dict[str, str] = {}
    for column in schema:
        is_index = _PANDAS_INDEX.fullmatch(column.name)
        if is_index and pa.types.is_integer(column.type):
            continue
        name = "index" if is_index else column.name
        if name in names.values():
            refuse(path, f'has two columns named "{name}"')
        names[column.name] = name
    return names


def _values(column: Any, name: str, path: Path) -> list[Any]:
    import pyarrow as pa

    if pa.types.is_float32(column.type):
        # Through its shortest text, so that 0.1 does not become 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        return [as_json(value) for value in column.to_pylist(maps_as_pydicts="strict")]
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        refuse(path, f'the column "{name}" has no JSON form, so save the rows without it: {error}')
