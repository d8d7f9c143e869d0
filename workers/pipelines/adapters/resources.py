"""What a Session can hand to tools that take `_resources`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dispatch.files import read_text

_PAGE_CHARS = 30_000


@dataclass(frozen=True)
class EvidenceFolder:
    """A folder in which tools may keep records."""

    root: Path


@dataclass(frozen=True)
class LearningMaterial:
    """A folder of earlier runs, which tools may read page by page."""

    root: Path

    def list_records(self) -> list[str]:
        return sorted(str(file.relative_to(self.root)) for file in self.root.rglob("*") if self._holds(file))

    def read(self, address: str, offset: int = 0, limit: int = _PAGE_CHARS) -> dict[str, Any]:
        if not self._holds(self.root / address):
            raise ValueError(f'the learning material has no record "{address}"')
        if offset < 0 or not 0 < limit <= _PAGE_CHARS:
            raise ValueError(f"offset should be 0 or more, and limit between 1 and {_PAGE_CHARS}")
        text = read_text(self.root / address)
        end = offset + limit
        return {
            "source": address,
            "text": text[offset:end],
            "total_chars": len(text),
            "next_offset": end if end < len(text) else None,
        }

    def _holds(self, file: Path) -> bool:
        return file.is_file() and file.resolve().is_relative_to(self.root)
