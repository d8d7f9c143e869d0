"""Cancel and deadlines really stop work."""

import pytest

from dispatch import Refused
from tests.engine.work import kinds, states
from tests.support.waiting import is_alive, until

OUTSIDE = """
    from pathlib import Path
    from dispatch import Failed, Stopped, Waiting, Worker
    from steps import mark

    class Outside(Worker):
        def submit(self, card):
            mark(card, "start")
            if card.attempt <= card.params.get("failures", 0):
                return Failed("FLAKY", "try again", retryable=True)
            return Waiting("external", {"job": 7}, poll_after=600)

        def cancel(self, card):
            mark(card, "stop", handle=card.handle)
            if card.params.get("until") and not Path(card.params["marks"]).with_name(card.params["until"]).exists():
                return Stopped("unreachable", try_again=True)
            return Stopped("stopped")
"""


@pytest.fixture
def outside(project):
    project.write("outside.py", OUTSIDE)
    return {"module": "outside.py:Outside"}


def test_a_card_that_ignores_term_goes_with_its_grandchild(served, work):
    served.node()
    work.submit(served.board(), {"role": "stubborn"}, {"role": "quick", "depends_on": ["s0"]})
    started = work.started()
    run = served.json("cancel", "last", "--reason", "wrong branch")
    assert (run["status"], run["counts"]) == ("cancelled", {"cancelled": 2})
    assert "wrong branch" in run["cards"][0]["error"]["message"]
    assert (run["cancel"]["first_stopped"], run["cancel"]["not_started"]) == (["s0"], 1)
    until(lambda: not is_alive(started["pid"]) and not is_alive(started["child"]))


def test_a_late_result_changes_nothing(any_board, work):
    run = work.submit(any_board, {"role": "polite"})
    started = work.started()
    run.cancel()
    until(lambda: work.marks("end") and not is_alive(started["pid"]))
    card = run.card("s0")
    assert (card.state, card.output, kinds(run, "s0")) == ("cancelled", None, ["started", "cancelled"])


def test_cancelling_a_stage_reaches_its_children_and_spares_other_branches(any_board, work):
    stages = [
        {"id": "fan", "role": "polite", "for_each": [1, 2]},
        {"id": "after", "role": "quick", "depends_on": ["fan"]},
        {"id": "other", "role": "held"},
    ]
    run = work.submit(any_board, *stages)
    work.started(3)
    run.cancel("fan")
    work.release()
    run.wait(60)
    cancelled = dict.fromkeys(["fan", "fan/0", "fan/1"], "cancelled")
    assert states(run) == cancelled | {"after": "blocked", "other": "completed"}
    with pytest.raises(Refused, match="already completed"):
        run.cancel("other")


def test_a_deadline_ends_an_endless_loop(board, work):
    run = work.finish(board, {"code": "mark(card, 'start')\nwhile True: pass", "deadline_ms": 3000})
    assert run.card("s0").error.code == "DEADLINE_EXCEEDED"
    until(lambda: not any(is_alive(each["pid"]) for each in work.marks()))


def test_outside_work_is_stopped_although_its_queue_is_paused(any_board, work, outside):
    run = work.submit(any_board, {"role": "outside"}, outside=outside)
    until(lambda: run.card("s0").waiting_for == "external")
    any_board.pause("default")
    run.cancel()
    until(lambda: run.card("s0").stop_report == "stopped")
    assert [each["handle"] for each in work.marks("stop")] == [{"job": 7}]


def test_a_new_attempt_waits_until_the_last_one_is_stopped(any_board, work, outside):
    stage = {
        "role": "outside",
        "params": {"failures": 1, "until": "back"},
        "retry": {"max": 1, "backoff_ms": 0},
    }
    run = work.submit(any_board, stage, outside=outside)
    until(lambda: "must stop first: unreachable" in (run.card("s0").why or ""))
    assert len(work.marks("start")) == 1
    work.release("back")
    assert work.started(2)["key"] != work.started(1)["key"] == work.marks("stop")[-1]["key"]
