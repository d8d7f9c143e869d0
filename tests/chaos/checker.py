"""Reads the runs' events and logs, and the trail that their cards left, for anything that must not happen."""

from collections import Counter, defaultdict
from itertools import pairwise

from dispatch.board.reads.run_statistics import OUTCOME_OF_EVENT
from tests.chaos import limits
from tests.chaos.cluster import LEASE_SECONDS
from tests.chaos.follower import CLAIMS, pages
from tests.chaos.trail import most_at_once
from tests.chaos.workload import CONCURRENCY


class History:
    """All that the store holds about one run, and its cards' executions by path."""

    def __init__(self, submitted, executions):
        self.submitted = submitted
        self.executions = executions
        self.run = submitted.run
        self.cards = {card.stage: card for card in self.run.iter_cards()}
        self.events = list(pages(self.run.events))
        self.logs = list(pages(self.run.logs))
        self.events_of = defaultdict(list)
        for event in self.events:
            self.events_of[event.stage].append(event)
        self.log_of = defaultdict(str)
        for chunk in self.logs:
            self.log_of[chunk.stage] += chunk.text

    def ids(self, path, kind):
        return [event.id for event in self.events_of[path] if event.kind == kind]

    def leaves(self, role):
        """The paths of the role's cards, without its fan-outs' parents."""
        return [path for path, card in self.cards.items() if card.role == role and card.worker == "function"]

    def events_of_role(self, role):
        return [event for path in self.leaves(role) for event in self.events_of[path]]


def violations(histories, follower, statistics):
    for history in histories:
        for found in (*_of_cards(history), *_of_run(history, follower)):
            yield f"{found} ({history.submitted.kind} {history.run.id})"
    yield from _of_limits(histories)
    yield from _of_statistics(histories, statistics)
    yield from sorted(follower.miscounts)


def _of_cards(history):
    if len(history.cards) != history.submitted.cards:
        yield f"lost: there are {len(history.cards)} cards of {history.submitted.cards}"
    for path, card in history.cards.items():
        yield from _written_by_holder(path, history.events_of[path])
        if card.state != "completed":
            yield f"lost: {path} is {card.state}: {card.error or card.why}"
            continue
        yield from _recorded_once(path, history.events_of[path])
        yield from _in_order(history, card)
        if not card.children:
            yield from _ran_alone(card, history.executions[path])
        if not card.children and card.role != "dawdling":
            yield from _kept_its_writes(history, card)


def _recorded_once(path, events):
    count = sum(event.kind == "completed" for event in events)
    if count != 1 or events[-1].kind != "completed":
        yield f"recorded twice: {path} has {count} results, and its last event is {events[-1].kind}"
        return
    moves = [event.kind for event in events if event.kind != "charged"]
    for before, after in pairwise(moves):
        if before in CLAIMS and after in CLAIMS:
            yield f"claimed twice: {path} was {before} and then {after}"
        elif before == "cancelled" and after != "retried":
            yield f"cancel: {path} was cancelled and then {after}"
        elif after == "failed":
            yield f"lost: {path} had failed before a retry"


def _written_by_holder(path, events):
    """Anyone may cancel a running card, or take it back once its lease has run out. The rest is for its node."""
    claim = None
    for event in events:
        if (
            claim
            and event.node != claim.node
            and event.kind != "cancelled"
            and not event.detail.get("estimated")
        ):
            has_run_out = event.kind == "lease_lost" and event.at >= claim.at + LEASE_SECONDS
            if not has_run_out:
                yield f"fence: {path} was leased to {claim.node}, but {event.node} wrote {event.kind}"
        if event.kind in CLAIMS:
            claim = event
        elif event.kind not in ("charged", "spawned"):
            claim = None


def _in_order(history, card):
    path = card.stage

    def completed_before(earlier, event_id):
        return any(each < event_id for each in history.ids(earlier, "completed"))

    for dependency in card.depends_on:
        if not completed_before(dependency, history.ids(path, "started")[0]):
            yield f"order: {path} started before {dependency} had completed"
    parent = path.rpartition("/")[0]
    # The tree wakes for any child, and after a retry a parent may wake early.
    waits_for_all = parent != "tree" and history.submitted.kind != "big"
    for event_id in history.ids(parent, "polled" if waits_for_all else "completed"):
        if not completed_before(path, event_id):
            yield f"order: {parent} went on before {path} had completed"


def _ran_alone(card, executions):
    if not executions or card.output != executions[-1].id or not executions[-1].steps["done"]:
        yield f"recorded twice: the result of {card.stage} is not from its last execution"
    if most_at_once(executions) > 1:
        yield f"overlap: {card.stage} ran twice at once"


def _kept_its_writes(history, card):
    path = card.stage
    executions = history.executions[path]
    for before, after in pairwise(executions):
        if before.attempt == after.attempt and after.found < max(before.found, before.saved):
            yield f"checkpoint: {path} resumed from turn {after.found}, and had saved a later one"
    charges = [event.detail for event in history.events_of[path] if event.kind == "charged"]
    stored = sum(not charge["estimated"] for charge in charges)
    steps = sum((each.steps for each in executions), Counter())
    if not steps["charged"] <= stored <= steps["charging"]:
        yield f"charge: {path} has {stored}, of {steps['charging']} sent and {steps['charged']} confirmed"
    if card.cost_usd != sum(charge["usd"] for charge in charges):
        yield f"charge: {path} costs ${card.cost_usd}, which is not the sum of its charges"
    if f"end of {card.output}\n" not in history.log_of[path]:
        yield f"log: {path} lacks its last line"


def _of_run(history, follower):
    run = history.run
    if (status := run.summary().status) != "completed":
        yield f"lost: the run is {status}"
    elif history.events[-1].kind != "run_finished":
        yield f"order: the run's last event is {history.events[-1].kind}"
    for name, stored, followed in [
        ("events", history.events, follower.event_ids[run.id]),
        ("log chunks", history.logs, follower.log_ids[run.id]),
    ]:
        if followed != [each.id for each in stored]:
            yield f"follower: it read {len(followed)} {name} of {len(stored)}"


def _of_limits(histories):
    yield from limits.over_concurrency(
        [event for each in histories for event in each.events_of_role("limited")]
    )
    yield from limits.over_rate([event for each in histories for event in each.events_of_role("paced")])
    limited = [ran for each in histories for path in each.leaves("limited") for ran in each.executions[path]]
    if (most := most_at_once(limited)) > CONCURRENCY:
        yield f"limit: {most} cards ran at once, where {CONCURRENCY} may"
    for each in histories:
        if budget_usd := each.submitted.first_budget_usd:
            yield from limits.over_budget(each.events_of_role("priced") + each.events_of[None], budget_usd)


def _of_statistics(histories, statistics):
    events = [event for each in histories for event in each.events]
    kinds = Counter(event.kind for event in events)
    outcomes = Counter(OUTCOME_OF_EVENT.get(event.kind) for event in events)
    totals = statistics.totals()
    pairs = {
        "completed attempts": (sum(totals.durations["default", "completed"].buckets), outcomes["completed"]),
        "failed attempts": (sum(totals.durations["default", "failed"].buckets), outcomes["failed"]),
        "lost leases": (totals.lost_leases.total(), kinds["lease_lost"]),
        "USD": (
            sum(totals.cost_usd.values()),
            sum(event.detail["usd"] for event in events if event.kind == "charged"),
        ),
    }
    minutes = statistics.throughput()
    recent = sum(event.kind == "completed" and event.at >= minutes[0].starts_at for event in events)
    pairs["cards in the last minutes"] = (sum(minute.succeeded for minute in minutes), recent)
    for name, (told, counted) in pairs.items():
        if told != counted:
            yield f"statistics: they have {told} {name}, and the events have {counted}"
