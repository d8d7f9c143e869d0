"""Which runs a node serves when there are more than it looks at."""

import pytest

from dispatch import Spawned, Waiting
from dispatch.model.contract.role import RoleLimits
from dispatch.model.names import run_role_key
from dispatch.store import backlog, fleet_state
from dispatch.store.moves import lifecycle
from dispatch.store.moves.endings import Ending
from tests.engine.stores import HandDriven, commit, completed, stages

MANY = 2 * backlog.FRONT + 5


@pytest.fixture
def hand(store_url, tmp_path):
    driven = HandDriven(store_url or f"sqlite:///{tmp_path}/store.sqlite", patience=60)
    yield driven
    driven.store.database.close()


def runs_of(calls):
    return [lease.run_id for lease in calls]


def test_a_claim_looks_only_at_the_oldest_runs_and_at_higher_priorities(hand):
    runs = [hand.submit(stages("a")) for _ in range(MANY)]
    urgent = hand.submit(stages("a", priority=1))
    seen = set()
    node = hand.node(can_run=lambda group: not seen.add(group.run_id))
    node.look_for_work(has_free_slot=True)
    assert runs_of(commit(node, slots=2)) == [urgent, runs[0]]
    assert seen == {urgent, *runs[: backlog.FRONT - 1]}


def test_a_run_that_has_begun_keeps_its_place_for_a_role_that_it_had_not_used(hand):
    begun = hand.submit(stages("parent"))
    (parent,) = commit(hand.node(), slots=1)
    for _ in range(MANY):
        hand.submit(stages("a"))
    hand.spawn(parent, stages("child", role="other"))
    commit(hand.node(), [Ending(parent, Spawned())])
    assert runs_of(commit(hand.node(), slots=1)) == [begun]


def test_runs_that_wait_for_a_full_limit_hold_up_no_run_behind_them(hand):
    limited = [hand.submit(stages("a"), limits=RoleLimits(name="one", concurrency=1)) for _ in range(MANY)]
    free = hand.submit(stages("a"))
    node = hand.node()
    (first,) = commit(node, slots=5)
    assert node.look_for_work(has_free_slot=True)
    assert runs_of(commit(node, slots=5)) == [free]
    assert runs_of([first, *commit(node, completed(first), slots=5)]) == limited[:2]


def test_runs_that_share_a_little_room_hold_up_no_run_behind_them(hand):
    for _ in range(backlog.FRONT):
        hand.submit(stages("a"), limits=RoleLimits(name="slow", per_minute=1))
    free = hand.submit(stages("a"))
    node = hand.node()
    node.look_for_work(has_free_slot=True)
    assert free in runs_of(commit(node, slots=5))


def test_a_small_run_gets_past_one_with_many_roles(hand):
    hand.submit([stage for number in range(MANY) for stage in stages(str(number), role=f"role-{number}")])
    small = hand.submit(stages("a"))
    node = hand.node()
    node.look_for_work(has_free_slot=True)
    assert small in runs_of(commit(node, slots=2))


def test_runs_that_a_node_is_unfit_for_hold_up_no_card_or_poll_behind_them(hand):
    runs = [hand.submit(stages("waits", "ready")) for _ in range(MANY)]
    calls = []
    while claimed := commit(hand.node(), slots=2 * MANY):
        calls += claimed
    commit(hand.node(), [Ending(lease, Waiting("approval")) for lease in calls])
    for lease in calls:
        with hand.store.write(lease.run_id) as transaction:
            card = transaction.card(lease.card_id)
            transaction.change(card, step="poll" if lease.path == "waits" else "submit")
            lifecycle.wake(transaction, card)
    unfit = [run_role_key(run_id, calls[0].group.role_digest) for run_id in runs[:-1]]
    node = hand.node(can_run=lambda group: group.run_id == runs[-1], unfit=unfit)
    assert node.look_for_work(has_free_slot=True)
    claimed = commit(node, slots=5, polls=5)
    assert [(lease.run_id, lease.path) for lease in claimed] == [(runs[-1], "ready"), (runs[-1], "waits")]


def test_a_backlog_on_one_queue_holds_up_no_other(hand):
    for _ in range(MANY):
        hand.submit(stages("a"), queue="busy")
    quiet = hand.submit(stages("a"), queue="quiet")
    node = hand.node()
    node.look_for_work(has_free_slot=True)
    assert node.seen_queues == {"default", "busy", "quiet"}
    assert quiet in runs_of(commit(node, slots=2 * MANY))


def test_a_node_may_serve_hundreds_of_queues(hand):
    run_id = hand.submit(stages("a"), queue="q599")
    node = hand.node(queues=[f"q{number}" for number in range(600)])
    assert not node.look_for_work(has_free_slot=False)
    assert runs_of(commit(node, slots=1)) == [run_id]


def test_a_queue_is_as_old_as_the_oldest_ready_card_of_any_run(hand):
    first = hand.submit(stages("a"))
    hand.submit(stages("a", priority=1))
    with hand.store.read() as connection:
        an_hour_later = hand.summary(first).created_at + 3600
        (queue,) = fleet_state.queue_views(connection, an_hour_later)
    assert (queue.depth, queue.oldest_ready_seconds) == (2, 3600)
