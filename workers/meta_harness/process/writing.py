"""Puts the process's files and its ledger on disk."""

import json
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from dispatch import BadInput, Problem
from dispatch.files import read_text
from workers.meta_harness.process.account import Process
from workers.meta_harness.process.documents import Document, as_json

LEDGER = "process_ledger.jsonl"


def write_files(folder: Path, files: Mapping[str, str], *, keep: Collection[str] = ()) -> None:
    """Nothing is written if a file named in `keep` is already there and says something else."""
    if taken := [
        folder / name
        for name in keep
        if (folder / name).exists() and read_text(folder / name).strip() != files[name].strip()
    ]:
        raise BadInput(
            *(Problem("would be overwritten. Choose another --output.", str(path)) for path in taken)
        )
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # JSON can spell half of a surrogate pair, and this writes it back the same way.
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
        if text.startswith("#!"):
            path.chmod(path.stat().st_mode | 0o111)


def files_of(process: Process) -> dict[str, str]:
    """Its packages, and what its models wrote, which was paid for and can be passed in next time."""
    packaged = {
        f"{folder}/{name}": text
        for folder, made in process.packages.items()
        for name, text in made.files.items()
    }
    return packaged | {
        f"model-written/{slot}.json": as_json(answer) for slot, answer in process.written.items()
    }


def stamped(entry: Document) -> Document:
    entry_id = f"{entry['process_id']}:{entry['stage']}:{uuid4().hex[:12]}"
    return {"entry_id": entry_id, **entry, "created_at": datetime.now(UTC).isoformat()}


def append_to_ledger(path: Path, entries: Iterable[Document]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One unbuffered write, so that the lines of two commands never mix.
    with path.open("ab", buffering=0) as ledger:
        ledger.write("".join(json.dumps(entry) + "\n" for entry in entries).encode())
