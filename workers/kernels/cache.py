"""Values that are written once: the store's records or, away from the fleet, a dictionary."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol


class RecordStore(Protocol):
    def get(self, key: str) -> Any: ...

    def put(self, key: str, value: Any) -> Any:
        """Returns what is now stored, which is the earlier value if the key had one."""

    def scan(self, prefix: str = "") -> Iterator[tuple[str, Any]]: ...


class MemoryRecords:
    def __init__(self, content: Iterable[tuple[str, Any]] = ()) -> None:
        self._content = dict(content)

    def get(self, key: str) -> Any:
        return self._content.get(key)

    def put(self, key: str, value: Any) -> Any:
        return self._content.setdefault(key, value)

    def scan(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        return iter([(key, value) for key, value in self._content.items() if key.startswith(prefix)])
