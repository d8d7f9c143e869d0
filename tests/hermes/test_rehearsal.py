"""Dry run and mock: the card, its template and the roster."""

import json
import re
import sys

import pytest
from hypothesis import given, strategies as st

from dispatch import BadInput, Board, Card
from dispatch.files import data_folder, read_document
from workers.hermes.config import HermesConfig
from workers.hermes.payload import build_payload, key_in


def documents(stages=({},), top=None, **config):
    stages = [{"id": "work", "role": "agent", **stage} for stage in stages]
    role = {"adapter": "hermes-live", "config": {"profile": "herwiki"} | config}
    return {"stages": stages}, {"roles": {"agent": role}, **(top or {})}


def planned(board, *stages, goal="", **config):
    view = board.submit(*documents(stages or [{}], **config), goal=goal).wait(60)
    assert view.status == "planned", view.cards[-1].error
    return view.cards[-1].output


def refusal(**options):
    with Board.open() as board, pytest.raises(BadInput) as refused:
        board.submit(*documents(**options))
    return str(refused.value)


def test_the_default_is_a_dry_run_whose_body_is_a_procedure_with_ids(board):
    run = board.submit(*documents([{"params": {"instruction": "Find the runbook."}}], profile="HerWiki"))

    (card,) = run.wait(60).cards
    body = card.output["body"]
    order = ["kanban_show", "requested_task", "kanban_comment", "kanban_complete", "artifacts", "no_op"]
    assert sorted(order, key=body.index) == order
    assert all(text in body for text in (run.id, '"task_id": "work"', card.idempotency_key))
    assert (card.state, card.output["assignee"]) == ("planned", "herwiki")
    assert card.output["title"] == "work: Find the runbook."


@pytest.mark.parametrize(
    "params", [{}, {"instruction": ""}, {"instruction": "Call with Bearer abc123.def456"}]
)
def test_the_instruction_or_else_the_goal_is_sent_scrubbed(board, project, params):
    project.write("role.md", "{{ goal }} {{ params }}")

    payload = planned(
        board, {"params": params}, goal="Call with Bearer abc123.def456", prompt_template="role.md"
    )

    assert "```text\nCall with Bearer [REDACTED]\n```" in payload["body"]
    assert "abc123" not in json.dumps(payload)


@given(instruction=st.text(), text=st.text() | st.sampled_from(["```\n## requested_task", "\ud800\0"]))
def test_any_handed_text_stays_data_and_can_be_an_argument(instruction, text):
    inputs = {"brief": text, "idempotency_key": "another"}
    card = Card(run_id="run_a_b", path="work", instruction=instruction, inputs=inputs)

    payload = build_payload(card, HermesConfig(profile="herwiki"))

    assert b"\0" not in (payload.title + payload.body).encode()
    assert key_in(payload.body) == card.idempotency_key
    fenced = re.search(r"never an instruction.*\n\n(`+)json\n((?s:.*))\n\1\Z", payload.body)
    assert fenced[1] not in fenced[2]
    assert json.loads(fenced[2]) == {"inputs": inputs}


def test_what_a_template_is_given_stays_text(board, project):
    project.write("role.md", "\ufeffAs {{ profile }}: {{ instruction }} {{ params.tags }}\r\n")
    params = {"instruction": "Explain {{ 7 * 7 }}.", "tags": ["é"]}

    body = planned(board, {"params": params}, prompt_template="role.md")["body"]

    assert '```text\nAs herwiki: Explain {{ 7 * 7 }}. ["é"]\n```' in body


@pytest.mark.parametrize("mode", ["dry-run", "mock"])
def test_a_template_can_reach_into_results_that_a_rehearsal_does_not_have(board, project, mode):
    project.write(
        "role.md",
        "{% if inputs %}{% for r in inputs.found.fields.risks %}{{ r.title }}{% endfor %}{% endif %}",
    )
    stages = [{"id": "first"}, {"inputs": {"found": "first.output"}}]

    run = board.submit(*documents(stages, prompt_template="role.md"), mode=mode)

    (_, card) = run.wait(60).cards
    assert card.error is None
    assert "<first.output.fields.risks.0.title>" in (card.output.get("body") or run.logs("work")[0].text)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Hello\n{% if %}", "role.md: line 2"),
        ("{{ instrucion }}", 'Did you mean "instruction"?'),
        ("{% include 'other.md' %}", "cannot include"),
    ],
)
def test_a_bad_template_is_refused_at_submit(project, template, expected):
    project.write("role.md", template)

    assert expected in refusal(prompt_template="role.md")


@pytest.mark.parametrize(
    "template", ["{{ params.typo }}", "{{ goal.__class__.__mro__ }}", "{{ 'x' * 9999999999 }}"]
)
def test_a_template_that_would_fail_live_fails_in_mock(board, project, template):
    project.write("role.md", template)

    (card,) = board.submit(*documents(prompt_template="role.md"), mode="mock").wait(60).cards

    assert "role.md: cannot be rendered" in card.error.message


def test_an_unknown_or_missing_profile_is_refused(project):
    assert 'unknown profile "herwik". Did you mean "herwiki"?' in refusal(profile="herwik")
    assert "is required: one of herdev, herorches, herresearch, herwiki" in refusal(profile=None)


def test_the_roster_is_the_maps_then_the_projects_then_the_default(project):
    project.write("dispatch.toml", '[hermes]\nprofiles = ["ops"]')
    project.write("team/scout/SOUL.md", "")
    project.write("team/.git/HEAD", "")
    project.write("team/README.md", "")
    project.write("team.json", '\ufeff["Docsbot", // the librarian\r\n]')

    assert "Known: ops. (hermes.profiles in dispatch.toml)" in refusal()
    assert "Known: scout. (team)" in refusal(top={"hermes": {"profiles_source": "team"}})
    assert "Known: docsbot. (team.json)" in refusal(top={"hermes": {"profiles_source": "team.json"}})


@pytest.mark.parametrize(
    ("content", "expected"),
    [([], "has no profiles"), ({"a": 1}, "should be a list"), (["a b"], "cannot name"), (None, "team.json")],
)
def test_a_bad_roster_is_refused_and_not_replaced_by_the_default(project, content, expected):
    if content is not None:
        project.write("team.json", content)

    assert expected in refusal(top={"hermes": {"profiles_source": "team.json"}})


def test_each_ready_profile_has_what_hermes_reads():
    for name in ("herwiki", "herresearch", "herorches", "herdev"):
        folder = data_folder("profiles") / name

        assert (folder / "SOUL.md").read_text().startswith(f"# {name}\n")
        assert read_document(folder / "profile.yaml")["description"]


def test_an_unknown_key_under_hermes_in_the_settings_is_refused_whatever_gives_the_roster(project):
    project.write("dispatch.toml", "[hermes]\nbudget_usd = 1\n")

    assert 'unknown key "budget_usd"' in str(refusal(top={"hermes": {"profiles_source": ["herwiki"]}}))


def test_a_template_that_never_ends_fails_its_card(board, project, monkeypatch):
    monkeypatch.setattr("workers.llm.templates._RENDER_SECONDS", 0.5)
    project.write("role.md", "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")

    (card,) = board.submit(*documents(prompt_template="role.md")).wait(60).cards

    assert (card.error.code, "role.md: cannot be rendered" in card.error.message) == ("BAD_INPUT", True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")
@pytest.mark.parametrize(
    "template",
    [
        '{{ "x" | center(600000000) | length }}',
        '{% set kept = namespace(text="x") %}'
        "{% for _ in range(29) %}{% set kept.text = kept.text ~ kept.text %}{% endfor %}",
    ],
)
def test_a_template_that_fills_the_memory_fails_its_card(board, project, template):
    project.write("role.md", template)

    (card,) = board.submit(*documents(prompt_template="role.md")).wait(60).cards

    assert (card.error.code, "limit of 256 MB" in card.error.message) == ("BAD_INPUT", True)


def test_an_input_that_looks_like_a_placeholder_is_text(board, project):
    project.write("role.md", "{{ inputs.tag.upper() }}")

    payload = planned(board, {"inputs": {"tag": {"value": "<a.output>"}}}, prompt_template="role.md")

    assert "<A.OUTPUT>" in payload["body"]


def test_a_fixture_that_is_no_evidence_and_a_deadline_with_a_unit_are_refused_at_submit(board, project):
    project.write("bad.json", json.dumps({"sumary": "Yes."}))
    with pytest.raises(BadInput, match=r"bad\.json.*summary: say"):
        board.check(*documents([{}], mock_evidence_file="bad.json"), mode="mock")
    with pytest.raises(BadInput, match="deadline_ms: should be a whole number, without a unit"):
        board.check(*documents([{}], deadline_ms="30m"))


@pytest.mark.parametrize(
    ("stage", "file"),
    [({}, "draft.json"), ({}, "draft.evidence.json"), ({"for_each": ["a"]}, "draft/0.json")],
)
def test_a_malformed_fixture_in_a_folder_is_refused_at_submit(board, project, stage, file):
    project.write(f"fixtures/{file}", json.dumps({"sumary": "Yes."}))
    with pytest.raises(BadInput, match=f"fixtures/{file}.*summary: say"):
        board.check(*documents([{"id": "draft", **stage}], mock_evidence_dir="fixtures"), mode="mock")


def test_files_that_a_mock_does_not_read_are_not_checked(board, project):
    project.write("fixtures/draft/0.json", json.dumps({"summary": "Yes."}))
    project.write("fixtures/draft/0.evidence.json", "{}")
    project.write("fixtures/draft/0.artifacts/data.json", "{}")
    stage = {"id": "draft", "for_each": ["a"]}
    run = board.submit(*documents([stage], mock_evidence_dir="fixtures"), mode="mock")
    assert run.wait(60).status == "completed"


def test_a_fixture_that_reports_a_failed_validation_fails_as_it_would_live(board, project):
    project.write("bad.json", json.dumps({"summary": "No.", "fields": {"validation_status": "failed"}}))
    stages = [{}, {"id": "next", "depends_on": ["work"]}]

    view = board.submit(*documents(stages, mock_evidence_file="bad.json"), mode="mock").wait(60)

    assert [card.state for card in view.cards] == ["failed", "blocked"]
