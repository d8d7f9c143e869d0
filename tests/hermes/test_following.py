"""Creating a Hermes card and following it to its end, against the fake."""

import threading

import pytest
from hypothesis import given, strategies as st

from tests.hermes.fake_hermes import Down
from tests.support.waiting import until
from workers.hermes.polling import next_poll_time


def hermes_ids(run, number):
    def all_created():
        ids = [card.external_id for card in run.cards(parent="work")]
        return len(ids) == number and all(ids) and ids

    return until(all_created, 200)


def raise_once(error):
    errors = [error]

    def fault():
        if errors:
            raise errors.pop()

    return fault


def test_every_status_has_its_meaning(either, fake):
    open_statuses = ["triage", "todo", "scheduled", "ready", "running", "review", "in_progress", "queued"]
    run = either.submit({"for_each": list(range(15))})
    done, completed, tidied, blocked, archived, strange, deleted, *others = hermes_ids(run, 15)

    for task_id, status in zip(others, open_statuses, strict=True):
        fake.put(task_id, status)
    for task_id, status in ((done, "done"), (completed, "completed"), (tidied, "archived")):
        fake.complete(task_id, status=status)
    fake.block(blocked, "No access.")
    fake.put(archived, "archived")
    fake.put(strange, "hibernating")
    del fake.cards[deleted]

    def standing():
        return [
            card.error.code if card.error else card.summary or (card.message or "").partition(",")[0]
            for card in run.cards(parent="work")
        ]

    codes = ["HERMES_TASK_BLOCKED", "HERMES_TASK_ARCHIVED", "HERMES_STATUS_UNKNOWN", "HERMES_TASK_MISSING"]
    waits = [f"Hermes card {each} is {status}" for each, status in zip(others, open_statuses, strict=True)]
    # A card has no message while it is being polled, so each is awaited by itself.
    for index, expected in enumerate(["Done."] * 3 + codes + waits):
        until(lambda: standing()[index] == expected, what=expected)  # noqa: B023


def test_a_card_that_hermes_gave_up_on_tells_the_cause_and_the_log(either, fake):
    run, task_id = either.begin()

    fake.put(task_id, "blocked", "gave_up", error="pid 7 exited with code 1", failures=1, effective_limit=1)

    assert run.wait(60).cards[0].error.message == (
        f"Hermes card {task_id} is blocked: pid 7 exited with code 1\n"
        "The end of its worker's log:\nHTTP 402 from the provider"
    )


def test_the_result_is_the_completed_runs_and_its_ids_are_ours(rest, fake):
    run, task_id = rest.begin()

    with fake.lock:
        fake.block(task_id, "An earlier reason.")
        lies = {"run_id": "run_x_y", "task_id": "other", "idempotency_key": "k"}
        fake.complete(
            task_id, "The answer.", verification_evidence=["ran it"], commands_run=["ls"], n=3, **lies
        )
        fake.put(task_id, "archived", "archived", {"outcome": "reclaimed", "summary": "A later note."})

    (card,) = run.wait(60).cards
    assert (card.summary, card.external_id) == ("The answer.", task_id)
    assert (card.output["verification_evidence"], card.output["commands_run"]) == ('["ran it"]', ["ls"])
    ours = {"run_id": run.id, "task_id": "work", "idempotency_key": card.idempotency_key, "n": 3}
    assert card.output["fields"].items() >= ours.items()


def test_the_result_is_held_to_the_evidence_contract(rest, fake):
    run, task_id = rest.begin({"params": {"evidence_contract": {"required_text": ["2.4.0"]}}})

    fake.complete(task_id, "Notes for 2.3.9.")

    assert run.wait(60).cards[0].error.code == "EVIDENCE_CONTRACT"


def test_an_outage_while_polling_is_not_a_failure(either, fake):
    run, task_id = either.begin()

    fake.is_down = True
    until(lambda: "was last seen ready; " in (run.card("work").message or ""))
    fake.complete(task_id)
    fake.is_down = False

    assert [(card.state, card.attempt) for card in run.wait(60).cards] == [("completed", 1)]


def test_a_home_that_vanishes_is_an_outage_and_is_not_made_again(cli, fake):
    run, task_id = cli.begin()

    away = fake.home.rename(fake.home.with_name("unmounted"))
    until(lambda: "is not a Hermes home" in (run.card("work").message or ""))
    fake.complete(task_id)
    away.rename(fake.home)

    assert run.wait(60).status == "completed"


def test_a_create_whose_answer_was_lost_is_adopted(either, fake):
    fake.after["create"] = raise_once(Down)

    _, task_id = either.begin()

    assert list(fake.cards) == [task_id]


def test_a_card_is_adopted_from_a_board_too_long_to_list(cli, fake):
    fake.cards["t_old"] = {"task": {"id": "t_old", "status": "done", "body": "x" * 17 * 2**20}}
    fake.after["create"] = raise_once(Down)

    _, task_id = cli.begin()

    assert list(fake.cards) == ["t_old", task_id]


def test_a_lost_create_is_sent_again_and_a_card_that_quotes_its_key_is_not_adopted(rest, fake, monkeypatch):
    monkeypatch.setattr("workers.hermes.worker._LATE_CREATE_SECONDS", 0)
    quoting, first = rest.begin()
    fake.before["create"] = raise_once(Down)
    fake.before["list"] = (listed := threading.Event()).wait
    run = rest.submit()
    key = run.card("work").idempotency_key
    fake.cards[first]["task"]["body"] += f'\n "idempotency_key": "{key}"'
    listed.set()

    assert until(lambda: run.card("work").external_id) != quoting.card("work").external_id


def test_a_create_that_times_out_is_not_sent_again_blindly(rest, fake):
    fake.after["create"] = (answered := threading.Event()).wait

    _, task_id = rest.begin(request_timeout_ms=300)
    answered.set()

    assert list(fake.cards) == [task_id]


def test_a_declined_create_fails_the_card(either, fake):
    fake.before["create"] = raise_once(ValueError("title is required"))

    run = either.submit()

    error = run.wait(60).cards[0].error
    assert (error.code, "title is required" in error.message) == ("HERMES_CREATE_DECLINED", True)
    assert until(lambda: run.card("work").stop_report) == "stopped: no Hermes card was created"


def test_live_sends_what_the_dry_run_showed(either, fake):
    stage = {"params": {"instruction": "--help $(touch x) `é`\0", "audience": "ops"}}
    dry = either.submit(stage, mode="dry-run", deadline_ms=90_500, workspace="project_path")
    planned = dry.wait(60).cards[0].output
    assert fake.calls == []

    run, task_id = either.begin(stage, deadline_ms=90_500, workspace="project_path")

    sent = fake.cards[task_id]["task"]
    for key in ("title", "body", "assignee", "idempotency_key"):
        assert sent[key] == planned[key].replace(dry.id, run.id)
    if either.backend == "rest":
        assert f"{sent['workspace_kind']}:{sent['workspace_path']}" == planned["workspace"]
        assert (sent["max_runtime_seconds"], planned["max_retries"]) == (91, None)
    else:
        assert (sent["workspace"], sent["max_runtime"], sent["max_retries"]) == (
            planned["workspace"],
            "91",
            "1",
        )


def test_the_cli_gets_its_home_and_no_inherited_board(cli, fake):
    cli.begin()

    assert fake.environment["HERMES_HOME"] == str(fake.home)
    assert "HERMES_KANBAN_DB" not in fake.environment


def test_two_hundred_cards_share_a_few_cli_starts_a_round_and_hold_no_slot(cli, fake):
    run = cli.submit({"for_each": list(range(200))}, poll_interval_ms=2000)
    for task_id in hermes_ids(run, 200):
        fake.start(task_id)

    def polls_since(event_id):
        return sum(event.kind == "polled" for event in run.events(after=event_id, limit=100_000))

    last_event, starts = run.events(limit=100_000)[-1].id, len(fake.calls)
    until(lambda: polls_since(last_event) >= 600)

    assert len(fake.calls) - starts < polls_since(last_event) / 10


def test_concurrency_counts_the_cards_in_flight_on_hermes(rest, fake):
    run = rest.submit({"for_each": [1, 2, 3]}, limits={"concurrency": 2})
    until(lambda: len(fake.cards) == 2 and fake.calls.count("show") > 8)
    assert len(fake.cards) == 2

    fake.complete(next(iter(fake.cards)))

    assert len(hermes_ids(run, 3)) == len(fake.cards)


@given(now=st.integers(0, 2 * 10**9), age=st.floats(0, 10**6), other_age=st.floats(0, 10**6))
def test_pauses_are_bounded_and_an_old_card_falls_due_with_the_young(now, age, other_age):
    young, old = sorted([age, other_age])
    due = next_poll_time(now, old, 30)

    assert now < next_poll_time(now, young, 30) <= due <= now + 30
    assert next_poll_time(due - 0.01, young, 30) == due


def test_pauses_grow_with_a_cards_age():
    assert [next_poll_time(0, age, 32) for age in (0, 10, 60, 3600)] == [1, 2, 8, 32]


@pytest.mark.parametrize("status", ["failed", "FAILED", "partial", False])
def test_a_failed_validation_fails_the_card_and_keeps_its_evidence(rest, fake, status):
    run, task_id = rest.begin()
    fake.attach(task_id, "log.txt", b"3 tests fail")
    fake.complete(task_id, "Could not mend it.", validation_status=status)

    (card,) = run.wait(60).cards
    assert (card.state, card.error.code, card.external_id) == ("failed", "VALIDATION_FAILED", task_id)
    assert (card.output["summary"], run.artifact("work", "log.txt")) == (
        "Could not mend it.",
        b"3 tests fail",
    )


@pytest.mark.parametrize(
    ("own", "reviewers", "state"),
    [
        ("success", "success", "completed"),
        ("success", "failed", "failed"),
        ("no_op", "failed", "failed"),
        ("failed", "success", "failed"),
    ],
)
def test_a_reviewers_words_go_beside_the_work(rest, fake, own, reviewers, state):
    run, task_id = rest.begin()
    fake.request_review(task_id, "A first draft.")
    fake.put(task_id, "ready", "changes_requested", {"outcome": "changes_requested"})
    fake.request_review(task_id, "The brief.", risks=3, validation_status=own)
    fake.complete(task_id, "Approved", validation_status=reviewers)

    (card,) = run.wait(60).cards
    fields = card.output["fields"]
    assert (card.state, card.output["summary"], fields["risks"]) == (state, "The brief.", 3)
    assert fields["hermes_review"]["summary"] == "Approved"


@pytest.mark.parametrize(
    ("event", "ended"), [("changes_requested", {"outcome": "changes_requested"}), ("review_reopened", None)]
)
def test_work_that_came_back_from_review_is_its_authors_to_complete(rest, fake, event, ended):
    run, task_id = rest.begin()
    fake.request_review(task_id, "A first draft.")
    fake.put(task_id, "ready", event, ended)
    fake.complete(task_id, "The brief.")

    assert run.wait(60).cards[0].summary == "The brief."
