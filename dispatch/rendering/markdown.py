"""Blocks as Markdown."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from dispatch.rendering.formats import data_url
from dispatch.rendering.transcripts import turns
from dispatch.views import (
    Block,
    Choice,
    Diff,
    Facts,
    Figure,
    Graph,
    Link,
    Note,
    SideBySide,
    Table,
    Text,
    Transcript,
    Vertex,
)

# An underscore within a word is not markup.
_INLINE_MARKUP = re.compile(r"[\\`*\[\]<>|~&]|(?<![^\W_])_|_(?![^\W_])")
# At the start of a line, these signs make a heading, a list or a rule.
_LINE_MARKUP = re.compile(r"^(?=[#+-])|^\d+(?=[.)](?: |$))")
# GitHub would notify @name and link #12, and a backslash stops neither.
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|#(?=\d)")
_ZERO_WIDTH_SPACE = "\u200b"


def markdown_report(
    title: str, blocks: Iterable[Block], figure_url: Callable[[Figure], str] | None = None
) -> str:
    """A figure is embedded, unless `figure_url` says where the caller has saved it. A link is only its text."""
    paragraphs = [f"# {_text(title)}"]
    for block in blocks:
        paragraphs += _paragraphs(block, 2, figure_url or _embedded)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _paragraphs(block: Block, level: int, figure_url: Callable[[Figure], str]) -> Iterator[str]:
    if isinstance(block, Note):
        yield _line(block)
        return
    # Without a heading, an indented block would become part of a list above it, and its text would be markup.
    yield _heading(block.title, level)
    match block:
        case Facts():
            yield "\n".join(f"- {_line(label)}: {_text(value)}" for label, value in block.values.items())
        case Table():
            rows = [block.columns, ["---"] * len(block.columns), *block.rows]
            yield "\n".join(f"| {' | '.join(map(_text, row))} |" for row in rows)
        case Text() | Diff():
            yield _code(block.text)
        case Figure():
            yield f"![{_text(block.title)}]({figure_url(block)})"
        case Graph():
            yield "\n".join(_nested_list(block.vertices))
        case Choice():
            # A view shows its first option until the reader chooses another.
            yield _line(next(iter(block.options.values()), ""))
        case Transcript():
            for turn in turns(block.messages):
                for part in turn.parts:
                    yield _line(f"{turn.role}, {part.kind} {part.tool}")
                    yield _code(part.text)
        case SideBySide():
            for heading, column in block.columns.items():
                yield _heading(heading, level + 1)
                for inner in column:
                    yield from _paragraphs(inner, level + 2, figure_url)


def _nested_list(vertices: Sequence[Vertex]) -> Iterator[str]:
    """Each vertex is listed once, under the first of those that it comes after."""
    names = {vertex.name for vertex in vertices}
    parents = {vertex.name: [name for name in vertex.after if name in names] for vertex in vertices}
    children: dict[str | None, list[Vertex]] = defaultdict(list)
    for vertex in vertices:
        children[next(iter(parents[vertex.name]), None)].append(vertex)

    def items_under(parent: str | None, depth: int) -> Iterator[str]:
        for vertex in children[parent]:
            item = f"{vertex.name}: {vertex.detail}" if vertex.detail else vertex.name
            if others := parents[vertex.name][1:]:
                item += f" (also after {', '.join(others)})"
            yield f"{'  ' * depth}- {_line(item)}"
            yield from items_under(vertex.name, depth + 1)

    return items_under(None, 0)


def _embedded(figure: Figure) -> str:
    return data_url(figure.svg, "image/svg+xml")


def _heading(title: str, level: int) -> str:
    return f"{'#' * min(level, 6)} {_text(title)}".rstrip()


def _code(text: str) -> str:
    # Unlike a fenced block, an indented one cannot be closed by anything in it.
    return textwrap.indent(text.rstrip("\n"), "    ")


def _line(cell: object) -> str:
    """Like `_text`, for the start of a paragraph or of a list item."""
    return _LINE_MARKUP.sub(lambda found: found[0] + "\\", _text(cell))


def _text(cell: object) -> str:
    """The cell on one line, escaped so that no link, image, mention or HTML comes of it."""
    if cell is None:
        return ""
    text = cell.text if isinstance(cell, Note | Link) else str(cell)
    text = _MENTION.sub(lambda found: found[0] + _ZERO_WIDTH_SPACE, text)
    return _INLINE_MARKUP.sub(lambda found: "\\" + found[0], " ".join(text.split()))
