"""A run as a folder: readable files for people and, under store/, the rows and blobs for `import`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from dispatch import files
from dispatch.board.reads.run_reader import RunReader
from dispatch.model.errors import BadInput, Problem, Refused
from dispatch.outputs import OUTPUT_MARKER, output_folder
from dispatch.snapshots import folders
from dispatch.snapshots.references import unpack, write_blob_file
from dispatch.store import schema
from dispatch.store.blobs import stream_blob, with_contents
from dispatch.store.copies import transfer
from dispatch.store.moves import handover
from dispatch.store.store import Store

# An import leaves this file in store/ of a moved run, so that no second store takes the run too.
RECEIPT = "imported.txt"
_OUR_NAMES = {"run.json", "cards.jsonl", "events.jsonl", "store", "artifacts", OUTPUT_MARKER}


class ExportManifest(TypedDict):
    schema: str
    # The size in bytes of each table's file.
    sizes: dict[str, int]
    blobs: list[str]
    # The old store has given the run up.
    is_moved: bool
    # With these, an import can take the run from a SQLite store that has not changed it since.
    store_file: str | None
    last_change: int


def export_run(run: RunReader, store: Store, folder: Path, *, move: bool, while_running: bool) -> None:
    if move:
        with store.read() as connection:
            handover.check_at_rest(connection, run.id)
    elif not while_running and run.summary().status == "running":
        raise _still_running(run)
    _refuse_only_copy(folder)
    with output_folder(folder):
        manifest = _write_rows_and_blobs(store, run.id, folder / "store", is_moved=move)
        (folder / "run.json").write_text(json.dumps(run.summary().model_dump(), indent=2) + "\n")
        _write_lines(folder / "cards.jsonl", _cards_with_artifacts(run, store, folder))
        _write_lines(folder / "events.jsonl", _events(run))
        if move:
            handover.give_up(store, run.id, manifest["last_change"])
        # The manifest is written last, so that an export that was cut short is not mistaken for a whole one.
        (folder / "store" / "manifest.json").write_text(json.dumps(manifest))


def _still_running(run: RunReader) -> Refused:
    return Refused(
        f"{run.id} is still running, so its export would be incomplete and could not be imported."
        f" Wait for it with: dispatch poll {run.id} --wait. For its results so far, add --partial."
    )


def _refuse_only_copy(folder: Path) -> None:
    raw = folder / "store"
    if not (raw / "manifest.json").is_file() or (raw / RECEIPT).exists():
        return
    if files.read_document(raw / "manifest.json").get("is_moved"):
        raise BadInput(
            Problem("holds a moved run that has yet to be imported. Name another folder.", str(folder))
        )


def _write_rows_and_blobs(store: Store, run_id: str, raw: Path, *, is_moved: bool) -> ExportManifest:
    (raw / "blobs").mkdir(parents=True, exist_ok=True)
    references: set[str] = set()
    with store.read() as connection:
        last_change = handover.last_change(connection, run_id)
        for table in transfer.TABLES:
            references |= _write_lines(raw / f"{table}.jsonl", transfer.dump(connection, table, run_id))
    for reference in with_contents(store, references):
        write_blob_file(reference, partial(stream_blob, store), raw / "blobs")
    database = store.database
    return ExportManifest(
        schema=schema.REVISIONS[-1],
        sizes={table: (raw / f"{table}.jsonl").stat().st_size for table in transfer.TABLES},
        blobs=sorted(file.name for file in (raw / "blobs").iterdir()),
        is_moved=is_moved,
        store_file=str(Path(str(database)).resolve()) if database.has_single_writer else None,
        last_change=last_change,
    )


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
                unpack(reference, partial(stream_blob, store), folder / written[name])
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
