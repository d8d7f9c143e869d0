"""Reads a finished run's events, and the trail that its cards left, for anything that must not happen."""

import json
from collections import defaultdict
from dataclasses import dataclass

_CLAIMS = ("started", "resumed", "polled")


@dataclass
class Execution:
    id: str
    path: str
    pid: int
    start: float
    last_seen: float
    done: bool


def read_trail(file):
    executions = {}
    for step in map(json.loads, file.read_text().split("\n")[:-1]):
        first = Execution(step["execution"], step["path"], step["pid"], step["at"], 0, False)
        execution = executions.setdefault(first.id, first)
        execution.last_seen, execution.done = step["at"], step["done"]
    return list(executions.values())


def violations(run, expected_cards, executions, limit):
    cards = {card.stage: card for card in run.iter_cards()}
    events, executions_of = defaultdict(list), defaultdict(list)
    after = 0
    while page := run.events(after=after):
        after = page[-1].id
        for event in page:
            events[event.stage].append(event)
    for execution in sorted(executions, key=lambda each: each.start):
        executions_of[execution.path].append(execution)

    if len(cards) != expected_cards:
        yield f"lost: there are {len(cards)} cards of {expected_cards}"
    for path, card in cards.items():
        if card.state != "completed":
            yield f"lost: {path} is {card.state}: {card.error or card.why}"
            continue
        yield from _recorded_once(path, events[path])
        if not card.children:
            dependencies = cards[path.partition("/")[0]].depends_on
            yield from _ran_in_turn(card, executions_of[path], [cards[each] for each in dependencies])
    limited = [each for each in executions if cards[each.path].role == "limited"]
    if (most := _most_at_once(limited)) > limit:
        yield f"limit: {most} cards ran at once, where {limit} may"


def _recorded_once(path, events):
    count = sum(event.kind == "completed" for event in events)
    if count != 1 or events[-1].kind != "completed":
        yield f"recorded twice: {path} has {count} results, and its last event is {events[-1].kind}"
        return
    holder = next(event.node for event in reversed(events) if event.kind in _CLAIMS)
    if events[-1].node != holder:
        yield f"recorded twice: {path} was leased to {holder}, but {events[-1].node} recorded it"


def _ran_in_turn(card, executions, dependencies):
    if not executions or card.output != executions[-1].id or not executions[-1].done:
        yield f"recorded twice: the result of {card.stage} is not from its last execution"
    if _most_at_once(executions) > 1:
        yield f"overlap: {card.stage} ran twice at once"
    for dependency in dependencies:
        if executions and executions[0].start < (dependency.finished_at or float("inf")):
            yield f"order: {card.stage} started before {dependency.stage} had completed"


def _most_at_once(executions):
    running = most = 0
    # At equal times a start comes first, so that an execution seen only once still counts.
    starts = [(each.start, False) for each in executions]
    ends = [(each.last_seen, True) for each in executions]
    for _, is_end in sorted(starts + ends):
        running += -1 if is_end else 1
        most = max(most, running)
    return most
