"""A run as a folder: readable files for people and, under store/, the rows and blobs for `import`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dispatch import files, folders
from dispatch.model.errors import BadInput, Problem, Refused
from dispatch.store import schema, transfer
from dispatch.store.blobs import BlobWriter, read_blob, with_contents
from dispatch.store.store import Store

if TYPE_CHECKING:
    from dispatch.board.run import Run

_OUR_NAMES = {"run.json", "cards.jsonl", "events.jsonl", "store", "artifacts", folders.OUTPUT_MARKER}


def export(run: "Run", folder: Path) -> None:
    folders.mark_as_output(folder)
    (folder / "run.json").write_text(json.dumps(run.summary().model_dump(), indent=2) + "\n")
    _write_lines(folder / "cards.jsonl", _cards_with_artifacts(run, folder))
    _write_lines(folder / "events.jsonl", _events(run))
    raw = folder / "store"
    (raw / "blobs").mkdir(parents=True, exist_ok=True)
    references: set[str] = set()
    with run._store.read() as connection:
        for table in transfer.TABLES:
            references |= _write_lines(raw / f"{table}.jsonl", transfer.dump(connection, table, run.id))
    for reference in with_contents(run._store, references):
        (raw / "blobs" / reference.replace(":", "-")).write_bytes(read_blob(run._store, reference))
    # Written last, so that an export that was cut short is not mistaken for a whole one.
    sizes = {table: (raw / f"{table}.jsonl").stat().st_size for table in transfer.TABLES}
    blobs = sorted(each.name for each in (raw / "blobs").iterdir())
    (raw / "manifest.json").write_text(
        json.dumps({"schema": schema.REVISIONS[-1], "sizes": sizes, "blobs": blobs})
    )


def import_run(store: Store, folder: Path) -> str:
    raw = folder / "store"
    if not (raw / "manifest.json").is_file():
        raise BadInput(
            Problem("is not a whole export: make one with dispatch export RUN --output DIR", str(folder))
        )
    manifest = files.read_document(raw / "manifest.json")
    if manifest["schema"] not in schema.REVISIONS:
        raise BadInput(Problem("was exported by a newer Dispatch. Upgrade this one.", str(folder)))
    for table in transfer.TABLES:
        if (file := raw / f"{table}.jsonl").stat().st_size != manifest["sizes"][table]:
            raise BadInput(Problem("has changed since it was exported", str(file)))
    (run,) = _read_lines(raw / "runs.jsonl")
    if run["status"] == "running":
        raise Refused(
            f"{run['id']} was exported while running, so its work would be done twice. Export it at rest."
        )
    writer = BlobWriter(store)
    for name in manifest["blobs"]:
        kind = name.partition("-")[0]
        if folders.pack_bytes(files.read_bytes(raw / "blobs" / name), writer.put, kind) != name.replace(
            "-", ":"
        ):
            raise BadInput(Problem("has changed since it was exported", str(raw / "blobs" / name)))
    writer.flush()
    with store.write() as ledger:
        transfer.load(ledger, run, lambda table: _read_lines(raw / f"{table}.jsonl"))
    return str(run["id"])


def _cards_with_artifacts(run: "Run", folder: Path) -> Iterator[dict[str, Any]]:
    """A stage's artifact goes under its own name if that is free, and any other under artifacts/PATH/."""
    names = [name for card in run.poll().cards for name in card.artifacts]
    owners = Counter(names) + Counter(str(above) for name in names for above in Path(name).parents)
    for card in run.iter_cards():
        written = {}
        for name, reference in card.artifacts.items():
            is_free = owners[name] == 1 and not any(str(above) in names for above in Path(name).parents)
            keeps_name = "/" not in card.stage and is_free and name.partition("/")[0] not in _OUR_NAMES
            written[name] = name if keeps_name else f"artifacts/{card.stage}/{name}"
            folders.unpack(reference, partial(read_blob, run._store), folder / written[name])
        yield card.model_dump() | {"artifact_files": written}


def _events(run: "Run") -> Iterator[dict[str, Any]]:
    after = 0
    while page := run.events(after=after):
        yield from (event.model_dump() for event in page)
        after = page[-1].id


def _write_lines(file: Path, rows: Iterable[dict[str, Any]]) -> set[str]:
    """Returns the references to blobs that the rows hold."""
    references: set[str] = set()
    with file.open("w") as lines:
        for row in rows:
            lines.write((line := json.dumps(row)) + "\n")
            references.update(folders.REFERENCE.findall(line))
    return references


def _read_lines(file: Path) -> Iterator[dict[str, Any]]:
    with file.open() as lines:
        yield from map(json.loads, lines)
