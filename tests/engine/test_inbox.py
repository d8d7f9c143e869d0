import shlex

from tests.support.waiting import until

PERSON = {"adapter": "manual"}


def test_the_inbox_has_a_gate_beside_a_running_branch_and_its_command_answers_it(project, board, work):
    gate = {"id": "review", "type": "human_gate", "prompt": "Ship it?\x1b[2J\rdispatch cancel last"}
    run = work.submit(board, gate, {"code": "wait_for(card, 'release')"})
    until(board.questions)
    assert project.run("inbox").stdout.splitlines() == [
        f"{run.id}  {run.summary().workflow_id}  running",
        "  review (approval)",
        "    | Ship it?\ufffd[2J",
        "    | dispatch cancel last",
        f"    dispatch show {run.id} review",
        f"    dispatch approve {run.id} review",
    ]
    project.run(*shlex.split(board.questions()[0].questions[0].command)[1:])
    assert board.questions() == board.questions(run.id) == []
    work.release()


def test_the_inbox_counts_what_it_does_not_show_and_asks_once_for_a_budget(project, board, work):
    labelling = {
        "id": "label",
        "role": "person",
        "params": {"instruction": "Label it"},
        "for_each": [1, 2, 3],
    }
    asking = work.finish(board, labelling, person=PERSON)
    held = work.finish(
        board, {"code": "1", "for_each": [1, 2]}, evaluate={"cost_per_card_usd": 2}, budget_usd=1
    )
    first, second = board.questions(limit_per_run=2)
    assert (first.run_id, first.question_count, len(first.questions)) == (asking.id, 3, 2)
    assert first.questions[1].command == f"dispatch complete {asking.id} label/1 --evidence FILE"
    assert first.questions[1].question == "Label it"
    assert [each.command for each in second.questions] == [f"dispatch retry {held.id} --budget-usd N"]
    assert f"and 1 more: dispatch inbox {asking.id} --limit 3" in project.run("inbox", "--limit", 2).stdout
