"""Puts the process's files and its ledger on disk."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from dispatch import output_folder
from dispatch.files import read_jsonl, read_text
from workers.repair.documents import Document, as_json, at
from workers.repair.process.state import RepairProcess

LEDGER = "process_ledger.jsonl"
_MODEL_WRITTEN = "model-written"


def replace_folder(folder: Path, files: Mapping[str, str]) -> None:
    """For a command's --output."""
    with output_folder(folder):
        write_files(folder, files)


def save_process(process: RepairProcess, folder: Path, ledger: Path) -> None:
    """A process goes on from one command to the next, so its ledger and its models' answers outlast the folder."""
    earlier = ledger.read_bytes() if ledger.is_file() else b""
    paid_for = {}
    if earlier and any(at(entry, "process_id") == process.process_id for _, entry in read_jsonl(ledger)):
        paid_for = {
            f"{_MODEL_WRITTEN}/{file.name}": read_text(file) for file in folder.glob(f"{_MODEL_WRITTEN}/*")
        }
    for entry in process.ledger:
        entry["artifact_refs"] = [str(folder / name) for name in entry["artifact_refs"]]
    with output_folder(folder):
        if not ledger.exists():
            ledger.parent.mkdir(parents=True, exist_ok=True)
            ledger.write_bytes(earlier)
        write_files(folder, paid_for | files_of(process))
        append_to_ledger(ledger, map(stamped, process.ledger))


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # JSON can spell half of a surrogate pair, and this writes it back the same way.
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
        if text.startswith("#!"):
            path.chmod(path.stat().st_mode | 0o111)


def files_of(process: RepairProcess) -> dict[str, str]:
    """Its packages, and what its models wrote, which was paid for and can be passed in next time."""
    packaged = {
        f"{folder}/{name}": text
        for folder, made in process.packages.items()
        for name, text in made.files.items()
    }
    return packaged | {
        f"{_MODEL_WRITTEN}/{slot}.json": as_json(answer) for slot, answer in process.written.items()
    }


def stamped(entry: Document) -> Document:
    entry_id = f"{entry['process_id']}:{entry['stage']}:{uuid4().hex[:12]}"
    return {"entry_id": entry_id, **entry, "created_at": datetime.now(UTC).isoformat()}


def append_to_ledger(path: Path, entries: Iterable[Document]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One unbuffered write, so that the lines of two commands never mix.
    with path.open("ab", buffering=0) as ledger:
        ledger.write("".join(json.dumps(entry) + "\n" for entry in entries).encode())
