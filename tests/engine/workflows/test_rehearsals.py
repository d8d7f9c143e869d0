"""What a mock made up never drives live work."""

import json

import pytest

from dispatch import BadInput
from tests.engine.work import states

MOCK = {"mode": "mock"}
made_up = {"id": "made_up", "role": "echo"}
publish = {"id": "publish", "role": "quick", "depends_on": ["made_up"]}
gate = {"id": "gate", "type": "human_gate", "depends_on": ["made_up"]}


def with_fixtures(project, *paths):
    for path in paths:
        project.write(f"fixtures/{path}.evidence.json", json.dumps({"summary": "Written by a user."}))
    return MOCK | {"config": {"mock_evidence_dir": "fixtures"}}


@pytest.mark.parametrize(
    "stages",
    [
        [made_up, publish],
        [made_up, gate, publish | {"depends_on": ["gate"]}],
        [made_up | {"for_each": [1]}, publish | {"for_each": [1]}],
        [{"id": "draft", "role": "item"}, made_up | {"revise": {"stage": "draft"}}, publish],
    ],
)
def test_it_is_refused_at_submit_where_that_is_known(board, work, stages):
    with pytest.raises(BadInput, match='would run live after "made_up"'):
        work.submit(board, *stages, echo=MOCK)


def test_a_folder_of_fixtures_counts_only_for_the_stages_that_it_has(project, board, work):
    with pytest.raises(BadInput, match='would run live after "made_up"'):
        work.submit(board, made_up, publish, echo=with_fixtures(project, "another"))
    run = work.finish(board, made_up, publish, echo=with_fixtures(project, "made_up"))
    assert (run.summary().status, run.card("publish").synthesized_from) == ("completed", None)


def test_one_made_up_item_stops_live_work_beyond_a_gate_until_its_role_allows_it(project, any_board, work):
    stages = [made_up | {"for_each": [1, 2]}, gate, publish | {"depends_on": ["gate"]}]
    mock = with_fixtures(project, "made_up/0")
    run = any_board.submit(*work.arguments(*stages, echo=mock)[::2], budget_usd=1)
    run.wait(60)
    assert run.card("gate").why.startswith("[after the synthesized result of made_up/1]")
    run.approve("gate")
    run.wait(60)
    assert (run.card("publish").error.code, work.marks()) == ("AFTER_SYNTHESIZED", [])
    work.arguments(*stages, echo=mock, quick={"allow_synthesized": True})
    run.retry(refresh=True)
    assert (run.wait(60).status, run.card("publish").synthesized_from) == ("completed", "made_up/1")


def test_a_live_checker_does_not_check_a_made_up_try(project, board, work):
    check = {"id": "check", "code": "output = {'passed': False}", "revise": {"stage": "made_up"}}
    run = work.finish(board, made_up, check, echo=with_fixtures(project, "made_up"))
    assert run.card("check/check-2").error.code == "AFTER_SYNTHESIZED"


def test_people_and_reports_go_on_and_show_the_mark(board, work):
    clerk = {"id": "clerk", "role": "person", "depends_on": ["made_up"]}
    report = {"id": "report", "type": "report", "depends_on": ["clerk"]}
    run = work.finish(board, made_up, clerk, report, echo=MOCK, person={"adapter": "manual"})
    assert "synthesized result of made_up" in run.card("clerk").why
    run.complete("clerk", {"summary": "Done."})
    assert run.wait(60).status == "completed"
    assert "Comes after the synthesized result of made" in run.artifact("report", "report.md").decode()


@pytest.mark.parametrize(
    ("rehearsed", "state"), [({"mode": "dry-run"}, "planned"), (MOCK, "failed")], ids=["planned", "made up"]
)
def test_a_card_that_was_cancelled_meanwhile_still_knows_what_it_comes_after(
    project, board, work, rehearsed, state
):
    role = with_fixtures(project, "made_up/other") | rehearsed
    first = {"id": "first", "role": "held"}
    run = work.submit(board, first, made_up | {"for_each": [1], "depends_on": ["first"]}, publish, echo=role)
    run.cancel("publish")
    work.release()
    run.wait(60)
    run.retry()
    run.wait(60)
    assert (states(run)["publish"], work.marks(path="publish")) == (state, [])


def test_text_that_looks_like_a_placeholder_is_not_a_list(board, work):
    text = {"id": "text", "code": "output = '<a.output>'"}
    run = work.finish(board, text, {"role": "echo", "for_each": "text.output"}, echo=MOCK)
    assert run.card("s1").error.code == "NOT_A_LIST"
