"""Bringing an exported run into this store, and taking it from the old one."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from sqlalchemy import URL

from dispatch import files
from dispatch.board.transfer.exports import RECEIPT, ExportManifest
from dispatch.model.errors import BadInput, DispatchError, Problem, Refused
from dispatch.outputs import add_to_output
from dispatch.snapshots.references import put_blob_file
from dispatch.store import schema
from dispatch.store.blobs import BlobWriter
from dispatch.store.copies import transfer
from dispatch.store.moves import handover
from dispatch.store.sql.database import Database
from dispatch.store.store import Store

_TAKE_OVER = "If no other store will go on with it, import with --take-over."


def import_run(store: Store, folder: Path, *, take_over: bool) -> str:
    """Returns the run's id."""
    raw = folder / "store"
    manifest = _checked_manifest(folder)
    (run,) = map(json.loads, _read_lines(raw / "runs.jsonl"))
    with store.read() as connection:
        transfer.refuse_if_present(connection, run)
    with ExitStack() as opened:
        claim = None if take_over else _prepare_claim(store, raw, manifest, run, opened)
        _import_blobs(store, raw, manifest)
        transfer.load(store, run, lambda table: _read_lines(raw / f"{table}.jsonl"), claim)
    if take_over and manifest.get("is_moved"):
        # The folder may have a receipt already, or be read-only.
        with suppress(OSError):
            _write_receipt(raw, store)
    return str(run["id"])


def _prepare_claim(
    store: Store, raw: Path, manifest: ExportManifest, run: transfer.Row, opened: ExitStack
) -> Callable[[], None] | None:
    """What makes this store the only one that goes on with the run. None for a copy of a run that has ended."""
    if manifest.get("is_moved"):
        if (raw / RECEIPT).exists():
            first = files.read_text(raw / RECEIPT).strip()
            raise Refused(f"{run['id']} has already been imported, into {first}. {_TAKE_OVER}")
        return partial(_write_receipt, raw, store)
    if run["status"] == "running":
        raise Refused(
            f"{run['id']} was exported while running, so its work would be done twice. {_TAKE_OVER}"
        )
    if run["status"] == "moved":
        raise Refused(f"{run['id']} had moved to another store before this export. {_TAKE_OVER}")
    if run["status"] != "waiting":
        return None
    try:
        old = _open_old_store(manifest, opened)
        with old.read() as connection:
            handover.check_at_rest(connection, run["id"], manifest["last_change"])
    except DispatchError as error:
        raise Refused(
            f"{run['id']} is unfinished, and cannot be taken from its old store: {str(error).rstrip('.')}.\n"
            f"Export it with --move from the store where it is live. {_TAKE_OVER}"
        ) from None
    return partial(handover.give_up, old, run["id"], manifest["last_change"])


def _open_old_store(manifest: ExportManifest, opened: ExitStack) -> Store:
    if "store_file" not in manifest:
        raise Refused("an earlier version exported it, and did not name that store")
    file = manifest["store_file"]
    if file is None or not Path(file).is_file():
        raise Refused("that is not a file on this machine")
    database = opened.enter_context(closing(Database(URL.create("sqlite", database=file))))
    # Opening a store would add our tables to any other file that the export may name.
    with database.read() as connection:
        if schema.revision_of(connection) is None:
            raise Refused(f"{file} is no store")
    return Store(database)


def _write_receipt(raw: Path, store: Store) -> None:
    with (raw / RECEIPT).open("x", encoding="utf-8") as receipt:
        receipt.write(f"{store.database}\n")
    add_to_output(raw.parent, f"{raw.name}/{RECEIPT}")


def _import_blobs(store: Store, raw: Path, manifest: ExportManifest) -> None:
    writer = BlobWriter(store)
    for name in manifest["blobs"]:
        put_blob_file(raw / "blobs" / name, writer.put)
    writer.flush()


def _checked_manifest(folder: Path) -> ExportManifest:
    raw = folder / "store"
    if not (raw / "manifest.json").is_file():
        raise BadInput(
            Problem("is not a whole export: make one with dispatch export RUN --output DIR", str(folder))
        )
    manifest: ExportManifest = files.read_document(raw / "manifest.json")
    if manifest["schema"] not in schema.REVISIONS:
        raise BadInput(Problem("was exported by a newer Dispatch. Upgrade this one.", str(folder)))
    for table in transfer.TABLES:
        file = raw / f"{table}.jsonl"
        if file.stat().st_size != manifest["sizes"][table]:
            raise BadInput(Problem("has changed since it was exported", str(file)))
    return manifest


def _read_lines(file: Path) -> Iterator[str]:
    with file.open() as lines:
        yield from lines
