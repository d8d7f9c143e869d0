"""Nodes' transactions side by side on PostgreSQL. One is held just before it commits, while others run whole."""

import itertools
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from dispatch import Completed, Spawned
from dispatch.fleet.calls.writes import CallWriter
from dispatch.model.contract.role import RoleLimits
from dispatch.model.errors import StoreUnavailable
from dispatch.store.moves import creation, leases, pacing
from dispatch.store.moves.endings import Ending, GivenBack
from dispatch.store.queries import event_queries, statistics
from dispatch.store.row_queries import SELECT_CARDS
from dispatch.store.shared_transaction import SharedTransaction
from dispatch.store.sql import database, round_trips
from dispatch.store.tables import cards
from tests.engine.stores import HandDriven, commit, completed, stages
from tests.support.waiting import until


@pytest.fixture
def hand(postgres):
    driven = HandDriven(postgres.new_database(), patience=60)
    yield driven
    driven.store.database.close()


@pytest.fixture
def meanwhile(monkeypatch):
    """Has the next shared transaction call the function once it has read and decided, and before it writes."""
    waiting = []
    close = SharedTransaction.close

    def close_later(transaction):
        if waiting:
            waiting.pop()()
        close(transaction)

    monkeypatch.setattr(SharedTransaction, "close", close_later)
    return waiting.append


def someone_waits_for_a_lock(hand):
    with hand.store.read() as connection:
        return connection.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))


def paths(calls):
    return [lease.path for lease in calls]


def parent_with_children(hand, node, *keys):
    run_id = hand.submit(stages("parent"))
    (parent,) = commit(node, slots=1)
    hand.spawn(parent, stages(*keys))
    return run_id, parent


def test_nodes_claim_save_and_finish_in_one_run_without_waiting_for_each_other(hand, meanwhile):
    run_id = hand.submit(stages(*"abcde"))
    first, second = hand.node(), hand.node()
    a, b = commit(first, slots=1) + commit(second, slots=1)
    claimed = []

    def other_node():
        CallWriter(hand.store, "second").save(
            b, lambda transaction: leases.charge(transaction, b, 2, "receipt")
        )
        claimed.extend(commit(second, completed(b), slots=1))

    meanwhile(other_node)
    claimed += commit(first, completed(a, cost_usd=1), slots=1)
    summary = hand.summary(run_id)
    assert paths(claimed) == ["d", "c"]
    assert (summary.counts, summary.cost_usd) == ({"ready": 1, "running": 2, "completed": 2}, 3)


def test_a_run_ends_when_its_last_two_cards_end_together(hand, meanwhile):
    run_id = hand.submit(stages("a", "b"))
    a, b = commit(hand.node(), slots=2)
    meanwhile(partial(commit, hand.node(), completed(b, cost_usd=5)))
    commit(hand.node(), completed(a, cost_usd=1))
    assert hand.summary(run_id).status == "completed"
    with hand.store.look() as transaction:
        assert transaction.run(run_id).highest_costs == {"work": 5}


def test_a_parent_wakes_when_its_last_two_children_end_together(hand, meanwhile):
    node = hand.node()
    _, parent = parent_with_children(hand, node, "a", "b")
    a, b = commit(node, [Ending(parent, Spawned())], slots=2)
    meanwhile(partial(commit, hand.node(), completed(b), polls=1))
    assert paths(commit(node, completed(a), polls=1)) == ["parent"]


@pytest.mark.parametrize("held", ["parent", "child"])
@pytest.mark.parametrize(("wake", "children"), [("all", "a"), ("any", "abc")])
def test_a_parent_that_begins_to_wait_as_a_child_ends_is_woken(hand, meanwhile, held, wake, children):
    run_id, parent = parent_with_children(hand, hand.node(), *children)
    (child,) = commit(hand.node(), slots=1)
    moves = {
        "parent": partial(commit, hand.node(), [Ending(parent, Spawned(wake=wake))]),
        "child": partial(commit, hand.node(), completed(child), slots=1),
    }
    first = moves.pop(held)
    meanwhile(*moves.values())
    first()
    assert hand.states(run_id)["parent"] == "ready"


@pytest.mark.parametrize(
    "limit",
    [
        {"limits": RoleLimits(name='a "name"\\\n', concurrency=1)},
        {"limits": RoleLimits(per_minute=1)},
        {"budget_usd": 1.5, "cost_per_card_usd": 1},
    ],
    ids=["concurrency", "rate", "budget"],
)
def test_only_nodes_that_want_the_same_room_take_turns(hand, meanwhile, limit):
    hand.submit(stages("a", "b"), **limit)
    hand.submit(stages("unrelated"), queue="elsewhere")
    rivals = []
    with ThreadPoolExecutor() as threads:

        def other_nodes():
            rivals.append(threads.submit(commit, hand.node(), slots=1))
            until(lambda: someone_waits_for_a_lock(hand))
            assert paths(commit(hand.node(queues=["elsewhere"]), slots=1)) == ["unrelated"]

        meanwhile(other_nodes)
        assert paths(commit(hand.node(), slots=1)) == ["a"]
    assert rivals[0].result() == []


def test_a_command_that_has_one_run_to_itself_holds_up_no_other(hand):
    held = hand.submit(stages("held"))
    hand.submit(stages("free"))
    with hand.store.write(held) as transaction:
        transaction.run(held)
        assert paths(commit(hand.node(), slots=2)) == ["free"]


def test_a_renewal_waits_only_for_a_card_that_is_being_changed(hand):
    run_id = hand.submit(stages("a", "b"))
    node = hand.node()
    a, b = (SimpleNamespace(lease=lease, has_ended=False) for lease in commit(node, slots=2))
    with ThreadPoolExecutor() as threads, hand.store.write(run_id) as transaction:
        transaction.change(transaction.card(b.lease.card_id), losses=1)
        transaction.find(SELECT_CARDS)
        assert node.renew([a], report_node=True).tokens == {a.lease.token}
        both = threads.submit(node.renew, [a, b], report_node=True)
        until(lambda: someone_waits_for_a_lock(hand))
    assert both.result().tokens == {a.lease.token, b.lease.token}


def test_a_card_that_stays_locked_costs_the_others_no_lease(hand):
    run_id = hand.submit(stages("a", "b"))
    node = hand.node(lease_seconds=15)
    a, b = (SimpleNamespace(lease=lease, has_ended=False) for lease in commit(node, slots=2))
    with hand.store.write(run_id) as transaction:
        transaction.find(SELECT_CARDS.where(cards.c.id == b.lease.card_id).with_for_update())
        renewed = node.renew([a, b], report_node=True)
    assert (renewed.tokens, renewed.postponed) == ({a.lease.token}, {b.lease.token})


def test_a_card_is_not_handed_back_while_a_save_of_its_call_is_under_way(hand, meanwhile):
    run_id = hand.submit(stages("a"))
    node = hand.node()
    (lease,) = commit(node, slots=1)
    with ThreadPoolExecutor() as threads:

        def hand_back():
            threads.submit(commit, node, [Ending(lease, GivenBack("drained"))])
            until(lambda: someone_waits_for_a_lock(hand))

        meanwhile(hand_back)
        CallWriter(hand.store, "node").save(lease, partial(leases.checkpoint, lease=lease, state="late"))
    assert hand.states(run_id) == {"a": "ready"}


def test_requests_are_booked_in_turn_without_a_wait(hand, meanwhile):
    def book():
        return hand.store.write_shared(
            partial(pacing.book_request, name="api", per_minute=1), (), writer=str(next(writers))
        )()

    writers = itertools.count()
    waits = []
    meanwhile(lambda: waits.append(book()))
    waits.append(book())
    assert waits == [0, pytest.approx(60, abs=10)]


def test_log_lines_outlast_a_connection_that_drops_before_they_are_committed(hand, meanwhile):
    run_id = hand.submit(stages("a"))
    node = hand.node()
    (lease,) = commit(node, slots=1)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"

    def disconnect():
        with hand.store.read() as connection:
            connection.execute(text(f"SELECT pg_terminate_backend(pid, 5000) {others}"))

    meanwhile(disconnect)
    with pytest.raises(StoreUnavailable):
        node.send_logs([SimpleNamespace(lease=lease, log=SimpleNamespace(take=lambda: "first\n"))])
    commit(node, [Ending(lease, Completed(), log="last\n")])
    with hand.store.read() as connection:
        assert [chunk.text for chunk in event_queries.log_page(connection, run_id, None, 0, 10)] == [
            "first\nlast\n"
        ]


def test_a_node_locks_no_parent_to_poll_it_while_it_has_another_to_write(hand, meanwhile):
    hand.submit(stages("p", "q"))
    first, second = hand.node(), hand.node()
    p, q = commit(first, slots=2)
    hand.spawn(p, stages("a"))
    hand.spawn(q, stages("a", "b"))
    of_p, of_q, last_of_q = commit(second, [Ending(q, Spawned(wake="any"))], slots=3)
    commit(second, completed(last_of_q))
    meanwhile(partial(commit, second, completed(of_p, of_q)))
    assert sorted(paths(commit(first, [Ending(p, Spawned())], polls=2))) == ["p", "q"]


def test_a_lease_is_timed_from_after_the_wait_for_a_lock(hand):
    run_id = hand.submit(stages("a") + stages("b", after=["a"]))
    (a,) = commit(hand.node(), slots=1)
    with ThreadPoolExecutor() as threads, hand.store.write(run_id) as transaction:
        transaction.run(run_id)
        claimed = threads.submit(commit, hand.node(), completed(a), slots=1)
        until(lambda: someone_waits_for_a_lock(hand))
        released_at = hand.store.now(transaction.connection)
    with hand.store.look() as transaction:
        assert transaction.card(claimed.result()[0].card_id).lease_until > released_at + 600


def test_a_silent_writer_is_disconnected(postgres):
    hand = HandDriven(postgres.new_database(), patience=0.5)
    run_id = hand.submit(stages("a"))

    def stay_silent_while_a_node_claims():
        with hand.store.write(run_id) as transaction:
            transaction.run(run_id).budget_usd = 1
            until(lambda: commit(hand.node(), slots=1))

    with pytest.raises(StoreUnavailable):
        stay_silent_while_a_node_claims()
    assert hand.summary(run_id).budget_usd is None
    hand.store.database.close()


def test_a_follower_of_all_events_waits_for_a_lower_id_that_is_not_committed(hand):
    slow = hand.submit(stages("a"))
    with ThreadPoolExecutor() as threads, hand.store.write(slow) as transaction:
        transaction.run_event(slow, "slow")
        transaction.close()
        # This sends the event, without committing it.
        hand.store.now(transaction.connection)
        hand.submit(stages("b"))
        settled = threads.submit(statistics.settled_event_id, hand.store)
        with pytest.raises(TimeoutError):
            settled.result(timeout=0.3)
    with hand.store.read() as connection:
        assert event_queries.event_page(connection, slow, None, 0, 10)[-1].id < settled.result()


def test_a_card_costs_few_round_trips(hand, monkeypatch):
    node = hand.node()
    _, parent = parent_with_children(hand, node, *"abcdefgh")
    calls = commit(node, [Ending(parent, Spawned())], slots=2)
    calls = commit(node, completed(*calls), slots=2)
    # A statement's first use prepares it, in a round trip of its own.
    CallWriter(hand.store, "node").save(
        calls[0], partial(leases.charge, lease=calls[0], usd=1, receipt="first")
    )
    sent = []
    execute = round_trips.Outbox.send
    monkeypatch.setattr(round_trips.Outbox, "send", lambda *given: sent.append(execute(*given)))

    def round_trips_of(move):
        sent.clear()
        move()
        return len(sent)

    charge = partial(leases.charge, lease=calls[0], usd=1, receipt="receipt")
    assert round_trips_of(lambda: CallWriter(hand.store, "node").save(calls[0], charge)) == 2
    assert round_trips_of(lambda: commit(node, completed(calls[1]), slots=1)) == 3

    def look(*, at_schedules):
        node._schedules_again_at = 0 if at_schedules else math.inf
        node._search_again_at = 0
        return round_trips_of(lambda: node.look_for_work(has_free_slot=True))

    look(at_schedules=True)
    assert look(at_schedules=True) == look(at_schedules=False)


@pytest.mark.parametrize("has_old_statistics", [False, True])
def test_a_spawn_does_not_read_the_children_that_came_before(hand, has_old_statistics):
    hand.submit(stages(*map(str, range(300))), queue="elsewhere")
    if has_old_statistics:
        with hand.store.write() as transaction:
            transaction.connection.execute(text("ANALYZE"))
    run_id, parent = parent_with_children(hand, hand.node(), *map(str, range(1000)))
    rows_read = text(
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'cards'"
    )
    with hand.store.write(run_id) as transaction:
        before = transaction.connection.scalar(rows_read)
        children = stages(*map(str, range(990, 1200)))
        assert creation.spawn(transaction, leases.running_card(transaction, parent), children) == 200
        assert transaction.connection.scalar(rows_read) - before < 100


@pytest.mark.parametrize("has_old_statistics", [False, True])
def test_plans_made_for_a_small_store_read_little_of_a_big_one(hand, monkeypatch, has_old_statistics):
    node = hand.node()
    limited = {"limits": RoleLimits(name="all", concurrency=1000), "budget_usd": 1000, "cost_per_card_usd": 1}

    def work_on_a_chain():
        hand.submit(stages("a", priority=1) + stages("b", after=["a"], priority=1), **limited)
        (first,) = commit(node, slots=1)
        node.renew([SimpleNamespace(lease=first, has_ended=False)], report_node=False)
        commit(node, completed(*commit(node, completed(first), slots=1)))
        node.look_for_work(has_free_slot=True)

    work_on_a_chain()
    if has_old_statistics:
        with hand.store.write() as transaction:
            transaction.connection.execute(text("ANALYZE"))
    work_on_a_chain()
    for _ in range(400):
        hand.submit(stages("a") + stages("b", "c", after=["a"]))
    most_read = Counter()
    begin, end = database._begin, round_trips.commit

    def rows_read(connection):
        tables = (
            "SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class WHERE relnamespace = 2200"
        )
        return Counter(dict(connection.exec_driver_sql(tables).all()))

    def begin_and_count(connection, *options):
        begin(connection, *options)
        connection.info["before"] = rows_read(connection)

    def count_and_end(connection):
        most_read.update((rows_read(connection) - connection.info["before"]) - most_read)
        end(connection)

    monkeypatch.setattr(round_trips, "_REPLAN_SECONDS", 0)
    monkeypatch.setattr(database, "_begin", begin_and_count)
    monkeypatch.setattr(round_trips, "commit", count_and_end)
    work_on_a_chain()
    assert 0 < max(most_read.values()) < 200, most_read


def test_log_lines_that_met_an_outage_are_sent_although_no_more_follow(board, work, monkeypatch):
    append_logs = leases.append_logs

    def fail_once(_, texts):
        if texts:
            monkeypatch.setattr(leases, "append_logs", append_logs)
            raise StoreUnavailable("the store is restarting")

    monkeypatch.setattr(leases, "append_logs", fail_once)
    run = work.submit(board, {"code": "print('waiting'); time.sleep(600)"})
    assert [chunk.text for chunk in until(run.logs)] == ["waiting\n"]
    run.cancel()
