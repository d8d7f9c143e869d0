"""`rerun`: a new run that takes over what does not depend on one stage."""

import io
import json

import pytest

from dispatch import BadInput, NotFound, Refused
from dispatch.store.copies import takeover
from dispatch.testing import inline_board

STEPS = """
    from pathlib import Path

    def work(card):
        outside = Path(card.goal)
        with (outside / "calls").open("a") as calls:
            calls.write(card.path + "\\n")
        if card.item == "bad" and not (outside / "mended").exists():
            raise ValueError("a bad row")
        card.charge(1)
        card.attach("note.txt", card.path.encode())
        card.records("seen").put(card.path, card.run_id)
        return {"at": card.path, "said": card.instruction.removeprefix(card.goal), "item": card.item, **card.inputs}
"""
WORKER = {"adapter": "function", "config": {"function": "steps.py:work"}}


def task(name, **keys):
    return {"id": name, "role": "worker", **keys}


def gate(name, **keys):
    return {"id": name, "type": "human_gate", **keys}


class Lab:
    def __init__(self, project, board):
        self.project, self.board = project, board
        self.outside = project.folder.parent
        project.write("steps.py", STEPS)
        project.write("map.json", {"roles": {"worker": WORKER}})

    def write(self, *stages, **keys):
        self.project.write("flow.json", {"stages": stages, **keys})

    def submit(self, **options):
        run = self.board.submit("flow.json", "map.json", goal=str(self.outside), **options)
        run.wait(60)
        return run

    def rerun(self, run, stage, **changes):
        self.calls()
        new = run.rerun(stage, **changes)
        new.wait(60)
        return new

    def calls(self):
        """Those since the last look."""
        file = self.outside / "calls"
        paths = sorted(file.read_text().split()) if file.exists() else []
        file.unlink(missing_ok=True)
        return paths


@pytest.fixture
def lab(project, board):
    return Lab(project, board)


def answer(run, stage, move="approve", **options):
    getattr(run, move)(stage, **options)
    return run.wait(60)


def edits(run):
    return {each.stage: each.edits for each in run.rerun_report().taken}


def test_results_and_approvals_are_taken_at_no_cost_and_outlast_the_earlier_run(
    project, store_url, monkeypatch
):
    monkeypatch.setattr(takeover, "_ROWS_PER_READ", 2)
    monkeypatch.setattr("dispatch.store.copies.transfer._CHUNK_CHARS", 1)
    with inline_board(project.home, store_url=store_url) as board:
        lab = Lab(project, board)
        lab.write(
            task("rows", for_each=[1, 2, 3]),
            gate("check", inputs={"rows": "rows.output"}),
            task("sum", depends_on=["check"], inputs={"rows": "rows.output"}),
            task("ship", inputs={"sum": "sum.output"}),
            task("aside"),
        )
        old = lab.submit(budget_usd=20)
        answer(old, "check", by="ada")
        new = lab.rerun(old, "sum")

        view = new.poll()
        assert lab.calls() == ["ship", "sum"]
        assert (view.status, view.cost_usd, view.budget_usd, view.counts) == (
            "completed",
            2,
            20,
            {"completed": 8},
        )
        assert board.costs().cost_usd == 8
        assert edits(new) == {"rows": [], "check": [], "aside": []}
        assert new.output("ship") == old.output("ship")
        assert new.output("check")["by"] == "ada"
        assert [event.detail["by"] for event in new.events("check") if event.kind == "signalled"] == ["ada"]
        assert (new.card("rows/1").taken_from, new.card("check").depends_on) == (old.id, ["rows"])
        assert [writer for _, writer in sorted(new.records("seen"))] == [old.id] * 4 + [new.id] * 2

        monkeypatch.setattr("dispatch.store.pruning.prunable_runs", lambda *_: [old.id])
        assert board.prune(0)["runs"] == [old.id]
        new.export(project.folder / "out")
    with inline_board() as other:
        moved = other.import_run(project.folder / "out")
        assert moved.artifact("rows/2", "note.txt") == b"rows/2"
        assert moved.rerun_report().of == old.id


def test_edits_to_what_is_taken_are_named_and_stay_named(lab):
    parameters = {"tone": {"type": "string"}, "size": {"type": "integer"}}
    lab.write(task("first"), task("second", depends_on=["first"]), parameters=parameters)
    old = lab.submit(parameters={"tone": "dry", "size": 2})
    lab.write(
        task("first", params={"instruction": "Anew"}),
        task("second", depends_on=["first"]),
        parameters=parameters,
    )
    lab.project.write("steps.py", STEPS + "    # edited\n")
    new = lab.rerun(old, "second", parameters={"tone": "warm"})
    expected = {"first": ["parameters: tone", 'stage "first": instruction', 'role "worker": steps.py']}
    assert edits(new) == expected
    assert new.poll().parameters == {"tone": "warm", "size": 2}
    assert new.output("first")["said"] == ""

    again = lab.rerun(new, "second")
    assert (edits(again), again.card("first").taken_from) == (expected, old.id)


def test_new_gone_skipped_and_failed_stages(lab):
    lab.write(
        task("gone"),
        task("kept", inputs={"old": "gone.output"}),
        task("never", when="1 > 2"),
        task("rows", for_each=["good", "bad"], on_failure="continue"),
        task("moved"),
        task("last", inputs={"failed": "rows.errors", "never": "never.output"}),
        {"id": "report", "type": "report", "depends_on": ["kept"]},
    )
    old = lab.submit()
    stages = json.loads((lab.project.folder / "flow.json").read_text())["stages"]
    lab.write(task("kept"), *stages[2:4], task("new"), task("moved", depends_on=["new"]), *stages[5:])
    new = lab.rerun(old, "last")
    assert lab.calls() == ["last", "moved", "new"]
    assert {each.stage: each.why for each in new.rerun_report().redone} == {
        "new": "it is new",
        "moved": 'it comes after "new"',
        "last": "the rerun starts here",
        "report": "a report is about its own run",
    }
    assert (new.card("never").state, new.poll().errors) == ("skipped", 1)
    assert [error["card"] for error in new.output("last")["failed"]] == ["rows/1"]
    table = io.StringIO()
    new.export_list("rows.errors", table, "jsonl")
    assert json.loads(table.getvalue())["item"] == "bad"

    (lab.outside / "mended").touch()
    new.retry(errors=True)
    assert new.wait(60).errors == 0
    assert (lab.calls(), new.output("last")["failed"]) == (["last", "rows/1"], [])
    assert new.card("rows/1").taken_from is None


def test_a_fan_out_that_failed_keeps_the_items_that_completed(lab):
    lab.write(task("rows", for_each=["a", "bad", "c"]), task("other"))
    old = lab.submit()
    (lab.outside / "mended").touch()
    lab.write(task("rows", for_each=["a", "bad", "changed"]), task("other"))
    new = lab.rerun(old, "other")
    assert lab.calls() == ["other", "rows/1", "rows/2"]
    assert ([row["item"] for row in new.output("rows")], new.poll().cost_usd) == (["a", "bad", "changed"], 3)


def test_from_a_stage_in_a_group_each_item_keeps_what_came_before_it(lab):
    inner = [
        task("read"),
        gate("ok", inputs={"read": "read.output"}),
        task("write", depends_on=["ok"]),
        task("send", depends_on=["write"]),
    ]
    parameters = {"tone": {"type": "string", "default": "dry"}}
    lab.write({"id": "rows", "for_each": [1, 2], "stages": inner}, parameters=parameters)
    old = lab.submit()
    answer(old, "rows/0/ok")
    answer(old, "rows/1/ok")
    inner[2]["params"] = {"instruction": "Anew"}
    lab.write({"id": "rows", "for_each": [1, 3], "stages": inner}, parameters=parameters)
    for written in ("write", "rows/1/write"):
        with pytest.raises(BadInput, match="--from rows/write"):
            old.rerun(written)

    new = lab.rerun(old, "rows/write", parameters={"tone": "warm"})
    assert lab.calls() == ["rows/0/send", "rows/0/write", "rows/1/read"]
    assert new.poll().needs_person == ["rows/1/ok"]
    assert edits(new) == {"rows": ["parameters: tone", 'stage "rows": for_each']}


def test_a_loop_is_taken_with_its_accepted_try_or_starts_again_from_the_first(lab):
    review = gate("review", revise={"stage": "draft", "max": 2})
    ship = task("ship", depends_on=["review"], inputs={"text": "draft.output"})
    lab.write(task("draft"), review, ship)
    old = lab.submit()
    answer(old, "review", "reject", needs_changes=True, note="shorter")
    answer(old, "review")
    assert lab.rerun(old, "ship").output("ship")["text"]["at"] == "review/try-2"

    lab.write(task("draft", params={"instruction": "Anew"}), review, ship)
    asked_again = lab.rerun(old, "review")
    assert (lab.calls(), asked_again.card("review").details["try"]) == ([], 1)
    assert "later tries" in asked_again.rerun_report().taken[0].note
    answer(asked_again, "review", "reject", needs_changes=True, note="longer")
    answer(asked_again, "review")
    text = asked_again.output("ship")["text"]
    assert (text["said"], text["feedback"]) == ("Anew", "longer")

    # Without the gate, the try that it rejected must not pass for the result.
    lab.write(task("draft"), task("ship", inputs={"text": "draft.output"}))
    lab.rerun(old, "ship")
    assert lab.calls() == ["draft", "ship"]


@pytest.mark.parametrize("rehearsal", ["mock", "dry-run"])
def test_a_rehearsals_results_never_enter_a_live_run(lab, rehearsal):
    lab.write(task("rows", for_each=[1]), task("last", inputs={"rows": "rows.output"}))
    old = lab.submit(mode=rehearsal)
    again = lab.rerun(old, "last")
    assert (lab.calls(), again.card("last").mode) == ([], rehearsal)
    assert bool(again.card("last").synthesized_from) == (rehearsal == "mock")
    live = lab.rerun(old, "last", mode="live")
    assert (lab.calls(), live.rerun_report().taken) == (["last", "rows/0"], [])

    planned = lab.rerun(live, "last", mode="dry-run")
    assert planned.output("last")["inputs"]["rows"] == live.output("rows")
    lab.rerun(planned, "last", mode="live")
    assert lab.calls() == ["last"]


def test_a_result_that_is_retried_during_the_copy_is_not_taken(lab, monkeypatch):
    lab.write(task("rows", for_each=["bad"], on_failure="continue"), task("last"))
    old = lab.submit()
    copy_edges = takeover.Takeover._edges

    def after_a_retry(copy):
        old.retry(errors=True)
        return copy_edges(copy)

    monkeypatch.setattr(takeover.Takeover, "_edges", after_a_retry)
    with pytest.raises(Refused, match="changed while"):
        old.rerun("last")
    assert [run.run_id for run in lab.board.runs()] == [old.id]


def test_a_run_from_dicts_needs_todays_and_an_unknown_stage_is_named(lab):
    workflow = {"stages": [task("first"), task("second")]}
    old = lab.board.submit(workflow, "map.json", goal=str(lab.outside))
    old.wait(60)
    with pytest.raises(Refused, match="--workflow"):
        old.rerun("second")
    with pytest.raises(NotFound, match='Did you mean "second"'):
        old.rerun("secnod", workflow=workflow)
    lab.rerun(old, "second", workflow=workflow)
    assert lab.calls() == ["second"]


def test_the_command_says_what_it_takes_and_that_the_earlier_run_goes_on(lab):
    lab.write(task("first"), task("second", depends_on=["first"]), gate("ok", depends_on=["second"]))
    old = lab.submit()
    checked = lab.project.json("rerun", "last", "--from", "second", "--check")
    assert ([each["stage"] for each in checked["taken"]], len(lab.board.runs())) == (["first"], 1)

    done = lab.project.run("rerun", "last", "--from", "second", "--wait", code=3)
    assert f"Taken over from {old.id}:\n  first\n" in done.stderr
    assert f"dispatch cancel {old.id}" in done.stderr
    assert "[taken over]" in done.stdout


def test_another_mode_is_no_edit_of_a_group(lab):
    inner = {"id": "inner", "stages": [task("first")]}
    lab.write({"id": "rows", "for_each": [1], "stages": [inner]}, task("last"))

    (taken,) = lab.submit().check_rerun("last", mode="dry-run").taken
    assert (taken.whole, taken.edits) == (True, [])
