"""Starts a run whose workflow a command or a library call has made up, and not a user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, TypedDict, Unpack

from dispatch import Board, CheckReport, GeneratedMap, Mode, Run

RuntimeMap = str | PathLike[str] | Mapping[str, Any]


class RunOptions(TypedDict, total=False):
    """What `dispatch.commands.run_options` gives a command."""

    maps: Sequence[RuntimeMap]
    mode: Mode | None
    key: str | None
    budget_usd: float | None


@dataclass(frozen=True)
class RunRequest:
    """A workflow, and the one role that was made for it from the user's options."""

    workflow: dict[str, Any]
    role: str
    adapter: str
    # Only what the user gave, so that their maps can set the rest.
    config: dict[str, Any]
    # Settings of any role, by its name, that the user's maps may override.
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    goal: str = ""

    def submit(self, board: Board, *, goal: str = "", **options: Unpack[RunOptions]) -> Run:
        return board.submit(
            self.workflow,
            self._maps(options),
            goal=goal or self.goal,
            mode=options.get("mode"),
            key=options.get("key"),
            budget_usd=options.get("budget_usd"),
        )

    def check(self, board: Board, **options: Unpack[RunOptions]) -> CheckReport:
        return board.check(self.workflow, self._maps(options), mode=options.get("mode"))

    def _maps(self, options: RunOptions) -> list[RuntimeMap]:
        """The role comes before the user's maps, so that they can add to it, and after, so that the options hold."""
        own = GeneratedMap(roles={self.role: {"adapter": self.adapter, "config": self.config}})
        return [own, GeneratedMap(roles=self.defaults), *options.get("maps", ()), own]
