import pytest

from dispatch import BadInput, Refused
from dispatch.model.errors import Forbidden
from dispatch.model.security.callers import BOARD_TOKEN
from tests.registry.work import outputs, write_roles

PAYMENT = """
parameters: {amount: {type: integer, default: 1}}
stages:
  - {id: draft, role: report}
  - {id: review, type: human_gate, depends_on: [draft], approvers: [ana]}
  - {id: pay, role: report, depends_on: [review], inputs: {amount: parameters.amount}}
  - {id: aside, role: report}
"""


@pytest.fixture
def ana(board):
    return board.tokens.verify(board.tokens.add("ana", "decide"))


@pytest.fixture
def submit(board, project):
    def until_it_rests(workflow):
        run = board.submit(project.write("flow/flow.yaml", workflow), write_roles(project))
        run.wait(120)
        return run

    return until_it_rests


def test_only_an_approvers_token_decides(board, project, submit):
    run = submit(
        PAYMENT.replace("approvers", "choose: parameters.options, approvers").replace(
            "{amount:", "{options: {type: array, default: [a, b]}, amount:", 1
        )
    )
    assert "no token that can decide: ana" in run.warnings[0]
    viewer = board.tokens.verify(board.tokens.add("ana", "view"))
    ben = board.tokens.verify(board.tokens.add("ben", ["decide", "operate"]))

    for by in (None, "ana", viewer, ben, BOARD_TOKEN):
        with pytest.raises(Forbidden):
            run.approve("review", choice=0, by=by)
        with pytest.raises(Forbidden):
            run.reject("review", by=by)
        with pytest.raises(Refused):
            run.complete("review", {"approved": True}, by=by)
    assert run.card("review").next_command.endswith("--token-file FILE")

    board.tokens.revoke("ana")
    file = project.write("token", board.tokens.add("ana", "decide") + "\n")
    project.run("approve", run.id, "review", "--choice", 1, "--token-file", file)
    assert outputs(run)["review"] == "b"
    assert [event.detail["by"] for event in run.events("review") if event.kind == "signalled"] == ["ana"]


@pytest.mark.parametrize("edit", ["", ", approvers: [ana, ben]", ", approvers: [ana], when: 'false'"])
def test_a_retry_asks_the_same_approvers(project, submit, ana, edit):
    run = submit(PAYMENT)
    run.reject("review", by=ana)
    run.wait()
    project.write("flow/flow.yaml", PAYMENT.replace(", approvers: [ana]", edit))

    with pytest.raises(Refused, match="the approvers in"):
        run.retry(refresh=True)
    run.retry()

    assert (run.wait().needs_person, run.card("review").approvers) == (["review"], ["ana"])


def test_a_rerun_asks_the_approvers_again_before_anything_runs_after_their_gate(submit, ana):
    run = submit(PAYMENT)
    run.approve("review", by=ana)
    outputs(run)

    assert "review" in [each.stage for each in run.check_rerun("aside").taken]
    rerun = run.rerun("pay", parameters={"amount": 1000}, by=BOARD_TOKEN)
    assert (rerun.wait().needs_person, rerun.card("pay").state) == (["review"], "todo")


def test_a_rerun_asks_them_again_within_a_group(submit, ana):
    run = submit(
        """
        stages:
          - id: payment
            stages:
              - {id: review, type: human_gate, approvers: [ana]}
              - {id: pay, role: report, depends_on: [review]}
        """
    )
    run.approve("payment/review", by=ana)
    outputs(run)

    assert run.rerun("payment/pay").wait().needs_person == ["payment/review"]


@pytest.mark.parametrize("written", ["approvers: ", "approvers: []", "approvers: [board token]"])
def test_approvers_that_name_no_token_are_refused(project, written):
    with pytest.raises(BadInput, match=r"stages\[0\].approvers"):
        project.board().check(project.write("flow.yaml", f"stages: [{{id: a, type: human_gate, {written}}}]"))
