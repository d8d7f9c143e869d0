"""What moves, searches and queues report, through the Python API and the pages' text."""

import subprocess

import pytest
from playwright.sync_api import expect

from dispatch import BadInput, Refused
from dispatch.board.backend import Backend
from tests.support.waiting import until
from tests.web.conftest import signed_in
from tests.web.test_browser import button, press
from tests.web.work import Submitter, gate, roles_in, stage


def test_changes_on_the_last_try_are_refused_and_a_late_answer_is_told_the_first(web):
    run = web.finish(stage("draft"), gate("review", "draft", revise={"stage": "draft", "max": 1}))
    first = run.card("review").question_id
    assert run.answer("review", first) is None
    run.reject("review", needs_changes=True, note="Shorter", by="ann")
    run.wait(60)

    with pytest.raises(Refused, match=r"Changes asked by ann: Shorter$"):
        run.approve("review", question_id=first)
    with pytest.raises(BadInput, match="can only be approved or rejected"):
        run.reject("review", needs_changes=True)
    run.reject("review", by="bob", question_id=run.card("review").question_id)
    with pytest.raises(Refused, match=f"{run.id}.*Rejected by bob$"):
        run.approve("review")


def test_a_budget_says_how_far_it_goes(web):
    web.board.pause("default")
    run = web.start(*(stage(name, "priced", usd=1) for name in "abc"), budget_usd=3)
    run.cancel()
    assert run.retry(budget_usd=0.5) == 3
    assert "lets no further card start" in run.warnings[0]
    run.retry(budget_usd=1.999)
    assert "may need a budget of $3.00" in run.warnings[0]
    assert "of $1.999" in web.client.get(f"/runs/{run.id}").text
    web.board.resume("default")
    run.wait(60)

    with pytest.raises(Refused, match=r"at least \$2.00"):
        run.retry(budget_usd=1.99)
    with pytest.raises(Refused, match="with --budget-usd N"):
        run.retry()
    assert "with `budget_usd`." in web.client.post(f"/api/runs/{run.id}/retry").json()["error"]["message"]
    assert (run.retry(budget_usd=3), run.warnings, run.wait(60).status) == (2, [], "completed")


def test_a_budget_that_a_quick_card_has_used_up_is_not_said_to_start_none(web, monkeypatch):
    run = web.finish(*(stage(name, "priced", usd=1) for name in "ab"), budget_usd=0)
    finish_moves = Backend.finish_moves

    def finish_late(*arguments):
        warnings = finish_moves(*arguments)
        until(lambda: run.summary().cost_usd == 1)
        return warnings

    monkeypatch.setattr(Backend, "finish_moves", finish_late)
    run.retry(budget_usd=1)
    assert run.warnings == [
        "$1.00 may not last: the cards that are left to start may need a budget of $2.00."
    ]
    run.cancel()


def test_the_cancel_of_one_card_counts_only_what_is_below_and_after_it(web):
    tasks = stage("tasks", "person", more={"for_each": [1, 2, 3]})
    run = web.finish(tasks, stage("after", more={"depends_on": ["tasks"]}), stage("tasks-2"))
    run.complete("tasks/0", {"summary": "done"})
    run.wait(60)
    assert str(run.cancel("tasks").cancel) == (
        "Stopped 3 cards that had begun: tasks/1, tasks/2, tasks. That blocks 1 card. Kept the results of 1 card."
    )


def test_search_and_the_offer_of_a_retry_agree_with_what_is_stored(empty_web):
    items = [{"name": 'Jürgen "J" 100%'}, {"name": "C:\\users \0\ud83d"}, {"name": "Zoë", "fails": True}]
    inner = [stage("greet", "picky", instruction="Be polite")]
    run = empty_web.finish(stage("rows", "picky", instruction="Be polite", more={"for_each": items}))

    def found(words):
        answer = empty_web.client.get(f"/api/runs/{run.id}/cards", params={"search": words, "parent": "rows"})
        return [card["stage"] for card in answer.json()]

    assert found("JÜRGEN") == found('"j" 100%') == ["rows/0"]
    assert found("c:\\users") == ["rows/1"]
    assert found("zoë") == found("cannot do") == ["rows/2"]
    assert found("polite") == found("null") == found("J_rgen") == []
    assert run.statistics.retry_that_works() == "plain"

    # The inner stage's failure is an ordinary one, but a plain retry passes by the item that it is in.
    run = empty_web.finish({"id": "rows", "for_each": items, "on_failure": "continue", "stages": inner})
    assert run.statistics.retry_that_works() == run.statistics.retry_that_works(run.card("rows")) == "errors"
    assert run.statistics.retry_that_works(run.card("rows/0")) is None
    with pytest.raises(Refused):
        run.retry()
    assert run.retry(errors=True)


def test_each_cause_of_a_backlog_is_named(web, tmp_path):
    held = web.roles["roles"]["held"]
    roles = {
        "limited": held | {"queue": "limited", "limits": {"concurrency": 1}},
        "dear": held | {"queue": "dear", "cost_per_card_usd": 1},
        "spent": held | {"queue": "spent", "cost_per_card_usd": 5},
        "paused": held | {"queue": "paused"},
    }
    web.board.pause("paused")
    runs = []
    for name in roles:
        stages = [stage(each, name, folder=str(tmp_path)) for each in "ab"]
        runs.append(
            web.board.submit(
                {"stages": stages},
                {"roles": roles},
                budget_usd=1 if "cost_per_card_usd" in roles[name] else None,
            )
        )

    expected = {
        ("limited", "limit", 1),
        ("dear", "budget", 1),
        ("spent", "budget", 2),
        ("paused", "paused", 2),
    }
    until(lambda: {(each.queue, each.cause, each.cards) for each in web.board.holdups()} >= expected)
    page = web.client.get("/fleet").text
    assert all(f"Why {name} is backed up" in page for name in roles)
    for run in runs:
        run.cancel()


def test_long_lists_say_what_they_leave_out(web):
    many = [stage(f"s{number}", "failing", more={"on_failure": "continue"}) for number in range(22)]
    run = web.finish(*many, gate("review", "s0") | {"depends_on": [each["id"] for each in many]})
    assert "and 2 more" in web.client.get(f"/runs/{run.id}").text
    assert "And 2 more stages" in web.client.get(f"/runs/{run.id}/cards/review").text
    run.cancel()


def test_slots_are_added_on_the_fleet_page_where_the_board_runs_the_fleet(project, browser, tmp_path):
    local = Submitter(project.board(), roles_in(project))
    server = project.start("board", "--port", 0, stdout=subprocess.PIPE, text=True)
    project.run("scale", "default=1", "side=0")
    run = local.start(*(stage(name, "held", folder=str(tmp_path)) for name in "ab"), stage("c", "side"))
    with server.stdout, signed_in(browser, server.stdout.readline().strip()) as page:
        page.goto("/fleet")
        expect(page.locator("#holdups-side")).to_contain_text('no node on queue "side"')
        why = page.locator("#holdups-default")
        expect(why).to_contain_text('1 card: every slot on queue "default" is busy')
        why.get_by_label("More slots").fill("2")
        press(button(why, "Add slots to default"))
        expect(page.locator("#toasts")).to_contain_text("now gets 3 slots")
    until(lambda: run.summary().counts.get("running") == 2)
