"""A record of the steps taken, so that the loop can stop at every wait and resume on any node.

Each call of the worker runs the loop from its start. A step that has been taken returns what it returned then,
so the loop takes the same path, and arrives at the first step that has not.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from dispatch import Context
from workers.meta_harness.refine.state import JOURNAL, Refinement

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)


class Journal:
    def __init__(self, card: Context) -> None:
        self._card = card
        self._records = card.records(JOURNAL)
        self._prefix = f"{card.path}/"
        self._taken: dict[str, Any] = {
            key.removeprefix(self._prefix): value for key, value in self._records.scan(self._prefix)
        }

    def __contains__(self, step: str) -> bool:
        return step in self._taken

    def once(self, step: str, take: Callable[[], T]) -> T:
        """The JSON value of `take`, which is called again only if it raises."""
        if step not in self._taken:
            self._taken[step] = self._records.put(self._prefix + step, take())
        return cast(T, self._taken[step])

    def once_as(self, model: type[ModelT], step: str, take: Callable[[], ModelT]) -> ModelT:
        """`once`, for a value that is a pydantic model."""
        return model.model_validate(self.once(step, lambda: take().model_dump()))

    def say(self, step: str, text: str) -> None:
        """A line of the card's log, which `dispatch refine` shows as it comes."""

        def log() -> bool:
            self._card.log(text)
            return True

        self.once(f"said/{step}", log)

    def warn(self, state: Refinement, step: str, warning: str) -> None:
        state.warnings.append(warning)
        self.say(step, f"warning: {warning}")

    def publish(self, step: str, state: Refinement) -> None:
        """Records the state. The board and the command show the newest."""
        self.once(f"standing/{step}", state.model_dump)

    def scan_shared(self, namespace: str, prefix: str) -> Iterator[tuple[str, Any]]:
        """The records that all runs of the store share."""
        return self._card.records(namespace, shared=True).scan(prefix)
