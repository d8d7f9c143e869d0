"""The report's folder: report.md, its chart, and the same facts as JSON."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from dispatch.views import Block, Diff, Facts, Figure, Graph, Note, Table, Vertex
from workers.meta_harness.refine.state import Refinement
from workers.meta_harness.refine.view import blocks

_CHART = "score-by-round.svg"
_MARKUP = re.compile(r"[\\`*\[\]<>|~&]|(?<![^\W_])_|_(?![^\W_])")


def write_report(refinement: Refinement, folder: Path) -> list[Path]:
    parts = [f"# Refinement {refinement.run_id}"]
    files = {"refinement.json": refinement.model_dump_json(indent=2) + "\n"}
    for block in blocks(refinement):
        if isinstance(block, Figure):
            files[_CHART] = block.svg
        parts += [_text(block)] if isinstance(block, Note) else [f"## {block.title}", _markdown(block)]
    files["report.md"] = "\n\n".join(parts) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", "replace")
    return [folder / name for name in files]


def _markdown(block: Block) -> str:
    match block:
        case Facts():
            return "\n".join(f"- {label}: {_text(value)}" for label, value in block.values.items())
        case Table():
            rows = [block.columns, ["---"] * len(block.columns), *block.rows]
            return "\n".join(f"| {' | '.join(map(_text, row))} |" for row in rows)
        case Diff():
            # An indented block cannot be closed by anything in it.
            return textwrap.indent(block.text.rstrip("\n"), "    ")
        case Graph():
            return "\n".join(_tree(block.vertices, [], 0))
    return f"![{_CHART}]({_CHART})"


def _tree(vertices: Sequence[Vertex], after: list[str], depth: int) -> Iterator[str]:
    for vertex in vertices:
        if list(vertex.after) == after:
            yield f"{'  ' * depth}- {vertex.name}: {vertex.detail}"
            yield from _tree(vertices, [vertex.name], depth + 1)


def _text(cell: object) -> str:
    """A proposer's words stay words, on one line: no link, image or HTML comes of them."""
    text = cell.text if isinstance(cell, Note) else "" if cell is None else str(cell)
    return _MARKUP.sub(lambda found: "\\" + found[0], " ".join(text.split()))
