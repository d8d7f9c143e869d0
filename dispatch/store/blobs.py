"""Content by hash: snapshots, folders and artifacts. A big blob is written and read one part at a time."""

import json
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from io import BytesIO
from itertools import islice
from typing import TYPE_CHECKING

from sqlalchemy import case, func, select, update

from dispatch.model import bounds
from dispatch.model.errors import NotFound
from dispatch.snapshots import folders
from dispatch.snapshots.references import contents_of
from dispatch.store.sql import locks
from dispatch.store.sql.binary import execute_binary
from dispatch.store.sql.database import upsert
from dispatch.store.store import Store
from dispatch.store.tables import blobs

if TYPE_CHECKING:
    from dispatch.snapshots.spool import BlobSpool

# Every part but a blob's last has this size. It cannot change: a writer keeps the parts that an earlier one left.
_PART_BYTES = 4 * bounds.MB
# `prune` spares blobs that were put within a day, as their run may not be stored yet.
GRACE_SECONDS = 24 * 3600

# A big part on its way takes several times its size in memory, and a connection that renewals of leases need too.
_reading = threading.Semaphore(2)
_writing = threading.Semaphore(2)


class BlobWriter:
    """Gathers small blobs into few transactions. Call `flush` before anything refers to them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending: dict[str, bytes] = {}
        self._size = 0

    def put(self, reference: str, chunks: folders.Chunks) -> None:
        if reference.startswith("history:"):
            self._put_history(reference, b"".join(chunks))
            return
        parts = _parts(chunks)
        first = next(parts)
        if len(first) == _PART_BYTES:
            if self._recently_put([reference]):
                return
            for number, part in enumerate(parts, start=1):
                self._write({reference: part}, number)
        # Part 0 goes last, as it tells readers that the other parts are there.
        self._pending[reference] = first
        self._size += len(first)
        if self._size >= _PART_BYTES or len(self._pending) >= 500:
            self.flush()

    def flush(self) -> None:
        pending, self._pending = self._pending, {}
        self._size = 0
        if not pending:
            return
        recent = self._recently_put(pending)
        if needed := {
            reference: content for reference, content in pending.items() if reference not in recent
        }:
            self._write(needed, 0)

    def _put_history(self, reference: str, content: bytes) -> None:
        """The one kind of blob whose content may differ. The first stays, for as long as its pack does."""
        self.flush()
        with self._store.write() as transaction:
            connection = transaction.connection
            locks.take(connection, shared=[locks.BLOBS])
            if stored := connection.scalar(select(blobs.c.content).where(blobs.c.reference == reference)):
                named = {json.loads(stored)[key] for key in ("pack", "index")}
                touch = update(blobs).where(blobs.c.reference.in_(named)).values(used_at=transaction.now)
                if set(connection.scalars(touch.returning(blobs.c.reference))) == named:
                    content = stored
            latest = {"used_at": transaction.now, "content": content}
            put = upsert(connection, blobs).values(reference=reference, part=0, **latest)
            connection.execute(put.on_conflict_do_update(index_elements=["reference", "part"], set_=latest))

    def _recently_put(self, references: Collection[str]) -> set[str]:
        """Those that are in the store already, and safe from `prune` for long enough."""
        with self._store.read() as connection:
            since = self._store.now(connection) - GRACE_SECONDS / 2
            recent = select(blobs.c.reference).where(
                blobs.c.reference.in_(references), blobs.c.part == 0, blobs.c.used_at > since
            )
            return set(connection.scalars(recent))

    def _write(self, contents: dict[str, bytes], part: int) -> None:
        is_big = sum(map(len, contents.values())) > bounds.CHUNK_BYTES
        with _writing if is_big else nullcontext(), self._store.write() as transaction:
            locks.take(transaction.connection, shared=[locks.BLOBS])
            # Sorted, so that two writers of the same blobs cannot deadlock.
            rows = [
                {"reference": reference, "part": part, "used_at": transaction.now, "content": content}
                for reference, content in sorted(contents.items())
            ]
            put = upsert(transaction.connection, blobs).on_conflict_do_update(
                index_elements=["reference", "part"], set_={"used_at": transaction.now}
            )
            execute_binary(transaction.connection, put.values(rows))


def put_spooled(store: Store, spool: "BlobSpool") -> None:
    writer = BlobWriter(store)
    for reference in spool:
        writer.put(reference, spool.get(reference))
    writer.flush()


def _parts(chunks: folders.Chunks) -> Iterator[bytes]:
    """At least one, which is empty if the content is."""
    part = BytesIO()
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            if part.tell() == _PART_BYTES:
                yield part.getvalue()
                part = BytesIO()
            rest = rest[part.write(rest[: _PART_BYTES - part.tell()]) :]
    yield part.getvalue()


def stream_blob(store: Store, reference: str) -> Iterator[bytes]:
    """Raises NotFound at once. No connection is held between parts, so a slow reader keeps nobody waiting."""
    blob = folders.blob_of(reference)
    # Most blobs are small, and come with the answer to the first question.
    if_small = case((func.length(blobs.c.content) <= bounds.CHUNK_BYTES, blobs.c.content))
    of_parts = select(blobs.c.part, if_small).where(blobs.c.reference == blob)
    with store.read() as connection:
        parts: dict[int, bytes | None] = dict(connection.execute(of_parts).all())
    if 0 not in parts:
        raise _not_found(blob)
    return (
        _read_part(store, blob, number) if content is None else content
        for number, content in sorted(parts.items())
    )


def read_blob(store: Store, reference: str) -> bytes:
    content = BytesIO()
    content.writelines(stream_blob(store, reference))
    return content.getvalue()


def blob_size(store: Store, reference: str) -> int:
    blob = folders.blob_of(reference)
    of_parts = select(blobs.c.part, func.length(blobs.c.content)).where(blobs.c.reference == blob)
    with store.read() as connection:
        sizes: dict[int, int] = dict(connection.execute(of_parts).all())
    if 0 not in sizes:
        raise _not_found(blob)
    return sum(sizes.values())


def _read_part(store: Store, blob: str, number: int) -> bytes:
    wanted = select(blobs.c.content).where(blobs.c.reference == blob, blobs.c.part == number)
    with _reading, store.read() as connection:
        rows = execute_binary(connection, wanted)
    if not rows:
        raise _not_found(blob)
    content: bytes = rows[0][0]
    return content


def _not_found(blob: str) -> NotFound:
    return NotFound(f"{blob!s:.100} is not in the store")


def with_contents(store: Store, references: Iterable[str]) -> set[str]:
    """Those of the references that are in the store, and all that they hold."""
    found: set[str] = set()
    level = _present(store, references)
    while level:
        found |= level
        named = {inner for each in level for inner in contents_of(each, partial(stream_blob, store))}
        found |= {each for each in named if each.startswith("file:")}
        level = _present(store, named - found)
    return found


def _present(store: Store, references: Iterable[str]) -> set[str]:
    present = set()
    remaining = iter(references)
    while batch := list(islice(remaining, 500)):
        with store.read() as connection:
            heads = select(blobs.c.reference).where(blobs.c.reference.in_(batch), blobs.c.part == 0)
            present |= set(connection.scalars(heads))
    return present
