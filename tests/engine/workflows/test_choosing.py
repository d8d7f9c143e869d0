"""A gate with `choose`."""

import shlex

import pytest

from dispatch import BadInput, Refused

DRAFT = """
from pathlib import Path
assert card.item != "b" or Path(card.params["marks"]).with_name("release").exists(), "no idea"
card.attach("notes", card.item.encode())
output = card.item.upper() + card.inputs.get("feedback", "")
"""
DRAFTS = {"id": "drafts", "for_each": ["a", "b", "c"], "on_failure": "continue", "code": DRAFT}
PICK = {"id": "pick", "type": "human_gate", "choose": "drafts.output"}
USE = {
    "id": "use",
    "inputs": {"text": "pick.output", "notes": "pick.artifacts.notes"},
    "code": "output = card.inputs['text'] + card.fetch(card.inputs['notes']).read_text()",
}


def test_its_output_is_the_entry_and_a_failed_item_keeps_its_number(board, work):
    run = work.finish(board, DRAFTS, PICK, USE)
    choices = run.card("pick").choices
    assert [(each.number, each.card, each.value) for each in choices] == [
        (0, "drafts/0", "A"),
        (1, "drafts/1", None),
        (2, "drafts/2", "C"),
    ]
    refusals = {
        None: "needs a choice",
        1: r"cannot be chosen.*no idea.*Choose 0 or 2",
        3: "has no choice 3",
        -1: "has no choice -1",
        "2": "whole number",
    }
    for choice, message in refusals.items():
        with pytest.raises(BadInput, match=message):
            run.approve("pick", choice=choice)

    run.approve("pick", choice=2, by="ana")
    run.wait(120)
    assert (run.output("pick"), run.output("use"), run.card("pick").summary) == (
        "C",
        "Cc",
        "Choice 2, by ana",
    )


def test_the_commands_show_the_choices_and_how_to_answer(project, work):
    printed = project.run("submit", *work.arguments(DRAFTS, PICK), "--wait", code=3).stdout
    (run,) = project.json("inbox")
    hint = run["questions"][0]["command"]
    shown = project.run("show", "last", "pick").stdout
    assert hint in printed and hint in shown
    assert "Choice 0  drafts/0\n| A\n\nChoice 1  drafts/1\nCannot be chosen: CODE_RAISED" in shown
    assert "--choice 0" in project.run("approve", "last", "pick", code=2).stderr
    answered = project.json(*shlex.split(hint.replace("--choice N", "--choice 0"))[1:], "--wait")
    assert answered["cards"][1]["output"] == "A"


def test_a_list_that_changed_since_it_was_shown_is_refused(board, work):
    run = work.finish(board, DRAFTS, PICK)
    seen = run.card("pick").subject
    work.release()
    run.retry(errors=True)
    run.wait(120)
    with pytest.raises(Refused, match="other than what you saw"):
        run.approve("pick", choice=0, subject=seen)
    run.approve("pick", choice=1, subject=run.card("pick").subject)
    run.wait(120)
    assert run.output("pick") == "B"


def test_all_the_choices_can_be_sent_back(board, work):
    run = work.finish(board, DRAFTS, PICK | {"revise": {"stage": "drafts"}}, USE)
    run.reject("pick", needs_changes=True, note="!")
    run.wait(120)
    assert [each.card for each in run.card("pick").choices] == [f"pick/try-2/{number}" for number in range(3)]
    assert run.card("pick").why.startswith("needs a person's approval for pick/try-2")
    run.approve("pick", choice=0)
    run.wait(120)
    assert run.output("use") == "A!a"


def test_each_item_of_a_fan_out_can_have_a_choice_of_its_own(board, work):
    workflow, roles = work.files(DRAFTS | {"for_each": "item"}, PICK)
    rows = {
        "id": "rows",
        "for_each": [["a", "c"], ["d", "e"]],
        "stages": workflow["stages"],
        "result": "pick.output",
    }
    run = board.submit({"stages": [rows]}, roles)
    run.wait(120)
    assert run.card("rows/1/pick").choices[0].card == "rows/1/drafts/0"
    for number in (0, 1):
        run.approve(f"rows/{number}/pick", choice=number)
    run.wait(120)
    assert run.output("rows") == ["A", "E"]


@pytest.mark.parametrize(
    ("output", "code"),
    [("'text'", "NOT_A_LIST"), ("[]", "NO_CHOICES"), ("[None]", "NO_CHOICES"), ("[0] * 1001", "BAD_INPUT")],
)
def test_with_nothing_to_choose_it_fails_and_does_not_wait(board, work, output, code):
    run = work.finish(board, {"id": "drafts", "code": f"output = {output}"}, PICK)
    assert run.card("pick").error.code == code


def test_a_plain_gate_takes_no_choice_and_only_a_gate_can_choose(board, work):
    run = work.finish(board, {"id": "go", "type": "human_gate"})
    with pytest.raises(BadInput, match="takes no choice"):
        run.approve("go", choice=0)
    with pytest.raises(BadInput, match="choose: does not apply"):
        work.submit(board, DRAFTS, {"choose": "drafts.output"})
    with pytest.raises(BadInput, match='Did you mean "drafts"'):
        work.submit(board, DRAFTS, PICK | {"choose": "draft.output"})
    with pytest.raises(BadInput, match="put them in a group"):
        work.submit(board, DRAFTS, PICK | {"choose": ["drafts.output"]})


def test_a_dry_run_plans_past_it(board, work):
    run = work.finish(board, DRAFTS, PICK, USE, mode="dry-run")
    assert (run.summary().status, run.output("pick")["choose"]) == ("planned", "drafts.output")


def test_a_mock_that_cannot_know_the_list_offers_one_choice(board, work):
    use = {"inputs": {"text": "pick.output.text"}}
    run = work.finish(board, {"id": "drafts"}, PICK | {"choose": "drafts.output.ideas"}, use, mode="mock")
    run.approve("pick", choice=0)
    assert run.wait(120).status == "completed"
