"""Random histories of a run, with chunks so small that every cancel and retry takes many."""

import os
import random
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

import pytest
from sqlalchemy import select

from dispatch import Completed, Failed, Interrupted, Spawned, Stopped, Waiting
from dispatch.model.contract.role import Role, Traits
from dispatch.model.states import SUCCEEDED, UNFINISHED, UNSUCCESSFUL
from dispatch.model.workflow.plan import Origin, Plan, Stage
from dispatch.store.moves import (
    admission,
    bulk,
    chunks,
    claims,
    creation,
    endings,
    leases,
    lifecycle,
    retries,
    sweep,
)
from dispatch.store.shared_transaction import NeedsWholeRun
from dispatch.store.sql.database import Database
from dispatch.store.store import Store
from dispatch.store.tables import bulk_moves, cards, edges, events, runs

HISTORIES = int(os.environ.get("DISPATCH_TEST_EXAMPLES", 2))
STEPS = 70
# A chunk that holds any move here.
WHOLE = 1000
ROLES = {
    "plain": Role(name="plain", worker="test", queue="default", mode="live", cost_per_card_usd=1),
    "outside": Role(
        name="outside", worker="test", queue="default", mode="live", traits=Traits(cancels=True, paid=False)
    ),
}
OUTCOMES = [
    Completed(),
    Completed(),
    Failed("BAD", ""),
    Failed("FATAL", ""),
    Failed("FLAKY", "", retryable=True),
    Failed("FINDING", "", is_result=True),
    Waiting("approval"),
]
ERROR = {"code": "CANCELLED", "message": "asked for"}
TIMES = {"ready_at", "due_at", "stop_at", "finished_at"}


class RolledBack(Exception):
    pass


class History:
    def __init__(self, store, monkeypatch, seed):
        self.store = store
        self.set_chunk = partial(monkeypatch.setattr, bulk, "CHUNK_CARDS")
        self.random = random.Random(seed)
        self.run_id = f"run_{seed}"
        self.calls = []
        self.chunks_made = 0
        stages = self.graph({})
        # Unlike a child, a stage may depend on one that is written after it.
        self.random.shuffle(stages)
        origin = Origin(workflow_file=None, map_files=None, mode=None)
        plan = Plan(workflow_id="", goal="", roles=ROLES, stages=stages, origin=origin)
        budget_usd = self.random.choice([None, None, 3])
        self.write(lambda transaction: creation.create_run(transaction, self.run_id, plan, None, budget_usd))

    def graph(self, spec):
        keys = "abcdefg"[: self.random.randint(3, 7)]
        return [
            Stage(
                id=key,
                role=self.random.choice(list(ROLES)),
                depends_on=[earlier for earlier in keys[:index] if self.random.random() < 0.2],
                priority=0,
                spec={"retries": self.random.randint(0, 1), "backoff_ms": 0, **spec},
            )
            for index, key in enumerate(keys)
        ]

    def write(self, move):
        with self.store.write(self.run_id) as transaction:
            return move(transaction)

    def make(self, move):
        """A node first tries to record an ending with the run only shared."""
        if move.func == self.end:
            with suppress(NeedsWholeRun):
                return self.store.write_shared(move, [self.run_id], writer="node")
        return self.write(move)

    def read(self, query):
        with self.store.read() as connection:
            return connection.execute(query).all()

    def cards(self):
        return self.read(select(cards).where(cards.c.run_id == self.run_id).order_by(cards.c.id))

    def is_moving(self):
        return bool(self.read(select(bulk_moves.c.id).where(bulk_moves.c.run_id == self.run_id)))

    def make_chunk(self):
        self.chunks_made += 1
        return self.write(lambda transaction: chunks.make_chunk(transaction, self.run_id))

    def finish_moves(self):
        while self.make_chunk():
            pass
        self.chunks_made -= 1

    def claim(self):
        node = claims.ClaimingNode(1000, lambda group: group.run_id == self.run_id)
        with self.store.write(self.run_id) as transaction:
            sweep.wake_due(transaction)
            admission.wait_for_budget(transaction, self.run_id)
            claimed = claims.claim(transaction, node, slots=4, poll_calls=4, stop_calls=4)
        started = [*claimed.cards, *(lease for call in claimed.polls for lease in call)]
        self.calls += started + claimed.stops
        return started

    def next_move(self):
        """A function of a transaction, which does the same whenever it is made on the same state."""
        if self.calls and self.random.random() < 0.75:
            return self.ending(self.calls.pop(self.random.randrange(len(self.calls))))
        every = self.cards()
        parents = [card for card in every if card.children]
        card = self.random.choice([None, self.random.choice(every), self.random.choice(parents or every)])
        errors = self.random.random() < 0.5
        retry = partial(self.retry, card, errors)
        moves = [partial(self.cancel, card), retry, retry, partial(self.raise_budget)]
        return self.random.choice(moves)

    def ending(self, lease):
        outcome, children = self.random.choice(OUTCOMES), None
        if lease.call == "stop":
            outcome = Stopped("")
        elif lease.call == "submit" and lease.path.count("/") < 2 and self.random.random() < 0.5:
            children = self.graph({"stop_codes": ["FATAL"]})
            outcome = self.random.choice([outcome, Spawned(), Spawned(), Spawned(wake="any")])
        return partial(self.end, lease, children, outcome)

    def end(self, lease, children, outcome, transaction):
        with suppress(Interrupted):
            if children and not (parent := leases.running_card(transaction, lease)).children:
                creation.spawn(transaction, parent, children)
        endings.record(transaction, [endings.Ending(lease, outcome)])

    def cancel(self, card, transaction):
        lifecycle.cancel_on_request(transaction, self.run_id, card and transaction.card(card.id), ERROR)

    def retry(self, card, errors, transaction):
        run = transaction.run(self.run_id)
        if run.is_moving:
            return
        forecast = retries.forecast(transaction.connection, self.run_id, card and card.id, errors=errors)
        # The command begins no retry that would take chunks to find nothing.
        if forecast.cards or bulk.CHUNK_CARDS == WHOLE:
            card = card and transaction.card(card.id)
            assert (
                retries.retry(transaction, self.run_id, card, errors=errors) == forecast.cards
                or run.is_moving
            )

    def raise_budget(self, transaction):
        run = transaction.run(self.run_id)
        if run.budget_usd is not None and not run.is_moving:
            retries.set_budget(transaction, self.run_id, run.cost_usd + 3, "test")
            retries.release_budget_waits(transaction, self.run_id)

    def state(self, connection):
        """The run and each card with its events, but for times and ids."""
        ours = connection.execute(select(cards).where(cards.c.run_id == self.run_id)).mappings().all()
        paths = {card["id"]: card["path"] for card in ours}
        told = defaultdict(list)
        for event in connection.execute(
            select(events).where(events.c.run_id == self.run_id).order_by(events.c.id)
        ):
            told[paths.get(event.card_id)].append((event.kind, event.attempt, event.detail))
        found = {
            card["path"]: {
                name: value is not None if name in TIMES else value
                for name, value in card.items()
                if name not in ("id", "parent_id", "line_id")
            }
            | {"events": told[card["path"]]}
            for card in ours
        }
        run = select(*runs.c["status", "counts", "cost_usd"]).where(runs.c.id == self.run_id)
        return found | {None: (tuple(connection.execute(run).one()), told[None])}

    def in_one_transaction(self, move):
        """The state that the move would leave."""
        self.set_chunk(WHOLE)
        with suppress(RolledBack), self.store.write(self.run_id) as transaction:
            move(transaction)
            assert not transaction.run(self.run_id).is_moving
            transaction.close()
            state = self.state(transaction.connection)
            raise RolledBack
        return state

    def check_counts(self):
        every = self.cards()
        (run,) = self.read(select(runs).where(runs.c.id == self.run_id))
        assert run.counts == Counter(card.waiting_for or card.state for card in every)
        open_children = Counter(card.parent_id for card in every if card.state in UNFINISHED)
        assert [card.open_children for card in every] == [open_children[card.id] for card in every]
        assert run.status == "running" or not self.is_moving()

    def check_nothing_is_stuck_or_early(self):
        by_id = {card.id: card for card in self.cards()}
        before = defaultdict(list)
        for edge in self.read(select(edges).where(edges.c.card_id.in_(by_id))):
            before[edge.card_id].append(by_id[edge.dependency_id].state)
        for card in by_id.values():
            unmet = sum(state not in SUCCEEDED for state in before[card.id])
            is_doomed = any(state in UNSUCCESSFUL for state in before[card.id])
            if card.state == "todo":
                assert (card.unmet_dependencies, is_doomed) == (unmet or None, False), card.path
            elif card.state == "blocked":
                assert is_doomed, card.path
            # A retry may reopen a parent on which a card under way depended, and that card keeps its retries.
            elif card.state in UNFINISHED and card.step == "begin" and not card.retries_used:
                assert not unmet, card.path
            assert card.state in UNFINISHED or not card.open_children, card.path
            assert card.waiting_for != "children" or card.open_children, card.path


@pytest.fixture
def histories(store_url, tmp_path, monkeypatch):
    store = Store(Database(store_url or f"sqlite:///{tmp_path}/store.sqlite"))
    # PostgreSQL is slower, and differs only in how a page is asked for.
    yield (History(store, monkeypatch, seed) for seed in range(HISTORIES // 2 if store_url else HISTORIES))
    store.database.close()


def test_a_move_in_chunks_ends_as_it_would_in_one_transaction(histories):
    chunks_made = 0
    for history in histories:
        for _ in range(STEPS):
            history.claim()
            move = history.next_move()
            expected = history.in_one_transaction(move)
            history.set_chunk(history.random.randint(1, 4))
            history.make(move)
            history.finish_moves()
            with history.store.read() as connection:
                assert history.state(connection) == expected, history.run_id
        chunks_made += history.chunks_made
    assert chunks_made > 10


def test_calls_may_end_and_people_may_cancel_between_any_two_chunks(histories):
    for history in histories:
        history.set_chunk(history.random.randint(1, 4))
        # Cards that were unfinished when they, or one above them, were cancelled.
        doomed = set()
        for _ in range(2 * STEPS):
            was_moving = history.is_moving()
            if not was_moving:
                history.check_nothing_is_stuck_or_early()
                assert not doomed & {card.id for card in history.cards() if card.state not in UNSUCCESSFUL}
                doomed.clear()
            assert not (history.claim() and was_moving)
            if was_moving and history.random.random() < 0.6:
                history.make_chunk()
            else:
                move = history.next_move()
                if move.func == history.cancel:
                    doomed |= unfinished_at_or_below(history.cards(), *move.args)
                history.make(move)
                assert not doomed & {card.id for card in history.cards() if card.state == "running"}
            history.check_counts()
        history.finish_moves()


def unfinished_at_or_below(every, top):
    if top is not None and top.state not in UNFINISHED:
        return set()
    return {
        card.id
        for card in every
        if card.state in UNFINISHED and (top is None or f"{card.path}/".startswith(f"{top.path}/"))
    }
