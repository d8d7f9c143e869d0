"""Layout, transcripts and the spelling of values."""

import json
import re
from itertools import combinations

import pytest
from hypothesis import given, strategies as st

from dispatch import format_usd
from dispatch.model.fixtures import FIXTURE_SCHEMA
from dispatch.rendering.formats import diff_lines
from dispatch.rendering.graph_layout import HEIGHT, WIDTH, lay_out
from dispatch.rendering.transcripts import TurnPart, turns
from dispatch.web import formats
from tests.web.work import gate, stage


@st.composite
def graphs(draw):
    names = [f"n{number}" for number in range(draw(st.integers(1, 12)))]
    after = {
        name: draw(st.lists(st.sampled_from([*names[:index], "elsewhere"])))
        for index, name in enumerate(names)
    }
    return dict(draw(st.permutations(list(after.items()))))


@given(graphs())
def test_the_arrows_of_a_layout_join_exactly_the_dependencies_and_cross_no_box(after):
    layout = lay_out(after)
    for (x, y), (other_x, other_y) in combinations(layout.boxes.values(), 2):
        assert abs(x - other_x) >= WIDTH or abs(y - other_y) >= HEIGHT
    assert all(
        0 <= x <= layout.width - WIDTH and 0 <= y <= layout.height - HEIGHT for x, y in layout.boxes.values()
    )

    leaves = {(x + WIDTH, y + HEIGHT / 2): name for name, (x, y) in layout.boxes.items()}
    enters = {(x, y + HEIGHT / 2): name for name, (x, y) in layout.boxes.items()}
    drawn = set()
    for numbers, has_head in sorted(
        ([*map(float, re.findall(r"[\d.]+", path))], head) for path, head in layout.arrows
    ):
        source, end = leaves[numbers[0], numbers[1]], (numbers[-3] + numbers[-1], numbers[-2])
        if has_head:
            drawn.add((source, enters[end]))
        else:
            assert not any(
                x + WIDTH == end[0] and y <= end[1] <= y + HEIGHT for x, y in layout.boxes.values()
            )
            leaves[end] = source
    assert drawn == {(each, name) for name, before in after.items() for each in before if each in after}


def test_both_providers_transcripts_read_alike():
    chat = [
        {
            "role": "assistant",
            "content": "Looking.",
            "tool_calls": [{"id": "1", "function": {"name": "ls", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "a.txt"},
    ]
    blocks = [
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "Looking."},
                {"type": "tool_use", "id": "1", "name": "ls", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "a.txt"}]}
            ],
        },
    ]
    expected = [
        [TurnPart("text", "Looking."), TurnPart("call", "{}", "ls")],
        [TurnPart("result", "a.txt", "ls")],
    ]
    assert [turn.parts for turn in turns(chat)] == [turn.parts for turn in turns(blocks)] == expected


_WORDS = st.sampled_from(
    [
        "role",
        "content",
        "type",
        "text",
        "tool",
        "tool_calls",
        "function",
        "name",
        "tool_use",
        "tool_result",
        "id",
    ]
)
_ANY_JSON = st.recursive(
    _WORDS | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(_WORDS, _ANY_JSON, max_size=4), max_size=3))
def test_messages_of_any_shape_become_text(messages):
    found = turns(messages)
    assert len(found) == len(messages)
    assert all(isinstance(part.text, str) for turn in found for part in turn.parts)


def test_a_transcript_is_found_in_an_artifact_and_another_file_of_that_name_is_not(web):
    lines = '\ufeff{"role": "user", "content": "one\u2028line"}\r\n\r\n{"role": "assistant", "content": "hello"}\r\n'
    run = web.finish(
        stage("agent", attach={"log/transcript.jsonl": lines}),
        stage("other", attach={"transcript.json": "{"}),
    )
    assert web.client.get(f"/runs/{run.id}/cards/agent").text.count('class="speaker"') == 2
    other = web.client.get(f"/runs/{run.id}/cards/other")
    assert other.status_code == 200
    assert 'id="transcript"' not in other.text


def test_a_summary_is_left_out_only_if_it_repeats_the_output(web, tmp_path):
    fixture = tmp_path / "tagged.json"
    fixture.write_text(
        json.dumps(
            {"schema_version": FIXTURE_SCHEMA, "summary": "[WARN] two checks failed", "output": {"failed": 2}}
        )
    )
    mocked = web.roles["roles"]["echo"] | {"mode": "mock"}
    mocked["config"] = mocked["config"] | {"mock_evidence_file": str(fixture)}
    stages = [
        stage("tagged", "mocked"),
        stage("short", output=["needle"]),
        stage("cut", output=["needle", *["hay"] * 500]),
    ]
    run = web.board.submit({"stages": stages}, {"roles": web.roles["roles"] | {"mocked": mocked}})
    assert run.wait(120).status == "completed"

    assert "[WARN] two checks failed" in web.client.get(f"/runs/{run.id}/cards/tagged").text
    for name in ("short", "cut"):
        assert web.client.get(f"/runs/{run.id}/cards/{name}").text.count("needle") == 2  # Output and params.


def test_a_long_output_and_a_long_log_are_cut_with_a_word_about_it(web):
    run = web.finish(
        stage("long", output={"text": "x" * 200_000}, log="a line of the log\n" * 60_000 + "the end\n")
    )
    page = web.client.get(f"/runs/{run.id}/cards/long").text
    assert "more characters not shown" in page
    assert "Download all of it" in page
    assert "the end\n</span>" in page
    assert len(page) < 400_000


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-1, "0 ms"),
        (0.25, "250 ms"),
        (0.9999, "1 s"),
        (2.34, "2.3 s"),
        (9.96, "10 s"),
        (59.6, "1 min"),
        (3725, "1 h 2 min"),
        (90000, "1 d 1 h"),
    ],
)
def test_durations(seconds, text):
    assert formats.duration(seconds) == text


@pytest.mark.parametrize(
    ("usd", "text"),
    [
        (None, "unknown"),
        (0, "$0.00"),
        (1e-6, "$0.000001"),
        (0.003, "$0.003"),
        (0.05, "$0.05"),
        (1234.5, "$1,234.50"),
    ],
)
def test_a_small_or_unknown_cost_is_never_shown_as_free(usd, text):
    assert format_usd(usd) == text


def test_a_removed_line_of_dashes_is_not_taken_for_a_file_s_name():
    diff = "--- a/q.sql\n+++ b/q.sql\n@@ -1,2 +1,2 @@\n--- a comment\n select 1\n+++ plus\n"
    assert [kind for kind, _ in diff_lines(diff)] == [
        "file",
        "file",
        "hunk",
        "removed",
        "same",
        "added",
    ]


def test_pages_mark_a_rejected_try(web):
    run = web.finish(stage("draft"), gate("review", "draft", revise={"stage": "draft"}))
    run.reject("review", needs_changes=True, note="Shorter")
    run.wait(60)
    run.approve("review")
    run.wait(60)
    assert 'id="replaced"' in web.client.get(f"/runs/{run.id}/cards/draft").text
    assert 'id="replaced"' not in web.client.get(f"/runs/{run.id}/cards/review/try-2").text


def test_a_person_is_told_that_what_they_judge_was_made_up(web):
    run = web.finish(stage("draft"), gate("review", "draft"), mode="mock")
    for page in ("/inbox", f"/runs/{run.id}/cards/review"):
        assert "made up by mock mode" in web.client.get(page).text
    run.cancel()


def test_the_inbox_offers_todays_files_only_where_a_cost_is_unknown(web):
    def offers_refresh(run):
        page = web.client.get(f"/runs/{run.id}/cards/second").text
        assert "Set the budget" in page
        return 'name="refresh" checked' in page

    def two_stages(role, **params):
        return stage("first", role, **params), stage("second", role, more={"depends_on": ["first"]})

    assert not offers_refresh(web.finish(*two_stages("priced", usd=1), budget_usd=1))
    # This role charges nothing, and has no estimate.
    assert offers_refresh(web.finish(*two_stages("failing", times=0), budget_usd=1))
