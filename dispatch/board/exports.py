"""A run as a folder: readable files for people and, under store/, the rows and blobs for `import`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from dispatch import files
from dispatch.board.run_reader import RunReader
from dispatch.model.errors import BadInput, Problem, Refused
from dispatch.outputs import OUTPUT_MARKER, output_folder
from dispatch.snapshots import folders
from dispatch.store import schema, transfer
from dispatch.store.blobs import BlobWriter, read_blob, with_contents
from dispatch.store.store import Store

_OUR_NAMES = {"run.json", "cards.jsonl", "events.jsonl", "store", "artifacts", OUTPUT_MARKER}


class _ExportManifest(TypedDict):
    schema: str
    # The size in bytes of each table's file.
    sizes: dict[str, int]
    blobs: list[str]


def export_run(run: RunReader, store: Store, folder: Path) -> None:
    with output_folder(folder):
        (folder / "run.json").write_text(json.dumps(run.summary().model_dump(), indent=2) + "\n")
        _write_lines(folder / "cards.jsonl", _cards_with_artifacts(run, store, folder))
        _write_lines(folder / "events.jsonl", _events(run))
        _write_rows_and_blobs(store, run.id, folder / "store")


def import_run(store: Store, folder: Path) -> str:
    """Returns the run's id."""
    raw = folder / "store"
    manifest = _checked_manifest(folder)
    (run,) = map(json.loads, _read_lines(raw / "runs.jsonl"))
    if run["status"] == "running":
        raise Refused(
            f"{run['id']} was exported while running, so its work would be done twice. Export it at rest."
        )
    writer = BlobWriter(store)
    for name in manifest["blobs"]:
        file = raw / "blobs" / name
        kind = name.partition("-")[0]
        reference = folders.pack_bytes(files.read_bytes(file), writer.put, kind)
        if _blob_file_name(reference) != name:
            raise BadInput(Problem("has changed since it was exported", str(file)))
    writer.flush()
    transfer.load(store, run, lambda table: _read_lines(raw / f"{table}.jsonl"))
    return str(run["id"])


def _write_rows_and_blobs(store: Store, run_id: str, raw: Path) -> None:
    (raw / "blobs").mkdir(parents=True, exist_ok=True)
    references: set[str] = set()
    with store.read() as connection:
        for table in transfer.TABLES:
            references |= _write_lines(raw / f"{table}.jsonl", transfer.dump(connection, table, run_id))
    for reference in with_contents(store, references):
        (raw / "blobs" / _blob_file_name(reference)).write_bytes(read_blob(store, reference))
    manifest = _ExportManifest(
        schema=schema.REVISIONS[-1],
        sizes={table: (raw / f"{table}.jsonl").stat().st_size for table in transfer.TABLES},
        blobs=sorted(file.name for file in (raw / "blobs").iterdir()),
    )
    # The manifest is written last, so that an export that was cut short is not mistaken for a whole one.
    (raw / "manifest.json").write_text(json.dumps(manifest))


def _checked_manifest(folder: Path) -> _ExportManifest:
    raw = folder / "store"
    if not (raw / "manifest.json").is_file():
        raise BadInput(
            Problem("is not a whole export: make one with dispatch export RUN --output DIR", str(folder))
        )
    manifest: _ExportManifest = files.read_document(raw / "manifest.json")
    if manifest["schema"] not in schema.REVISIONS:
        raise BadInput(Problem("was exported by a newer Dispatch. Upgrade this one.", str(folder)))
    for table in transfer.TABLES:
        file = raw / f"{table}.jsonl"
        if file.stat().st_size != manifest["sizes"][table]:
            raise BadInput(Problem("has changed since it was exported", str(file)))
    return manifest


def _blob_file_name(reference: str) -> str:
    return reference.replace(":", "-")


def _cards_with_artifacts(run: RunReader, store: Store, folder: Path) -> Iterator[dict[str, Any]]:
    """Yields each card once its artifacts are written.

    A stage's artifact goes under its own name if that is free, and any other under artifacts/PATH/.
    """
    stages = run.poll().cards
    # A stage that was revised holds the rejected try. The accepted one stands for it.
    accepted = [run.card(card.replaced_by) if card.replaced_by else card for card in stages]
    at_top_level = _with_free_names({artifact for card in accepted for artifact in card.artifacts.items()})
    paths = {card.stage for card in accepted}
    for card in run.iter_cards():
        written = {}
        for name, reference in card.artifacts.items():
            keeps_name = card.stage in paths and (name, reference) in at_top_level
            written[name] = name if keeps_name else f"artifacts/{card.stage}/{name}"
            # A reviser repeats the artifacts of the try that it accepted.
            if not (keeps_name and (folder / name).exists()):
                folders.unpack(reference, partial(read_blob, store), folder / written[name])
        yield card.model_dump() | {"artifact_files": written}


def _with_free_names(artifacts: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """Of these names and references, those whose name is not another's, or ours, or above or below one."""
    names = Counter(name for name, _ in artifacts)
    above = {name: {str(parent) for parent in Path(name).parents} for name in names}
    folder_names = set().union(*above.values())
    return {
        (name, reference)
        for name, reference in artifacts
        if names[name] == 1
        and name not in folder_names
        and not any(parent in names for parent in above[name])
        and name.partition("/")[0] not in _OUR_NAMES
    }


def _events(run: RunReader) -> Iterator[dict[str, Any]]:
    after = 0
    while page := run.events(after=after):
        yield from (event.model_dump() for event in page)
        after = page[-1].id


def _write_lines(file: Path, rows: Iterable[dict[str, Any]]) -> set[str]:
    """Returns the references to blobs that the rows hold."""
    references: set[str] = set()
    with file.open("w") as lines:
        for row in rows:
            line = json.dumps(row)
            lines.write(line + "\n")
            references.update(folders.REFERENCE.findall(line))
    return references


def _read_lines(file: Path) -> Iterator[str]:
    with file.open() as lines:
        yield from lines
