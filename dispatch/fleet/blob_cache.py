"""The small blobs that a node has read lately. Runs of one project mostly have the same files in their snapshots."""

import threading
from collections import OrderedDict

from dispatch.model import bounds
from dispatch.snapshots import folders

_LARGEST_BLOB_BYTES = bounds.MB
_TOTAL_BYTES = 32 * bounds.MB


class BlobCache:
    """A blob is named by its hash, so what is kept here cannot go stale."""

    def __init__(self, read: folders.Get) -> None:
        self._read = read
        # The one that was used longest ago comes first.
        self._contents: OrderedDict[str, bytes] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, reference: str) -> bytes:
        with self._lock:
            if reference in self._contents:
                self._contents.move_to_end(reference)
                return self._contents[reference]
        content = self._read(reference)
        if len(content) <= _LARGEST_BLOB_BYTES:
            self._keep(reference, content)
        return content

    def _keep(self, reference: str, content: bytes) -> None:
        with self._lock:
            # Another thread may have read it too.
            if reference in self._contents:
                return
            self._contents[reference] = content
            self._bytes += len(content)
            while self._bytes > _TOTAL_BYTES:
                _, oldest = self._contents.popitem(last=False)
                self._bytes -= len(oldest)
