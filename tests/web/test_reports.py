"""Saved reports, which are made of the same blocks as the board's views."""

import re
from typing import get_args

import pytest
from markdown_it import MarkdownIt
from markupsafe import Markup

from dispatch.rendering import html_report, markdown_report
from dispatch.rendering.html import html_for_board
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

MARKUP = Markup("<script>x</script> ![a](b) *c* | `d`")


def every_block(text):
    blocks = [
        Note(text),
        Facts(text, {text: text}),
        Text("", text),
        Table(text, [text], [[Link(text, "stage")], [Note(text)], [None]]),
        Diff(text, text),
        Choice(text, "show", {"first": text}),
        Transcript(text, [{"role": text, "content": text}]),
        Graph(text, [Vertex("seed"), Vertex(text, ["seed"], text, link=Link(text, "stage"))]),
        SideBySide(text, {text: [Note(text)]}),
        Figure(text, "<svg/>"),
    ]
    assert {type(block) for block in blocks} == set(get_args(Block))
    return blocks


def markdown_as_html(text):
    return MarkdownIt().enable("table").render(markdown_report(text, every_block(text)))


def test_an_html_report_keeps_text_as_text_and_needs_no_other_file():
    page = html_report(MARKUP, every_block(MARKUP))
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href|action)="([^:"]*)', page) == ["data"]
    assert "<form" not in page and "<b>seed</b>" in page


def test_an_html_report_cuts_nothing():
    long = "x" * 60_000 + "end"
    rows = [[f"row {number}"] for number in range(1500)]
    page = html_report("Long", [Table("Rows", ["Name"], rows), Text("Code", long), Facts("", {"Long": long})])
    assert "row 1499" in page and page.count(long) == 2


@pytest.mark.parametrize(
    ("block", "said"),
    [
        (Table("", ["n"], [[number] for number in range(1002)]), "2 rows left out"),
        (Graph("", [Vertex(str(number)) for number in range(303)]), "3 items left out"),
        (Diff("", "+line\n" * 5004), "4 lines left out"),
        (Transcript("", [{"role": "user", "content": "Hello"}] * 405), "5 messages left out"),
        (Text("", "x" * 50_006), "6 more characters not shown"),
    ],
)
def test_the_board_says_what_it_leaves_out_and_a_report_leaves_out_nothing(block, said):
    assert said in html_for_board([block], str, {})
    assert not re.search("left out|not shown", html_report("Long", [block]))


def test_a_markdown_report_has_the_same_elements_whatever_its_text_is():
    def tags(text):
        return re.findall(r"<(\w+)", markdown_as_html(text))

    for text in (MARKUP, "# title", "- item", "1. item", "---", "a\n\n```\n> b", "_a_ ~~b~~"):
        assert tags(text) == tags("plain"), text


def test_a_markdown_report_mentions_no_person_or_issue():
    written = markdown_report("ask @ana, (@org/team) or see #12; pass@1", [])
    assert written == "# ask @\u200bana, (@\u200borg/team) or see #\u200b12; pass@1\n"


def test_a_markdown_graph_lists_a_vertex_with_several_parents():
    graph = Graph("Lineage", [Vertex("a"), Vertex("b", ["gone"]), Vertex("c", ["a", "b"], "merged")])
    assert markdown_report("T", [graph]).endswith("- a\n  - c: merged (also after b)\n- b\n")
