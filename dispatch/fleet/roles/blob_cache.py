"""The small blobs that a node has read lately. Runs of one project mostly have the same files in their snapshots."""

import threading
from collections import OrderedDict

from dispatch.model import bounds
from dispatch.snapshots import folders

_LARGEST_BLOB_BYTES = bounds.MB
_TOTAL_BYTES = 32 * bounds.MB
# The reference and the bookkeeping, which outweigh a tiny file.
_BYTES_PER_ENTRY = 256


class BlobCache:
    """A blob is named by its hash, so what is kept here cannot go stale."""

    def __init__(self, read: folders.Get) -> None:
        self._read = read
        # The one that was used longest ago comes first.
        self._contents: OrderedDict[str, bytes] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, reference: str) -> folders.Chunks:
        with self._lock:
            if reference in self._contents:
                self._contents.move_to_end(reference)
                return [self._contents[reference]]
        return self._keep_if_small(reference, self._read(reference))

    def _keep_if_small(self, reference: str, chunks: folders.Chunks) -> folders.Chunks:
        content = b""
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size <= _LARGEST_BLOB_BYTES:
                content += chunk
            yield chunk
        if size <= _LARGEST_BLOB_BYTES:
            self._keep(reference, content)

    def _keep(self, reference: str, content: bytes) -> None:
        with self._lock:
            # Another thread may have read it too.
            if reference in self._contents:
                return
            self._contents[reference] = content
            self._bytes += len(content) + _BYTES_PER_ENTRY
            while self._bytes > _TOTAL_BYTES:
                _, oldest = self._contents.popitem(last=False)
                self._bytes -= len(oldest) + _BYTES_PER_ENTRY
