"""Limits, priorities and fairness across the fleet."""

import itertools

from tests.support.waiting import until

BRIEF = "mark(card, 'start'); time.sleep(0.05); mark(card, 'end')"


def test_runs_roles_and_nodes_share_a_named_limit(served, work):
    served.node()
    served.node()
    board, limited = served.board(), {"function": "held", "limits": {"name": "quota", "concurrency": 3}}
    runs = [
        work.submit(board, {"role": role, "for_each": list(range(10))}, **{role: limited}) for role in "ab"
    ]
    work.started(3)
    until(lambda: all("limit of 3 at once" in (run.card("s0").why or "") for run in runs))
    work.release()
    assert [run.wait(60).status for run in runs] == ["completed"] * 2
    assert work.most_at_once() == 3


def test_per_minute_spaces_the_starts(any_board, work):
    run = work.finish(
        any_board, {"role": "quick", "for_each": list(range(12))}, quick={"limits": {"per_minute": 300}}
    )
    starts = [event.at for event in run.events() if event.kind == "started" and event.stage != "s0"]
    assert all(
        later - earlier > 0.2 * (j - i) - 0.5
        for (i, earlier), (j, later) in itertools.combinations(enumerate(starts), 2)
    )


def test_throttle_spaces_single_requests_across_cards(any_board, work):
    code = "for _ in range(3): card.throttle('api', 600); mark(card, 'request')"
    run = work.finish(any_board, {"code": code, "for_each": list(range(5))})
    assert max(each["at"] for each in work.marks()) - run.summary().created_at > 14 * 0.1 - 0.5


def test_a_back_off_holds_the_requests_and_new_cards_of_other_nodes(served, work):
    served.node("--queues", "one")
    served.node("--queues", "two")
    board, shared = served.board(), {"function": "evaluate", "limits": {"name": "provider"}}
    asks = "mark(card, 'start'); wait_for(card, 'release'); card.throttle(); mark(card, 'request')"
    asking = work.submit(board, {"role": "a", "code": asks}, a=shared | {"queue": "one"})
    work.started()
    work.finish(
        board, {"role": "b", "code": "mark(card, '429'); card.back_off(2)"}, b=shared | {"queue": "two"}
    )
    work.release()
    work.finish(board, {"role": "b", "code": "mark(card, 'new card')"}, b=shared | {"queue": "two"})
    asking.wait(60)
    at = {each["what"]: each["at"] for each in work.marks()}
    assert min(at["request"], at["new card"]) >= at["429"] + 2


def test_higher_priority_goes_first(served, work):
    board = served.board()
    board.pause("default")
    served.node("--concurrency", 1)
    run = work.submit(board, *({"id": f"p{n}", "role": "quick", "priority": n} for n in (0, 5, -1, 2)))
    assert (run.card("p0").why, run.card("p0").next_command) == (
        'queue "default" is paused',
        "dispatch resume default",
    )
    served.run("resume", "default")
    run.wait(60)
    assert [each["path"] for each in work.marks("start")] == ["p5", "p2", "p0", "p-1"]


def test_a_small_run_does_not_wait_for_a_huge_one(any_board, work):
    huge = work.submit(any_board, {"id": "huge", "code": BRIEF, "for_each": list(range(5000))})
    work.started(10)
    work.finish(any_board, {"id": "small", "role": "quick"})
    counts = huge.cancel().counts
    assert counts["cancelled"] > counts["completed"]


def test_waiting_cards_hold_no_slot(board, work):
    waiting = work.submit(board, {"role": "clerk", "for_each": list(range(100))}, clerk={"adapter": "manual"})
    assert waiting.wait(60).counts == {"waiting": 101}
    assert work.finish(board, {"role": "quick"}).poll().status == "completed"
