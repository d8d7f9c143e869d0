import pytest

from dispatch.cli import following
from tests.engine.work import states
from tests.support.waiting import until

TEN = list(range(10))
REFUSED = "import dispatch; raise dispatch.Retryable('429')"


def costing(usd):
    return {
        "code": f"mark(card, 'start'); card.charge({usd}); time.sleep(0.05); mark(card, 'end')",
        "for_each": TEN,
    }


def test_cards_wait_at_the_limit_and_go_on_when_it_is_raised(any_board, work):
    run = work.finish(any_board, costing(0.1), evaluate={"cost_per_card_usd": 0.1}, budget_usd=0.35)
    view = run.poll()
    assert (view.status, view.cost_usd, len(work.marks("start"))) == ("waiting", pytest.approx(0.3), 3)
    assert view.cards[0].next_command == f"dispatch retry {run.id} --budget-usd N"
    run.retry(budget_usd=1)
    assert (run.wait(60).status, len(work.marks("start"))) == ("completed", 10)


def test_without_an_estimate_one_card_runs_alone_first(any_board, work):
    run = work.finish(any_board, costing(0.25), budget_usd=1)
    assert [each["what"] for each in work.marks()][:2] == ["start", "end"]
    assert (run.summary().cost_usd, len(work.marks("start"))) == (1, 4)


def test_a_cost_that_stays_unknown_stops_a_budgeted_run_and_is_not_shown_as_zero(any_board, work):
    view = work.finish(any_board, {"role": "quick", "for_each": TEN}, budget_usd=5).poll()
    assert (view.status, view.cost_usd, view.unknown_cost_attempts, len(work.marks("start"))) == (
        "waiting",
        None,
        1,
        1,
    )
    assert 'the cost of role "quick" is unknown' in view.cards[0].why


def test_failed_attempts_count(any_board, work):
    stage = {"code": "card.charge(0.4); raise OSError", "retry": {"max": 9, "backoff_ms": 0}}
    run = work.finish(any_board, stage, evaluate={"cost_per_card_usd": 0.4}, budget_usd=1)
    assert (run.summary().cost_usd, run.card("s0").attempt, run.card("s0").waiting_for) == (0.8, 2, "budget")


def test_failed_attempts_raise_an_estimate_that_was_too_low(any_board, work):
    stage = {"code": "card.charge(0.5 if card.item else 0); assert not card.item", "for_each": TEN}
    assert (
        work.finish(any_board, stage, evaluate={"limits": {"concurrency": 1}}, budget_usd=1)
        .summary()
        .cost_usd
        == 1
    )


def test_the_overshoot_is_at_most_what_the_cards_in_flight_cost_beyond_their_estimates(any_board, work):
    # The worst case: all that the budget admits are in flight before any says what it really costs.
    stage = {"code": "mark(card, 'start'); wait_for(card, 'release'); card.charge(0.75)", "for_each": TEN}
    run = work.submit(any_board, stage, evaluate={"cost_per_card_usd": 0.25}, budget_usd=1)
    work.started(4)
    work.release()
    assert (run.wait(60).cost_usd, len(work.marks("start"))) == (1 + 4 * (0.75 - 0.25), 4)


def test_a_card_that_throttles_stops_between_requests_and_resumes_from_its_checkpoint(any_board, work):
    code = """
for turn in range(card.checkpointed or 0, 6):
    card.throttle(); card.charge(0.25); mark(card, "request", turn=turn); card.checkpoint(turn + 1)
"""
    run = work.finish(any_board, {"code": code}, budget_usd=1)
    assert (run.summary().cost_usd, states(run)) == (1, {"s0": "waiting"})
    run.retry(budget_usd=2)
    assert run.wait(60).status == "completed"
    assert ([each["turn"] for each in work.marks()], run.card("s0").attempt) == ([0, 1, 2, 3, 4, 5], 1)


def test_a_rehearsal_is_free(board, work):
    run = work.finish(board, costing(1), evaluate={"cost_per_card_usd": 1}, budget_usd=0, mode="mock")
    assert (run.summary().status, work.marks()) == ("completed", [])


@pytest.mark.parametrize(
    ("code", "attempts"),
    [("raise OSError", 3), (REFUSED, 3), ("card.charge(None); raise OSError", 1)],
)
def test_failing_attempts_of_unknown_cost_stop_a_budgeted_run(board, work, code, attempts):
    run = work.finish(board, {"code": code, "retry": {"max": 11, "backoff_ms": 0}}, budget_usd=0.01)
    assert (run.card("s0").attempt, run.card("s0").waiting_for) == (attempts, "budget")
    run.retry(budget_usd=0.01)
    run.wait(60)
    assert (run.card("s0").attempt, run.card("s0").waiting_for) == (attempts + 1, "budget")


def test_one_failure_before_any_charge_does_not_stop_a_budgeted_run(board, work):
    code = "assert card.item or card.attempt > 1; card.charge(0.1)"
    stage = {"code": code, "for_each": TEN, "retry": {"max": 1, "backoff_ms": 0}}
    summary = work.finish(board, stage, budget_usd=1).summary()
    assert (summary.status, summary.cost_usd) == ("completed", pytest.approx(1))


def test_a_temporary_refusal_does_not_use_up_the_budget(board, work):
    code = f"if card.item and card.attempt == 1: {REFUSED}\ncard.charge(0.1)"
    stage = {"code": code, "for_each": TEN, "retry": {"max": 1, "backoff_ms": 0}}
    summary = work.finish(board, stage, budget_usd=1).summary()
    assert (summary.status, summary.cost_usd) == ("completed", pytest.approx(1))


def test_an_attempt_of_unknown_cost_counts_as_the_dearest_of_its_role(board, work):
    code = "mark(card, 'start'); card.charge(None if card.item else 0.25); assert not card.item"
    run = work.finish(board, {"code": code, "for_each": TEN}, budget_usd=1)
    assert (run.summary().cost_usd, len(work.marks("start"))) == (1, 4)


def test_a_card_and_its_queue_say_alike_that_the_budget_is_reserved(board, work):
    run = work.submit(
        board, {"role": "held", "for_each": [1, 2]}, budget_usd=1, held={"cost_per_card_usd": 0.6}
    )
    work.started()
    (ready,) = until(lambda: run.cards(parent="s0", state="ready"))
    (holdup,) = board.holdups()
    assert ready.why == holdup.why == "running cards have reserved the rest of the run's budget"


def test_a_parent_says_why_its_child_is_to_be_tried_again(board, work, capsys, monkeypatch):
    code = f"if card.item == 1: {REFUSED}"
    stage = {"code": code, "for_each": [1, 2], "retry": {"max": 1, "backoff_ms": 60_000}}
    run = work.submit(board, stage, budget_usd=1)
    until(lambda: "its last attempt failed with RETRYABLE" in (run.card("s0").why or ""))
    monkeypatch.setattr(following, "_SECONDS_BETWEEN_VIEWS", 0)
    monkeypatch.setattr(run, "while_running", lambda timeout: range(3))
    following.follow(run)
    assert capsys.readouterr().err.count("a card of s0 failed, and will be tried again") == 1
