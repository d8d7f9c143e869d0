"""A new try brings its inputs, its folders and the stages up to its reviser along."""

from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from dispatch import BadInput
from dispatch.compiler.documents import LoadedDocument
from dispatch.compiler.workflow.stages import StageReader
from dispatch.validation import Findings
from tests.engine.work import states

# Try n returns n, and a folder whose one file says n.
FIX = """
output = card.inputs.get("previous", {"output": 0})["output"] + 1
(card.workdir / "version").write_text(str(output))
card.attach("code", card.workdir)
"""
READ = 'version = int((card.folder("code") / "version").read_text())\n'
CODE = {"code": "fix.artifacts.code"}

fix = {"id": "fix", "code": FIX}
test = {"id": "test", "code": READ + "output = {'tested': version}", "folders": CODE}
ship = {
    "id": "ship",
    "code": READ + "output = card.inputs | {'code': version, 'looked up': card.result('fix').output}",
    "folders": CODE,
    "inputs": {"fix": "fix.output", "review": "review.output", "test": "test.output.tested"},
}


def shipped(number):
    return dict.fromkeys(["fix", "review", "test", "code", "looked up"], number)


def checker(passes, **more):
    code = READ + (
        "assert version == card.inputs['tested'] == card.inputs['result']['output'] == card.result('fix').output\n"
        f"output = {{'passed': {passes}, 'feedback': 'again'}}"
    )
    inputs = {"tested": "test.output.tested"}
    return {
        "id": "review",
        "code": code,
        "folders": CODE,
        "inputs": inputs,
        "revise": {"stage": "fix"},
        **more,
    }


def gate(**more):
    inputs = {"tested": "test.output.tested"}
    return {"id": "review", "type": "human_gate", "inputs": inputs, "revise": {"stage": "fix"}, **more}


def send_back(run, stage="review"):
    run.reject(stage, needs_changes=True, note="again")
    return run.wait(60)


def approve(run, stage="review"):
    run.approve(stage)
    return run.wait(60)


def test_a_checker_sees_each_try_whole_and_what_follows_gets_the_accepted_one(any_board, work):
    report = {"id": "report", "type": "report", "depends_on": ["ship"]}
    run = work.finish(any_board, fix, test, checker("version == 3"), ship, report)
    assert run.output("ship") == shipped(3)
    assert [card.stage for card in run.cards(parent="review")] == [
        f"review/{key}"
        for key in ["check-1", "try-2", "try-2-test", "check-2", "try-3", "try-3-test", "check-3"]
    ]
    assert (run.output("fix"), run.artifact("fix", "code/version")) == (3, b"3")
    assert (run.card("fix").output, run.card("fix").replaced_by) == (1, "review/try-3")
    assert run.artifact("fix", "code/version", own=True) == b"1"
    assert '"tested": 3' in run.artifact("report", "report.md").decode()


def test_a_gate_shows_a_new_try_beside_its_own_test(board, work):
    run = work.finish(board, fix, test, gate(), ship)
    assert run.card("review").why == "needs a person's approval"
    send_back(run)
    asking = run.card("review")
    assert asking.why == "needs a person's approval for review/try-2"
    assert (asking.details["output"], asking.details["inputs"], asking.inputs) == (
        2,
        {"tested": 2},
        {"tested": 2},
    )
    approve(run)
    assert run.output("ship") == shipped(2)


def test_a_checker_and_a_person_can_both_revise_one_stage(project, board, work):
    check = checker("version % 2 == 0", id="check")
    run = work.finish(board, fix, test, check, gate(depends_on=["check"]), ship)
    assert run.card("review").details["output"] == 2
    send_back(run)
    details = run.card("review").details
    assert (details["output"], details["inputs"], details["of"]) == (
        4,
        {"tested": 4},
        "review/try-2-check/try-2",
    )
    approve(run)
    assert run.output("ship") == shipped(4)
    # The gate's own try, review/try-2, was rejected by the checker.
    assert run.card("fix").replaced_by == "review/try-2-check/try-2"
    assert run.artifact("fix", "code/version") == b"4"
    run.export(exported := project.folder.parent / "exported")
    assert (exported / "code" / "version").read_text() == "4"


def test_a_check_with_no_verdict_is_asked_again_about_the_same_try(board, work):
    code = "output = {'passed': True} if card.path.endswith('attempt-3') else 'Let me think.'"
    check = {"id": "review", "code": code, "revise": {"stage": "fix"}, "retry": {"max": 1, "backoff_ms": 0}}
    run = work.finish(board, fix, check)
    assert (run.card("review").error.code, run.card("review").attempt) == ("NO_VERDICT", 2)
    run.retry()
    assert (run.wait(60).status, run.output("review")) == ("completed", 1)
    assert [card.stage for card in run.cards(parent="review")] == [
        f"review/check-1{suffix}" for suffix in ["", "-attempt-2", "-attempt-3"]
    ]


def test_a_new_try_keeps_the_priority_of_its_stage(board, work):
    first = {"id": "first", "code": "mark(card, 'start')", "depends_on": ["fix"], "priority": 5}
    second = first | {"id": "second", "priority": 9}
    stages = [fix, first, second, gate(inputs={}, depends_on=["first", "second"])]
    run = work.finish(board, *stages, evaluate={"limits": {"concurrency": 1}})
    send_back(run)
    assert [each["path"] for each in work.marks()] == [
        "second",
        "first",
        "review/try-2-second",
        "review/try-2-first",
    ]


def test_fan_outs_gates_and_reports_in_between_are_tried_again(board, work):
    listing = {"id": "fix", "code": "output = ['a', 'b'] if 'feedback' in card.inputs else ['a']"}
    each = {"id": "each", "code": "output = card.item.upper()", "for_each": "fix.output"}
    signoff = {"id": "signoff", "type": "human_gate", "depends_on": ["each"]}
    report = {"id": "report", "type": "report", "depends_on": ["signoff"]}
    run = work.finish(board, listing, each, signoff, report, gate(inputs={}, depends_on=["report"]))
    approve(run, "signoff")
    assert send_back(run).needs_person == ["review/try-2-signoff"]
    assert run.card("review/try-2-signoff").details == {"each": "2 items"}
    approve(run, "review/try-2-signoff")
    assert approve(run).status == "completed"
    assert run.output("each") == ["A", "B"]
    assert '"B"' in run.artifact("report", "report.md").decode()


def test_every_item_of_a_revised_fan_out_gets_the_feedback_and_its_own_last_result(board, work):
    def files(items):
        code = "output = [card.inputs.get('previous', {'output': card.item})['output'], card.inputs.get('feedback')]"
        return work.arguments({"id": "fix", "code": code, "for_each": items}, gate(inputs={}))[::2]

    run = board.submit(*files([1, 2]))
    run.wait(60)
    send_back(run)
    files([2, 1])
    run.retry(refresh=True)
    assert any("must have the items of the first" in warning for warning in run.warnings)
    send_back(run)
    approve(run)
    assert run.output("fix") == [[[[item, None], "again"], "again"] for item in (1, 2)]


def test_a_failed_stage_of_a_try_is_mended_by_a_refresh_and_nothing_else_is_redone(board, work):
    def files(code):
        return work.arguments(fix, test | {"code": test["code"] + code}, checker("version == 2"), ship)[::2]

    run = board.submit(*files("; assert version == 1"))
    assert run.wait(60).status == "failed"
    assert run.card("review").error.message.startswith("review/try-2-test: AssertionError")
    files("")
    run.retry(refresh=True)
    assert 'stage "test", for its further tries: params' in run.applied_edits
    run.wait(60)
    assert run.output("ship") == shipped(2)
    assert run.card("review/try-2").attempt == 1


def test_a_cancelled_revision_goes_on_from_its_latest_try(board, work):
    run = work.finish(board, fix, test, gate(), ship)
    send_back(run)
    run.cancel()
    assert run.output("fix") == 1
    run.retry()
    run.wait(60)
    approve(run)
    assert run.output("ship") == shipped(2)


def test_a_revised_run_replays(project, board, work):
    stages = [fix, test, checker("version == 2"), ship]
    replaying = work.finish(board, *stages).export_fixtures(project.folder.parent / "recorded")
    replay = board.submit(work.files(*stages)[0], replaying)
    assert replay.wait(60).status == "completed"
    assert replay.output("ship") == shipped(2)


@pytest.mark.parametrize(("mode", "state"), [("dry-run", "planned"), ("mock", "completed")])
def test_a_rehearsal_makes_one_try(board, work, mode, state):
    last = ship | {"inputs": {"a": "review.output.anything", "b": "fix.output.anything"}}
    run = work.finish(board, fix, test, checker("False"), last, mode=mode)
    assert set(states(run).values()) == {state}
    assert "review/try-2" not in states(run)


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        ([fix, test, gate(), {"inputs": {"x": "fix.output"}}], 'uses "fix", which "review" may send back'),
        ([fix, test, gate(), {"for_each": "test.output"}], 'uses "test", which "review" may send back'),
        (
            [fix, {"id": "lint", "depends_on": ["fix"]}, gate(inputs={}), {"depends_on": ["lint", "review"]}],
            'add "lint" to that of "review"',
        ),
        ([fix, test, gate(), gate(id="other")], 'which "review" may send back'),
        ([fix, test, checker("True", id="check"), gate(revise={"stage": "check"})], 'only checks "fix"'),
        (
            [fix, test, checker("True", id="check"), gate(revise={"stage": "test"}, depends_on=["check"])],
            'would try "check" again, but not "fix"',
        ),
        ([fix, test, checker("True", inputs={"result": "fix.output"})], "inputs.result: would be lost"),
        ([fix | {"inputs": {"feedback": {"value": "ours"}}}, test, gate()], "inputs.feedback: would be lost"),
    ],
)
def test_a_shape_in_which_a_rejected_try_would_count_is_refused(board, work, stages, said):
    with pytest.raises(BadInput, match=said):
        board.check(*work.files(*stages))


def test_a_rejected_try_that_is_redone_stays_rejected(project, board, work):
    project.write(
        "parent.py",
        """
from dispatch import Child, Completed, Spawned, Worker

class Parent(Worker):
    def preflight(self, check):
        check.use_role("evaluate")

    def submit(self, card):
        code = "assert card.attempt > 1" if card.path == "fix" else "pass"
        return Spawned([Child("part", "evaluate", params={"code": code}, result_codes=["CODE_RAISED"])])

    def poll(self, card):
        return Completed("Done.", card.path)
""",
    )
    roles = {"parent": {"module": "parent.py:Parent"}, "evaluate": {}}
    run = work.finish(board, {"id": "fix", "role": "parent"}, gate(inputs={}), **roles)
    send_back(run)
    approve(run)
    run.retry(errors=True)
    run.wait(60)
    assert (run.card("fix").attempt, run.output("fix")) == (2, "review/try-2")


@given(st.lists(st.sets(st.integers(0, 6)), min_size=2, max_size=8), st.data())
def test_in_any_graph_whatever_takes_a_try_is_tried_again_or_comes_later_or_is_refused(sources, data):
    takes = {f"s{n}": {f"s{each}" for each in earlier if each < n} for n, earlier in enumerate(sources)}
    revised, reviser = sorted(data.draw(st.sets(st.sampled_from(list(takes)), min_size=2, max_size=2)))
    stages = [
        {"id": name, "role": "r", "inputs": {each: f"{each}.output" for each in taken}}
        | ({"revise": {"stage": revised}} if name == reviser else {})
        for name, taken in takes.items()
    ]
    takes[reviser].add(revised)
    before = {}
    for name, taken in takes.items():
        before[name] = taken.union(*(before[each] for each in taken))
    fed = {name for name in takes if revised in before[name]} - {reviser}
    beside = {name for name in fed if name not in before[reviser] and reviser not in before[name]}

    findings = Findings()
    drafts = StageReader(LoadedDocument({"stages": stages}, "flow", Path(), None), findings).read().stages

    assert bool(findings.problems) == bool(beside)
    tried = [revised]
    for name, after in drafts[reviser].stage["revise"].get("between", []):
        assert set(after) == takes[name] & {revised, *fed} <= set(tried)
        tried.append(name)
    assert set(tried[1:]) == fed & before[reviser]
