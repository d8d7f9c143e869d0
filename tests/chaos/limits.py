"""Replays events to see whether a limit, a rate or a budget ever let too many cards start."""

from collections import Counter

from dispatch.store.moves.pacing import BURST_SECONDS
from tests.chaos.cards.work import PRICE_USD
from tests.chaos.workload import CONCURRENCY, PER_MINUTE

_ENDINGS = ("completed", "attempt_failed", "failed", "cancelled")


def over_concurrency(events):
    """`events` are those of the cards that share the limit. An end has a lower id than the start that it allowed."""
    in_flight = set()
    for event in sorted(events, key=lambda each: each.id):
        if event.kind in _ENDINGS:
            in_flight.discard((event.run_id, event.stage))
        elif event.kind == "started":
            in_flight.add((event.run_id, event.stage))
            if len(in_flight) > CONCURRENCY:
                yield f"limit: event {event.id} put {len(in_flight)} cards in flight, where {CONCURRENCY} may be"


def over_rate(events):
    """`events` are those of the cards that share the rate."""
    next_turn = 0
    for start in sorted(event.at for event in events if event.kind == "started"):
        if start < next_turn - BURST_SECONDS:
            yield f"limit: a card started at {start:.3f}, {next_turn - start:.3f} s before its turn"
            continue
        next_turn = max(next_turn, start) + 60 / PER_MINUTE


def over_budget(events, budget_usd):
    """`events` are those of a run's priced cards, and those that set its budget.

    An attempt counts with its price. If it has failed, it counts with what it had spent of that.
    """
    committed = 0
    spent = Counter()
    for event in sorted(events, key=lambda each: each.id):
        attempt = event.stage, event.attempt
        if event.kind == "budget_set":
            budget_usd = event.detail["usd"]
        elif event.kind == "charged":
            spent[attempt] += event.detail["usd"]
        elif event.kind == "attempt_failed":
            committed -= max(PRICE_USD - spent[attempt], 0)
        elif event.kind == "started":
            committed += PRICE_USD
            if committed > budget_usd:
                yield f"budget: event {event.id} committed ${committed} of ${budget_usd} in {event.run_id}"
