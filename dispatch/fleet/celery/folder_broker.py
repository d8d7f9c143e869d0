"""The broker with no set-up: a kombu transport in which a queue is a folder and a message is a file.

kombu's own filesystem transport writes messages in place and takes them through the system's
temporary folder. Here both steps are one rename, so no reader sees half a message.
"""

import os
import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads


class FolderChannel(virtual.Channel):  # type: ignore[misc]
    def _folder(self, queue: str) -> Path:
        return Path(self.connection.client.transport_options["folder"]) / queue

    def _waiting(self, queue: str) -> list[str]:
        try:
            return [name for name in os.listdir(self._folder(queue)) if name.endswith(".msg")]  # noqa: PTH208
        except FileNotFoundError:
            return []

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        file = self._folder(queue) / f"{time.time_ns()}-{uuid.uuid4().hex}.new"
        # Not `parents`, which would make a project that has been moved again in its old place.
        for folder in (file.parent.parent, file.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        file.write_text(dumps(message))
        file.rename(file.with_suffix(".msg"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for name in self._waiting(queue):
            file = self._folder(queue) / name
            # Another node may get there first, and a crash may have left an empty file.
            with suppress(FileNotFoundError, ValueError):
                taken = file.rename(file.with_suffix(".taken"))
                text = taken.read_text()
                taken.unlink()
                return loads(text)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._waiting(queue))


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = FolderChannel
    driver_type = driver_name = "folder"
    polling_interval = 0.025

    def drain_events(self, connection: Any, timeout: float | None = None) -> Any:
        # Celery takes up a new queue only between these calls, and would ask for two seconds.
        return super().drain_events(connection, min(timeout or 0.05, 0.05))
