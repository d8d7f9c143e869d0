"""Cancels, deadlines and retries, against the fake."""

import threading
import time

import pytest

from tests.hermes.fake_hermes import Down
from tests.support.waiting import until
from workers.hermes.config import HermesConfig
from workers.hermes.polling import Handle, Pending


def last_report(run):
    return until(lambda: not (card := run.card("work")).stopping and card.stop_report)


def cancel_after(on_fake, arrange, **config):
    """Cancel a card, with Hermes as `arrange` leaves it only once our side is cancelled."""
    fake, arranged = on_fake.fake, threading.Event()
    fake.before["show"] = arranged.wait
    run, task_id = on_fake.begin(**config)
    assert run.cancel().status == "cancelled"
    arrange(task_id)
    arranged.set()
    return run, task_id


@pytest.mark.parametrize("action", ["reclaim", "block"])
def test_a_cancel_reclaims_and_then_blocks(rest, fake, action):
    run, task_id = cancel_after(rest, fake.start, cancel_action=action)

    assert last_report(run) == f"stopped: Hermes card {task_id} is blocked, and its worker has ended"
    assert fake.moves == ["reclaim", "block"]


def test_a_cancel_archives_last_and_only_if_asked(either, fake):
    run, task_id = cancel_after(either, fake.start, cancel_action="archive")

    assert last_report(run) == f"stopped: Hermes card {task_id} is archived, and its worker has ended"
    assert fake.moves == ["reclaim", "block", "archive"]


def test_a_card_that_never_started_is_only_blocked(rest, fake):
    run, _ = cancel_after(rest, lambda _: None)

    assert last_report(run).endswith("is blocked, and no worker had started")
    assert fake.moves == ["block"]


def test_a_worker_that_hermes_could_not_end_is_reported(rest, fake):
    fake.can_kill = False
    run, _ = cancel_after(rest, fake.start)

    assert last_report(run).startswith("parked but possibly still running")


def test_a_tick_between_reclaim_and_block_starts_nothing(either, fake):
    fake.before["block"] = fake.tick
    run, task_id = cancel_after(either, fake.start)

    assert last_report(run).startswith("stopped")
    assert [event["kind"] for event in fake.cards[task_id]["events"]].count("spawned") == 1
    assert fake.cards[task_id]["task"]["assignee"] == "herwiki"


def test_a_worker_that_a_tick_starts_all_the_same_is_reported(rest, fake):
    def decline():
        raise ValueError("cannot reassign")

    fake.before |= {"reassign": decline, "block": fake.tick}
    run, _ = cancel_after(rest, fake.start)

    assert last_report(run).startswith("parked but possibly still running")
    assert last_report(run).endswith("(process 5000002)")


def test_a_stop_that_hermes_takes_for_a_crash_still_ends_parked(rest, fake):
    def notice_the_crash():
        del fake.before["reassign"]
        limits = {"failures": 1, "effective_limit": 1, "limit_source": "task"}
        fake.put(*fake.cards, "blocked", "gave_up", {"outcome": "crashed"}, **limits)

    fake.before["reassign"] = notice_the_crash
    run, task_id = cancel_after(rest, fake.start)

    assert last_report(run) == f"stopped: Hermes card {task_id} is scheduled, and its worker has ended"
    assert fake.cards[task_id]["task"]["assignee"] == "herwiki"


def test_a_card_that_was_already_done_is_left_alone_and_stays_cancelled(rest, fake):
    run, _ = cancel_after(rest, fake.complete, cancel_action="archive")

    assert last_report(run).startswith("already done")
    assert (fake.moves, run.card("work").state) == ([], "cancelled")


def test_a_cancel_is_tried_again_when_hermes_is_back(either, fake):
    run, task_id = either.begin()
    fake.start(task_id)
    fake.is_down = True

    assert run.cancel().status == "cancelled"
    assert until(lambda: run.card("work").stop_report).startswith("unreachable")
    fake.is_down = False

    assert last_report(run).startswith("stopped")
    assert fake.status(task_id) == "blocked"


def test_a_card_that_cannot_be_parked_is_watched_until_it_can(rest, fake):
    run, task_id = cancel_after(rest, lambda task_id: fake.put(task_id, "triage"))
    assert until(lambda: run.card("work").stop_report).startswith("not parked yet")

    fake.put(task_id, "todo")

    assert last_report(run).startswith("stopped")
    assert fake.status(task_id) == "scheduled"


def test_a_cancel_finds_a_card_whose_create_had_no_answer(either, fake):
    cancelled = threading.Event()

    def lose_the_answer():
        cancelled.wait()
        raise Down

    fake.after["create"] = lose_the_answer
    run = either.submit()
    (task_id,) = until(lambda: list(fake.cards))

    run.cancel()
    cancelled.set()

    assert last_report(run).startswith(f"stopped: Hermes card {task_id} is blocked")


def test_a_passed_deadline_parks_the_card(rest, fake):
    fake.after["create"] = lambda: fake.start(*fake.cards)

    run = rest.submit(deadline_ms=3000)

    assert run.wait(60).cards[0].error.code == "DEADLINE_EXCEEDED"
    assert last_report(run).startswith("stopped")
    assert fake.moves == ["reclaim", "block"]


@pytest.mark.parametrize(
    ("status", "error", "age", "poll_seconds", "code"),
    [
        ("ready", "", 3000, 0, None),
        ("ready", "", 3550, 0, "HERMES_NOT_STARTED"),
        ("running", "", 3550, 0, None),
        ("running", "down", 3000, 0, None),
        ("running", "down", 3550, 0, "HERMES_UNREACHABLE"),
        ("running", "hangs", 3400, 180, "HERMES_UNREACHABLE"),
    ],
)
def test_only_hermes_own_faults_end_an_attempt_before_its_deadline(status, error, age, poll_seconds, code):
    pending = Pending(Handle("t_1", status, time.time() - age), error)
    failed = pending.failure_before_deadline(HermesConfig(deadline_ms=3_600_000), poll_seconds)
    assert (failed and failed.code) == code
    assert pending.failure_before_deadline(HermesConfig(), poll_seconds) is None


def test_a_card_that_hermes_never_starts_is_parked_and_tried_again(rest, fake, monkeypatch):
    monkeypatch.setattr(HermesConfig, "gives_up_after", 0)

    run = rest.submit({"retry": {"max": 1, "backoff_ms": 1}}, deadline_ms=600_000)

    assert [(card.attempt, card.error.code) for card in run.wait(60).cards] == [(2, "HERMES_NOT_STARTED")]
    until(lambda: [fake.status(task_id) for task_id in fake.cards] == ["blocked", "blocked"])


def test_a_retry_makes_a_new_card_only_after_the_last_is_parked(either, fake):
    run, first = either.begin({"retry": {"max": 1, "backoff_ms": 1}})
    statuses_at_create = []
    fake.before["create"] = lambda: statuses_at_create.append(fake.status(first))

    # Below its failure limit, Hermes would make this card ready again at its next tick.
    fake.put(first, "blocked", "gave_up", error="only talked", failures=1, effective_limit=2)

    second = until(lambda: list(fake.cards)[1:])[0]
    assert statuses_at_create == ["scheduled"]
    assert len({card["task"]["idempotency_key"] for card in fake.cards.values()}) == 2
    fake.complete(second)
    assert [(card.attempt, card.external_id) for card in run.wait(60).cards] == [(2, second)]


def test_a_retry_parks_the_last_card_again_if_a_person_restarted_it(rest, fake):
    run, first = rest.begin(cancel_action="archive")
    fake.block(first, "Which cluster?")
    assert last_report(run) == f"already parked: Hermes card {first} is blocked"
    fake.start(first)

    run.retry()

    until(lambda: len(fake.cards) == 2)
    assert fake.moves == ["reclaim", "schedule", "archive"]


@pytest.mark.parametrize(("action", "status"), [("reclaim", "review"), ("archive", "archived")])
def test_a_cancel_in_review_keeps_the_reviewer_from_starting(either, fake, action, status):
    run, task_id = cancel_after(either, lambda each: fake.request_review(each, "Mine."), cancel_action=action)

    assert last_report(run).startswith(f"stopped: Hermes card {task_id} is {status}")
    fake.tick()
    assert fake.status(task_id) == status
