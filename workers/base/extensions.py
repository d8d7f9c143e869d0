"""What to tell a user who names a plug-in that is not installed for Dispatch."""

from collections.abc import Iterable
from importlib.metadata import entry_points

from dispatch import unknown_name

# What a plug-in of each group has to import from us, in place of Kernaut's own classes.
_IMPORTS = {
    "tasks": "Task, Dataset and the evaluators from workers.kernels",
    "baselines": "CandidateBundle from workers.kernels",
    "models": "AssistantReply and RequestedTool from workers.llm",
}


def unknown_extension(kind: str, name: str, known: Iterable[str], group: str) -> str:
    """`group` is tasks, baselines or models, which Kernaut has too."""
    for entry in entry_points(group=f"kernaut.{group}", name=name):
        package = entry.dist.name if entry.dist else "its package"
        return (
            f'the {kind} "{name}" is registered for Kernaut, under "kernaut.{group}". In the pyproject.toml of '
            f'{package}, rename that group of entry points to "dispatch.{group}". In {entry.module}, import '
            f"{_IMPORTS[group]} instead of from kernaut. Then install the package again."
        )
    return unknown_name(kind, name, known)
