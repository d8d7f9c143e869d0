"""Moves on the store in any order, with a clock of our own."""

import os
from collections import Counter

from hypothesis import settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import delete, select

from dispatch import BadInput, Completed, Failed, Interrupted, Spawned, Stopped, Waiting
from dispatch.model.contract.role import Role, RoleLimits, Traits
from dispatch.model.states import NEEDS_PERSON, SUCCEEDED, UNFINISHED
from dispatch.model.workflow.plan import Origin, Plan, Stage
from dispatch.store import backlog
from dispatch.store.moves import admission, claims, creation, endings, leases, lifecycle, retries, sweep
from dispatch.store.moves.endings import Ending, GivenBack
from dispatch.store.shared_transaction import NeedsWholeRun
from dispatch.store.sql.database import Database, Moment
from dispatch.store.store import Store
from dispatch.store.tables import cards, edges, events, lines, metadata, runs

LEASE = 10
ROLES = {
    name: Role(name=name, worker="test", queue="default", mode=more.pop("mode", "live"), **more)
    for name, more in {
        "plain": {"cost_per_card_usd": 1},
        "limited": {"limits": RoleLimits(name="shared", concurrency=2), "cost_per_card_usd": 0},
        "outside": {
            "limits": RoleLimits(name="shared", concurrency=2),
            "traits": Traits(cancels=True, paid=False),
        },
        "dry": {"mode": "dry-run"},
    }.items()
}
OUTCOMES = [
    Completed(),
    Completed(cost_usd=1.5),
    Failed("BAD", ""),
    Failed("FLAKY", "", retryable=True),
    Failed("FINDING", "", is_result=True),
    Waiting("external", poll_after=5),
    Waiting("approval"),
    GivenBack("drained"),
]
ERROR = {"code": "CANCELLED", "message": ""}
picks = st.integers(0, 100)


@st.composite
def graphs(draw):
    keys = "abcd"[: draw(st.integers(1, 4))]
    specs = [{}, {"retries": 1}, {"retries": 1, "deadline_ms": 8000}]
    return [
        Stage(
            id=key,
            role=draw(st.sampled_from(["plain", "plain", "limited", "outside", "outside", "dry"])),
            depends_on=[earlier for earlier in keys[:index] if draw(st.booleans())],
            priority=draw(st.integers(0, 1)),
            spec=draw(st.sampled_from(specs)),
        )
        for index, key in enumerate(keys)
    ]


class Moves(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.now, self.run_ids = store, 1000.0, []
        # Leases stay here after they have run out, as they do in a frozen node.
        self.calls = []
        store.database.ask_time = lambda connection: lambda: Moment(self.now, 0)
        self.node = claims.ClaimingNode(LEASE, lambda group: True)
        with self.write() as transaction:
            for table in metadata.tables.values():
                transaction.connection.execute(delete(table))

    def write(self, run_id=None):
        return self.store.write(run_id, node="node")

    def write_as_node(self, move, run_ids=()):
        try:
            return self.store.write_shared(move, run_ids, writer="node", node="node")
        except NeedsWholeRun as needed:
            with self.write(needed.run_id) as transaction:
                return move(transaction)

    def rows(self, table):
        with self.store.read() as connection:
            return connection.execute(select(table).order_by(*table.primary_key)).all()

    def pick(self, choices, number):
        return choices[number % len(choices)]

    @initialize(stages=graphs(), budget=st.sampled_from([None, None, 2]))
    def begin(self, stages, budget):
        self.submit(stages, budget)
        self.claim(2)

    @precondition(lambda self: len(self.run_ids) < 2)
    @rule(stages=graphs(), budget=st.sampled_from([None, 2]))
    def submit(self, stages, budget):
        self.run_ids.append(f"run_{len(self.run_ids)}")
        origin = Origin(workflow_file=None, map_files=None, mode=None)
        with self.write() as transaction:
            plan = Plan(workflow_id="", goal="", roles=ROLES, stages=stages, origin=origin)
            creation.create_run(transaction, self.run_ids[-1], plan, None, budget)

    @rule(slots=st.integers(1, 4))
    def claim(self, slots, ended=()):
        def claim(transaction):
            adopt_front = backlog.ask_front(transaction, ["default"])
            endings.record(transaction, ended)
            adopt_front()
            return claims.claim(transaction, self.node, slots=slots, poll_calls=slots, stop_calls=slots)

        claimed = self.write_as_node(claim, {each.lease.run_id for each in ended})
        with self.store.look() as transaction:
            out_of_budget = backlog.search(transaction, ["default"], lambda group: False).out_of_budget
        for run_id in out_of_budget:
            with self.write(run_id) as transaction:
                admission.wait_for_budget(transaction, run_id)
        new = [*claimed.cards, *claimed.stops, *(lease for call in claimed.polls for lease in call)]
        state = {card.id: card.state for card in self.rows(cards)}
        started = {lease.card_id for lease in new if lease.call != "stop"}
        assert all(
            state[edge.dependency_id] in SUCCEEDED
            for edge in self.rows(edges)
            if edge.card_id in started and self.is_first_call(edge.card_id)
        )
        self.calls += new

    def is_first_call(self, card_id):
        # A retry may reopen a parent on which a card already under way depended.
        return [event.kind for event in self.rows(events) if event.card_id == card_id][-1] == "started"

    @precondition(lambda self: self.calls)
    @rule(number=picks, outcome=st.sampled_from(OUTCOMES), then_claim=st.booleans())
    def end_call(self, number, outcome, then_claim):
        lease = self.pick(self.calls, number)
        if lease.call == "stop":
            outcome = Stopped("", try_again=number % 3 == 0)
        if then_claim:
            self.calls.remove(lease)
            self.claim(2, [Ending(lease, outcome)])
        else:
            self.record(lease, outcome)

    def record(self, lease, outcome):
        before = self.rows(cards)
        self.calls.remove(lease)
        self.write_as_node(
            lambda transaction: endings.record(transaction, [Ending(lease, outcome)]), [lease.run_id]
        )
        if not any(card.lease == lease.token and card.lease_until > self.now for card in before):
            assert self.rows(cards) == before

    @precondition(lambda self: self.calls)
    @rule(number=picks, children=graphs(), wake=st.sampled_from(["all", "any", None]))
    def spawn(self, number, children, wake):
        lease = self.pick(self.calls, number)
        if lease.call == "stop" or lease.path.count("/") > 1:
            return
        try:
            self.write_as_node(
                lambda transaction: creation.spawn(
                    transaction, leases.running_card(transaction, lease), children
                ),
                [lease.run_id],
            )
        except (Interrupted, BadInput):
            return
        if wake:
            self.record(lease, Spawned(wake=wake))
        self.claim(2)

    @rule(seconds=st.sampled_from([2, 6, 11]), renews=st.booleans(), sweeps=st.booleans())
    def pass_time(self, seconds, renews, sweeps):
        self.now += seconds
        with self.write() as transaction:
            leases.renew(transaction, self.calls if renews else [], LEASE)
        if sweeps:
            with self.store.look() as transaction:
                to_sweep = sweep.find(transaction)
            for run_id in to_sweep.run_ids:
                with self.write(run_id) as transaction:
                    sweep.end_overdue_and_lost(transaction, run_id)
            if to_sweep.has_due_cards:
                self.write_as_node(sweep.wake_due)

    @rule(number=picks, whole_run=st.booleans())
    def cancel(self, number, whole_run):
        card = self.pick(self.rows(cards), number)
        with self.write() as transaction:
            if whole_run:
                lifecycle.cancel_children(transaction, card.run_id, 0, ERROR)
            else:
                lifecycle.cancel(transaction, transaction.card(card.id), ERROR)

    @rule(number=picks, whole_run=st.booleans(), errors=st.booleans())
    def retry(self, number, whole_run, errors):
        card = self.pick(self.rows(cards), number)
        with self.write() as transaction:
            retries.retry(
                transaction, card.run_id, None if whole_run else transaction.card(card.id), errors=errors
            )
        self.claim(2)

    @rule()
    def let_people_act(self):
        waiting = [card.id for card in self.rows(cards) if card.waiting_for == "approval"]
        with self.write() as transaction:
            for card_id in waiting:
                lifecycle.wake(transaction, transaction.card(card_id))
            for run_id in self.run_ids:
                if transaction.run(run_id).counts.get("budget"):
                    retries.set_budget(transaction, run_id, 1000, "test")
                    retries.release_budget_waits(transaction, run_id)

    @invariant()
    def an_attempt_has_one_result_and_a_completed_card_never_runs_again(self):
        results = [
            event
            for event in self.rows(events)
            if event.kind in ("completed", "planned", "failed", "attempt_failed")
        ]
        assert max(Counter((event.card_id, event.attempt) for event in results).values(), default=1) == 1
        done = {event.card_id: event.attempt for event in results if event.kind in SUCCEEDED}
        for card in self.rows(cards):
            if card.id in done and not card.children:
                assert (card.state in SUCCEEDED, card.attempt) == (True, done[card.id])

    @invariant()
    def counts_and_limits_agree_with_the_cards(self):
        every = self.rows(cards)
        for run in self.rows(runs):
            own = [card for card in every if card.run_id == run.id]
            assert run.counts == Counter(card.waiting_for or card.state for card in own)
            assert (run.finished_at is None) == any(card.state in UNFINISHED for card in own)
            if run.status == "waiting":
                assert any(card.waiting_for in NEEDS_PERSON for card in own)
        limited = set()
        for group in self.rows(lines):
            own = [card for card in every if card.line_id == group.id]
            queued = Counter("running" if card.state == "running" else card.claim_as for card in own)
            names = ("to_admit", "to_resume", "to_poll", "running")
            assert [getattr(group, name) for name in names] == [queued[name] for name in names]
            assert group.to_stop == sum(card.stop_at is not None for card in own)
            limited |= {
                card.id
                for card in own
                if group.concurrency and card.state == "running" and card.step == "submit"
            }
        assert len(limited) <= sum(card.permit == "shared" for card in every) <= 2
        for card in every:
            assert card.open_children == sum(
                each.parent_id == card.id and each.state in UNFINISHED for each in every
            )

    def teardown(self):
        """No run is stuck: with working nodes and willing people, everything ends."""
        for _ in range(60):
            if not any(
                card.state in UNFINISHED or card.lease or card.stop_at or card.permit
                for card in self.rows(cards)
            ):
                return
            self.let_people_act()
            self.claim(50)
            parents = {card.id for card in self.rows(cards) if card.open_children}
            for lease in list(self.calls):
                if lease.call == "stop":
                    self.record(lease, Stopped(""))
                else:
                    self.record(lease, Spawned() if lease.card_id in parents else Completed())
            self.pass_time(7, renews=False, sweeps=True)
        raise AssertionError([(card.path, card.state, card.waiting_for) for card in self.rows(cards)])


def test_moves_in_any_order_keep_the_guarantees(store_url, tmp_path):
    store = Store(Database(store_url or f"sqlite:///{tmp_path}/store.sqlite"))
    # Both databases run the same moves, and PostgreSQL takes longer over each.
    examples = int(os.environ.get("DISPATCH_TEST_EXAMPLES", 20 if store_url else 40))
    run_state_machine_as_test(
        lambda: Moves(store), settings=settings(max_examples=examples, stateful_step_count=40)
    )
    store.database.close()
