"""The ends of a judge's scale, as far as they are known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    lowest: float | None = 0.0
    highest: float | None = 1.0

    @classmethod
    def of(cls, declared: Sequence[float] | None, scores: Iterable[float]) -> "Scale":
        """Without a declared range, scores run from 0 to 1 until one shows that they do not."""
        if declared:
            return cls(*declared)
        seen = [0.0, 1.0, *scores]
        if min(seen) < 0:
            return cls(None, None)
        return cls(0.0, None if max(seen) > 1 else 1.0)

    @property
    def width(self) -> float | None:
        """The largest possible difference between two scores."""
        if self.lowest is None or self.highest is None:
            return None
        return self.highest - self.lowest
