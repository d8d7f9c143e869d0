"""An archive as a SQLite file, with the tables that Kernaut's viewer reads."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from workers.kernels.cache import MemoryRecords
from workers.kernels.results.archive import Archive, Kind

_ROW_ID = "id INTEGER PRIMARY KEY AUTOINCREMENT"
# By kind of record: its table, and the columns that stand before `payload` and `created_at`.
_TABLES: dict[Kind, tuple[str, list[str]]] = {
    "candidate": ("candidates", ["candidate_id TEXT PRIMARY KEY", "name TEXT", "contract TEXT"]),
    "evidence": ("evidence", [_ROW_ID, "candidate_id TEXT", "tier INTEGER", "accepted INTEGER"]),
    "evaluation": ("evaluations", [_ROW_ID, "candidate_id TEXT", "score REAL", "runtime_seconds REAL"]),
    "conversation": ("runs", ["run_id TEXT PRIMARY KEY"]),
    "event": ("events", [_ROW_ID, "run_id TEXT", "sequence INTEGER"]),
    "formulation": ("formulations", ["formulation_id TEXT PRIMARY KEY"]),
    "draft": ("candidate_drafts", ["draft_id TEXT PRIMARY KEY"]),
    "trial": ("parameter_trials", ["trial_id TEXT PRIMARY KEY", "draft_id TEXT", "score REAL"]),
}


def prepare_file(path: Path) -> None:
    """Raises BadInput now, and not after the search, if the file cannot take an archive."""
    write_file(Archive(MemoryRecords()), path, "")


def write_file(archive: Archive, path: Path, run_id: str) -> None:
    """Adds what the file does not hold yet, in one transaction."""
    with _opened(path, "rwc") as database, database:
        database.execute("BEGIN IMMEDIATE")
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if tables and not tables >= {"candidates", "evidence", "evaluations"}:
            raise BadInput(Problem("is a database of something else. Name another file.", os.fspath(path)))
        for kind in _TABLES:
            _write_table(database, archive, kind, run_id)


def read_file(path: Path) -> Archive:
    """Its candidates, evidence and evaluations."""
    archive = Archive(MemoryRecords())
    with _opened(path, "ro") as database:
        for candidate_id, payload in database.execute(
            "SELECT candidate_id, payload FROM candidates ORDER BY rowid"
        ):
            archive.put("candidate", candidate_id, json.loads(payload))
        for (payload,) in database.execute("SELECT payload FROM evidence ORDER BY id"):
            archive.add_result("evidence", json.loads(payload))
        for (payload,) in database.execute("SELECT payload FROM evaluations ORDER BY id"):
            archive.add_result("evaluation", json.loads(payload))
        # Reading them all here makes a payload of another shape an error about this file.
        archive.entries()
    return archive


def _write_table(database: sqlite3.Connection, archive: Archive, kind: Kind, run_id: str) -> None:
    table, columns = _TABLES[kind]
    database.execute(
        f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(columns)}, payload TEXT, created_at TEXT)"
    )
    names = [column.split()[0] for column in columns if column != _ROW_ID]
    fields = [*names, "payload", "created_at"]
    field_list = ", ".join(fields)
    placeholders = ", ".join("?" for _ in fields)
    existing = set(database.execute(f"SELECT {field_list} FROM {table}"))
    rows = (_row(kind, key, value, names, run_id) for key, value in archive.scan(kind))
    database.executemany(
        f"INSERT OR IGNORE INTO {table} ({field_list}) VALUES ({placeholders})",
        [row for row in rows if row not in existing],
    )


def _row(kind: Kind, key: str, value: dict[str, Any], names: list[str], run_id: str) -> tuple[Any, ...]:
    cells = {f"{kind}_id": key, **value}
    payload = value
    # What Kernaut calls a run is one conversation of ours.
    if kind == "conversation":
        cells["run_id"] = f"{run_id}/{key}"
        payload = value | {"run_id": cells["run_id"]}
    elif kind == "event":
        conversation, _, sequence = key.rpartition("/")
        cells["run_id"] = f"{run_id}/{conversation}"
        cells["sequence"] = int(sequence)
        payload = value["message"]
    elif kind == "trial" and value["score"] is None:
        cells["score"] = float("-inf")
    return (*(cells[name] for name in names), json.dumps(payload), value["created_at"])


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    try:
        if mode == "rwc":
            path.parent.mkdir(parents=True, exist_ok=True)
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, uri=True, timeout=30)) as database:
            yield database
    except (sqlite3.Error, OSError, ValueError, KeyError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise BadInput(Problem(f"cannot be used as a kernel archive: {reason}", os.fspath(path))) from None
