"""Blocks as HTML: a part of a page of the web board, or a whole file."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from numbers import Number

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dispatch.model.wording.plurals import counted
from dispatch.rendering import formats, graph_layout, transcripts
from dispatch.views import Block, Link

_STYLE_SHEETS = ("base.css", "blocks.css")

# A score or a cost that a view has already formatted.
_FIGURE = re.compile(r"[-+$]?\d[\d,]*\.\d+")


def template_environment(*more_templates: BaseLoader) -> Environment:
    """Jinja, with escaping on, and with the macros and filters that show users' values."""
    environment = Environment(
        loader=ChoiceLoader([*more_templates, PackageLoader("dispatch.rendering")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "as_json": formats.as_json,
        "clip": formats.clip,
        "count": counted,
        "data_url": formats.data_url,
        "diff_lines": formats.diff_lines,
        "kind": lambda block: type(block).__name__,
        "number": formats.number,
        "plain": formats.plain,
    }
    environment.globals |= {
        "arrows_of": lambda vertices: {vertex.name: vertex.after for vertex in vertices},
        "lay_out": graph_layout.lay_out,
        "numeric_columns": _numeric_columns,
        "turns": transcripts.turns,
    }
    return environment


def html_for_board(
    blocks: Iterable[Block], link_url: Callable[[Link], str], query: Mapping[str, str]
) -> Markup:
    """Links and choices work, and long content is cut so that the page stays quick."""
    return _render(blocks, link_url, query, at_most=lambda limit: limit)


def html_report(title: str, blocks: Iterable[Block], *, wide: bool = False) -> str:
    """A whole page that needs no server and no other file. A link is only its text."""
    static = files("dispatch.rendering") / "static"
    style = "\n".join((static / name).read_text("utf-8") for name in _STYLE_SHEETS)
    content = _render(blocks, None, {}, at_most=lambda limit: sys.maxsize)
    page = _templates.get_template("report.html")
    return page.render(title=title, style=Markup(style), content=content, wide=wide)


def _render(
    blocks: Iterable[Block],
    link_url: Callable[[Link], str] | None,
    query: Mapping[str, str],
    at_most: Callable[[int], int],
) -> Markup:
    template = _templates.get_template("blocks.html")
    html = template.render(blocks=list(blocks), link_url=link_url, query=query, at_most=at_most)
    return Markup(html.strip())


def _numeric_columns(rows: Sequence[Sequence[object]]) -> set[int]:
    """The positions of the columns that hold numbers and nothing else. They are aligned to the right."""
    with_numbers, with_others = set(), set()
    for row in rows:
        for position, value in enumerate(row):
            if isinstance(value, Number) or (isinstance(value, str) and _FIGURE.fullmatch(value)):
                with_numbers.add(position)
            elif value not in (None, "", "-"):
                with_others.add(position)
    return with_numbers - with_others


_templates = template_environment()
