"""Model calls keep to the card's budget and limits, and are charged to it."""

import time

import pytest

from tests.support.model_server import CALL_USD, ModelServer, Status
from tests.support.waiting import until
from workers.llm import Meter

STEPS = """
    from concurrent.futures import ThreadPoolExecutor
    from workers.llm import bound_to, make_model, resolve_model

    def ask(card):
        model = make_model(resolve_model(card.params["model"]))
        question = [{"role": "user", "content": card.path}]
        with bound_to(card) as meter, ThreadPoolExecutor(1) as threads:
            for _ in range(card.params["calls"]):
                threads.submit(model.complete, question).result()
        return meter.tokens
"""


def submit(project, board, server, calls, stages=("a",), limits=None, **options):
    project.write("steps.py", STEPS)
    role = {"adapter": "function", "config": {"function": "steps.py:ask"}} | (
        {"limits": limits} if limits else {}
    )
    params = {"model": server.model(max_retries=0), "calls": calls}
    workflow = {"stages": [{"id": name, "role": "asker", "params": params} for name in stages]}
    return board.submit(workflow, {"roles": {"asker": role}}, **options)


def test_the_budget_stops_a_card_between_two_calls_even_from_another_thread(project, board):
    with ModelServer() as server:
        run = submit(project, board, server, calls=10, budget_usd=2.5 * CALL_USD)
        until(lambda: run.card("a").waiting_for == "budget")

    assert len(server.requests) == 3
    assert run.poll().cost_usd == pytest.approx(3 * CALL_USD)
    assert [each.model for each in board.costs().models] == [server.requests[0].body["model"]]


def test_a_429_holds_back_other_cards_under_the_same_limit(project, board):
    arrivals = []

    def script(request):
        arrivals.append(time.monotonic())
        return Status(429, {"Retry-After": "3"}) if len(arrivals) == 1 else "ok"

    with ModelServer(script) as server:
        # One at a time and no retry: the second card can know of the 429 only through the fleet.
        run = submit(project, board, server, calls=2, stages="ab", limits={"concurrency": 1})
        view = run.wait(120)

    assert sorted(card.state for card in view.cards) == ["completed", "failed"]
    assert view.cost_usd == pytest.approx(2 * CALL_USD)
    assert arrivals[1] - arrivals[0] >= 3


def test_a_reported_total_is_charged_only_as_far_as_it_is_new():
    meter = Meter(None)
    meter.charge(0.1)
    meter.charge(0.2)

    meter.settle(0.3)
    assert meter.charges == 2
    meter.settle(0.5)
    assert (meter.charges, meter.cost_usd) == (3, pytest.approx(0.5))
