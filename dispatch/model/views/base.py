"""What all views have in common."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass
class View:
    """Views are not pydantic models, so that a command which only reads a run need not load pydantic."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """The store may hold more keys than the view has, such as those of a newer version."""
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """So `dict(view)` gives its fields."""
        return iter(vars(self).items())

    def model_dump(self) -> dict[str, Any]:
        """As JSON values. It has pydantic's name, since commands and the web API print both kinds alike."""
        return {name: _dumped(value) for name, value in self}


def _dumped(value: Any) -> Any:
    if isinstance(value, View):
        return value.model_dump()
    if isinstance(value, list):
        return [each.model_dump() if isinstance(each, View) else each for each in value]
    return value
