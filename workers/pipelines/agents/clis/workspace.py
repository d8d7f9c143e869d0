"""Lays out the folder in which a CLI agent works."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

import workers
from dispatch import BadInput, Problem
from workers.pipelines.adapters.manifest import Subagent
from workers.pipelines.adapters.session import Session

# The audit log of the adapter's tools, in the workspace.
TOOL_CALLS = "tool-calls.jsonl"
_FENCE_OR_HEADING = re.compile(
    r"^ {0,3}(`{3,}|~{3,}).*?(?:^ {0,3}\1[`~]*[ \t]*$|\Z)|^(#{1,6})(?=[ \t])", re.DOTALL | re.MULTILINE
)


class ToolServer(TypedDict):
    """How a CLI starts an MCP server. Both CLIs use these keys."""

    command: str
    args: list[str]
    env: dict[str, str]


def copy_in(sources: Iterable[Path], folder: Path) -> None:
    """Copy files and folders by their base names. The copies are writable, as a snapshot's files may not be."""
    for source in sources:
        folder.mkdir(parents=True, exist_ok=True)
        target = folder / source.name
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
        for path in [target, *target.rglob("*")]:
            path.chmod(path.stat().st_mode | stat.S_IWUSR)


def add_context(file: Path, session: Session, note: str = "") -> None:
    """Append the adapter's context to the CLI's instructions, which the task's files may have begun."""
    block = [
        f"<!-- hermit:{session.id}:start -->",
        f"## Adapter: `{session.id}`",
        nested(session.context().strip()),
        note,
        f"<!-- hermit:{session.id}:end -->",
    ]
    with file.open("a", encoding="utf-8") as instructions:
        if instructions.tell() > 0:
            instructions.write("\n\n")
        instructions.write("\n\n".join(filter(None, block)) + "\n")


def nested(markdown: str) -> str:
    """With every heading two levels deeper. Code blocks stay as they are."""

    def deeper(found: re.Match[str]) -> str:
        hashes = found[2]
        # Markdown has six levels of headings.
        return "#" * min(len(hashes) + 2, 6) if hashes else found[0]

    return _FENCE_OR_HEADING.sub(deeper, markdown)


def subagents(session: Session, separator: str) -> dict[str, Subagent]:
    """The adapter's subagents under names that a CLI accepts: lowercase words, joined by `separator`."""
    renamed: dict[str, Subagent] = {}
    for agent in session.agents():
        name = separator.join(re.findall(r"[a-z0-9]+", agent["name"].lower()))
        if not name or name in renamed:
            message = f'the subagent "{agent["name"]}" needs a name of its own, made of a-z and 0-9'
            raise BadInput(Problem(message, str(session.root)))
        renamed[name] = agent
    return renamed


def renaming_note(renamed: dict[str, Subagent]) -> str:
    changes = [f"`{agent['name']}` is `{name}`" for name, agent in renamed.items() if agent["name"] != name]
    return f"Subagents have other names here: {', '.join(changes)}." if changes else ""


def server_name(session: Session) -> str:
    return session.id.replace("-", "_")


def tool_server(session: Session, workspace: Path) -> ToolServer:
    """How a CLI starts the adapter's tools."""
    import_path = [Path(workers.__file__).parents[1], *filter(None, sys.path)]
    return {
        "command": sys.executable,
        # With -P, Python imports nothing that the agent writes in its workspace.
        "args": [
            "-Pm",
            "workers.pipelines.adapters.serve",
            str(session.root),
            str(workspace / TOOL_CALLS),
        ],
        "env": {"PYTHONPATH": os.pathsep.join(map(str, import_path))},
    }
