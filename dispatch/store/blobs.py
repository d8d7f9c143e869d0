"""Content by hash: snapshots, folders and artifacts."""

from collections.abc import Collection, Iterable
from itertools import islice

from sqlalchemy import select

from dispatch.model import bounds
from dispatch.model.errors import NotFound
from dispatch.snapshots import folders
from dispatch.store.sql import locks
from dispatch.store.sql.database import upsert
from dispatch.store.store import Store
from dispatch.store.tables import blobs

# No transaction writes much more than this.
_PART_BYTES = 4 * bounds.MB
# `prune` spares blobs that were put within a day, as their run may not be stored yet.
GRACE_SECONDS = 24 * 3600


class BlobWriter:
    """Gathers small blobs into few transactions. Call `flush` before anything refers to them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending: dict[str, bytes] = {}
        self._size = 0

    def put(self, reference: str, content: bytes) -> None:
        self._pending[reference] = content
        self._size += len(content)
        if self._size >= _PART_BYTES or len(self._pending) >= 500:
            self.flush()

    def flush(self) -> None:
        pending, self._pending = self._pending, {}
        self._size = 0
        if not pending:
            return
        recent = self._recently_put(pending)
        needed = {reference: content for reference, content in pending.items() if reference not in recent}
        # Part 0 goes last, as it tells readers that the other parts are there.
        for reference, content in needed.items():
            for start in range(_PART_BYTES, len(content), _PART_BYTES):
                self._write({reference: content[start : start + _PART_BYTES]}, start // _PART_BYTES)
        if needed:
            self._write({reference: content[:_PART_BYTES] for reference, content in needed.items()}, 0)

    def _recently_put(self, references: Collection[str]) -> set[str]:
        """Those that are in the store already, and safe from `prune` for long enough."""
        with self._store.read() as connection:
            since = self._store.now(connection) - GRACE_SECONDS / 2
            recent = select(blobs.c.reference).where(
                blobs.c.reference.in_(references), blobs.c.part == 0, blobs.c.used_at > since
            )
            return set(connection.scalars(recent))

    def _write(self, contents: dict[str, bytes], part: int) -> None:
        with self._store.write() as transaction:
            locks.take(transaction.connection, shared=[locks.BLOBS])
            # Sorted, so that two writers of the same blobs cannot deadlock.
            rows = [
                {"reference": reference, "part": part, "used_at": transaction.now, "content": content}
                for reference, content in sorted(contents.items())
            ]
            put = upsert(transaction.connection, blobs).on_conflict_do_update(
                index_elements=["reference", "part"], set_={"used_at": transaction.now}
            )
            transaction.connection.execute(put, rows)


def read_blob(store: Store, reference: str) -> bytes:
    reference = folders.blob_of(reference)
    with store.read() as connection:
        parts = connection.execute(
            select(blobs.c.part, blobs.c.content).where(blobs.c.reference == reference).order_by(blobs.c.part)
        ).all()
    if not parts or parts[0].part != 0:
        raise NotFound(f"{reference!s:.100} is not in the store")
    return b"".join(part.content for part in parts)


def with_contents(store: Store, references: Iterable[str]) -> set[str]:
    """Those of the references that are in the store, and the files of the folders among them."""
    present = set()
    remaining = iter(references)
    while batch := list(islice(remaining, 500)):
        with store.read() as connection:
            heads = select(blobs.c.reference).where(blobs.c.reference.in_(batch), blobs.c.part == 0)
            present |= set(connection.scalars(heads))
    manifests = (read_blob(store, each) for each in present if each.startswith("folder:"))
    return present | {file for manifest in manifests for file in folders.files_in(manifest).values()}
