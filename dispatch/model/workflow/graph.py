"""The stages of a workflow, as a graph with no cycle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any


class StageGraph:
    def __init__(self, dependencies: Mapping[str, Sequence[str]]) -> None:
        self._dependencies = dependencies
        self._dependents = defaultdict(list)
        for name, before in dependencies.items():
            for each in before:
                self._dependents[each].append(name)
        # Each stage comes after those that it depends on.
        self.order = list(TopologicalSorter(dependencies).static_order())

    def upstream(self, stages: Iterable[str]) -> set[str]:
        """These stages, and all that they depend on."""
        return _reachable(stages, self._dependencies)

    def downstream(self, stages: Iterable[str]) -> set[str]:
        """These stages, and all that depend on them."""
        return _reachable(stages, self._dependents)

    def loop(self, revised: str, reviser: str) -> set[str]:
        """The two stages, and those on any way from one to the other."""
        return self.downstream([revised]) & self.upstream([reviser])

    def between(self, revised: str, reviser: str) -> list[list[Any]]:
        """The stages inside a loop, in order, each with its dependencies in that loop."""
        loop = self.loop(revised, reviser)
        return [
            [stage, [each for each in self._dependencies[stage] if each in loop]]
            for stage in self.order
            if stage in loop and stage not in (revised, reviser)
        ]


def _reachable(starts: Iterable[str], links: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(links.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
