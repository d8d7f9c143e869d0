"""Two reviewers in Chromium, each on a board of their own. The boards share one PostgreSQL and one real node."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.project import Project
from tests.support.waiting import until
from tests.web.conftest import signed_in
from tests.web.test_browser import button, open_live, press
from tests.web.work import Submitter, gate, roles_in, stage

BUTTON_AT = "([x, y]) => document.elementFromPoint(x, y)?.closest('button')?.textContent ?? null"


@pytest.fixture(scope="module")
def team(tmp_path_factory, postgres):
    project = Project(tmp_path_factory.mktemp("team"))
    project.env["DISPATCH_STORE_URL"] = postgres.new_database()
    try:
        made = Submitter(project.board(), roles_in(project))
        made.project = project
        tokens = {name: made.board.tokens.add(name, ["decide", "operate"]) for name in ("ann", "bob")}
        servers = [project.start("board", "--port", 0, stdout=subprocess.PIPE, text=True) for _ in tokens]
        project.node("--concurrency", 2, "--queues", "default")
        made.links = {}
        for server, (name, token) in zip(servers, tokens.items(), strict=True):
            with server.stdout:
                made.links[name] = f"{server.stdout.readline().partition('?')[0]}?token={token}"
        yield made
    finally:
        project.close()


@pytest.fixture(scope="module")
def ann(browser, team):
    with signed_in(browser, team.links["ann"]) as page:
        yield page


@pytest.fixture(scope="module")
def bob(browser, team):
    with signed_in(browser, team.links["bob"]) as page:
        yield page


@pytest.fixture(autouse=True)
def _empty_inbox(team):
    yield
    for run in team.board.runs():
        if run.finished_at is None:
            team.board.run(run.run_id).cancel()


def reviewed(team, *, name="test", **more):
    return team.finish(stage("draft", output="A draft"), gate("review", "draft", **more), name=name)


def point_at(page, target):
    """Rest the pointer on it, and return where that is."""
    target.hover()
    box = target.bounding_box()
    place = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
    page.mouse.move(*place)
    return place


def decisions(run, stage="review"):
    return [
        (each.detail["signal"], each.detail["by"]) for each in run.events(stage) if each.kind == "signalled"
    ]


def test_an_item_that_another_decides_stays_in_place_with_the_note(team, ann, bob):
    first, second = reviewed(team, name="first"), reviewed(team, name="second")
    for page in (ann, bob):
        open_live(page, "/inbox")
    item, below = bob.locator(f"#{first.id}"), button(bob.locator(f"#{second.id}"), "Approve")
    item.get_by_label("Note").fill("The totals are wrong")
    place, was = point_at(bob, button(item, "Approve")), below.bounding_box()

    ann.locator(f"#{first.id}").get_by_label("Note").fill("Reads well")
    press(button(ann.locator(f"#{first.id}"), "Approve"))

    expect(ann.locator("#toasts")).to_have_text(f"Approved review of first ({first.id}).")
    expect(ann.locator(".outcome")).to_have_text("Approved by ann: Reads well")
    expect(item.locator(".outcome")).to_contain_text("Approved by ann: Reads well")
    expect(item.get_by_role("textbox")).to_have_value("The totals are wrong")
    expect(item.get_by_role("textbox")).to_be_focused()
    assert (below.bounding_box(), bob.evaluate(BUTTON_AT, place)) == (was, None)
    bob.mouse.click(*place)

    second.cancel(reason="not needed", by="cy")
    expect(bob.locator(f"#{second.id} .outcome")).to_contain_text("cancelled by cy: not needed")
    assert decisions(second) == []


def test_the_loser_of_a_race_is_told_who_decided_what(team, ann, bob):
    run = reviewed(team)
    held = []
    for page in (ann, bob):
        open_live(page, f"/runs/{run.id}/cards/review")
    bob.route("**/reject", lambda route: held.append(route), times=1)
    bob.get_by_label("Note").fill("Not yet")
    press(button(bob, "Reject"))
    press(button(ann, "Approve"))
    until(lambda: run.summary().status == "completed")
    expect(bob.locator("h1 .state")).to_have_text("completed")

    held[0].continue_()

    expect(bob.get_by_role("alert")).to_have_text(
        re.compile(f"{run.id}.*nothing was changed. Approved by ann$")
    )
    expect(bob.locator(".outcome")).to_have_text("Approved by ann · What you wrote was not sent.")
    expect(bob.get_by_role("textbox")).to_have_value("Not yet")
    assert decisions(run) == [("approve", "ann")]


def test_of_two_budgets_set_at_once_on_two_boards_only_one_counts(team, ann, bob):
    run = team.finish(stage("all", "priced", usd=1, more={"for_each": [1, 2, 3]}), budget_usd=0)
    move = {"stage": "all/0", "question_id": run.card("all/0").question_id}

    def set_budget(name, usd):
        url, _, token = team.links[name].partition("/?token=")
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.post(
            f"{url}/api/runs/{run.id}/retry", json=move | {"budget_usd": usd}, headers=headers, timeout=90
        )

    with ThreadPoolExecutor() as pool:
        answers = dict(zip(team.links, pool.map(set_budget, team.links, [5, 7]), strict=True))

    winner, loser = sorted(answers, key=lambda name: answers[name].status_code)
    assert (
        f"Budget set to ${run.summary().budget_usd:.2f} by {winner}"
        in answers[loser].json()["error"]["message"]
    )


@pytest.mark.parametrize("path", ["/inbox", "/runs/last/cards/review"])
def test_a_gate_that_asks_again_is_a_new_item_and_the_last_try_takes_no_changes(team, ann, bob, path):
    run = reviewed(team, revise={"stage": "draft", "max": 1})
    for page in (ann, bob):
        open_live(page, path)
    place = point_at(bob, button(bob, "Approve"))
    button(bob, "Approve").focus()

    ann.get_by_label("Note").fill("Shorter, please")
    press(button(ann, "Ask for changes"))

    again = bob.locator(".question:not(.decided)", has_text="review/try-2")
    expect(again).to_contain_text("This is the last try")
    expect(again.get_by_role("button")).to_have_text(["Approve", "Reject"])
    expect(bob.locator(".decided")).to_contain_text(
        re.compile("A draft.*Changes asked by ann: Shorter", re.S)
    )
    expect(bob.locator(".outcome")).to_be_focused()
    assert bob.evaluate(BUTTON_AT, place) is None
    bob.keyboard.press("Enter")
    bob.mouse.click(*place)

    press(button(again, "Approve"))
    until(lambda: run.summary().status == "completed")
    assert decisions(run) == [("needs_changes", "ann"), ("approve", "bob")]
    assert run.output("review") == "Shorter, please"


def test_what_comes_or_grows_above_leaves_the_pointer_on_its_button(team, bob):
    older = team.finish(stage("first", "person"), gate("late", "first"), gate("later", "late"))
    aimed = reviewed(team)
    open_live(bob, "/inbox")
    target = button(bob.locator(f"#{aimed.id}"), "Approve")
    place, was = point_at(bob, target), target.bounding_box()

    older.complete("first", {"summary": "A line\n" * 8})
    expect(bob.locator(f"#{older.id} .question")).to_have_count(2)
    assert target.bounding_box() == pytest.approx(was, abs=1)
    older.approve("late", note="A long note\n" * 30)
    expect(bob.locator(f"#{older.id} .question")).to_have_count(3)
    assert target.bounding_box() == pytest.approx(was, abs=1)

    bob.mouse.click(*place)
    until(lambda: decisions(aimed) == [("approve", "bob")])
    assert decisions(older, "later") == []


def test_an_older_run_that_begins_to_ask_goes_to_the_end(team, bob, tmp_path):
    older = team.start(stage("slow", "held", folder=str(tmp_path)), gate("review", "slow"))
    newer = reviewed(team)
    open_live(bob, "/inbox")
    for name in ("speak", "finish"):
        (tmp_path / name).touch()
    expect(bob.locator("main section h2 code")).to_have_text([newer.id, older.id])


def test_a_new_button_does_not_come_under_the_pointer_or_the_focus(team, bob):
    run = team.finish(stage("draft"), gate("review", "draft"))
    open_live(bob, f"/runs/{run.id}")
    box = button(bob, "Cancel…").bounding_box()
    # Where "Retry" will be.
    place = [box["x"] + 10, box["y"] + 10]
    bob.mouse.move(*place)
    button(bob, "Cancel…").focus()

    run.cancel(reason="wrong input", by="ann")

    expect(bob.locator("#cancelled")).to_contain_text(
        re.compile("1 card stopped.*ann: wrong input.*1 completed", re.S)
    )
    retry = button(bob, "Retry").bounding_box()
    assert retry["x"] < place[0] < retry["x"] + retry["width"]
    assert (bob.evaluate(BUTTON_AT, place), bob.evaluate("document.activeElement.tagName")) == (None, "BODY")

    place = point_at(bob, button(bob, "Retry"))
    run.retry()
    expect(button(bob, "Cancel…")).to_be_visible()
    assert bob.evaluate(BUTTON_AT, place) is None

    open_live(bob, "/fleet")
    place = point_at(bob, button(bob, "Pause default"))
    button(bob, "Pause default").focus()
    team.board.pause("default")
    expect(button(bob, "Resume default")).to_be_visible()
    reached = bob.evaluate(BUTTON_AT, place), bob.evaluate("document.activeElement.tagName")
    team.board.resume("default")
    assert reached == (None, "BODY")


def test_a_tap_that_was_aimed_before_a_button_came_does_nothing_and_says_so(team, bob):
    open_live(bob, "/inbox")
    bob.evaluate("""() => new MutationObserver((_, observer) => {
        const approve = document.querySelector("button.primary");
        if (!approve) return;
        observer.disconnect();
        window.tapWentThrough = approve.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, detail: 1}));
    }).observe(document.body, {childList: true, subtree: true})""")
    run = reviewed(team)
    expect(bob.get_by_role("alert")).to_contain_text("Nothing was done")
    press(button(bob, "Reject"))
    until(lambda: decisions(run) == [("reject", "bob")])
    assert bob.evaluate("window.tapWentThrough") is False


def test_the_work_is_readable_where_it_is_approved(team, bob):
    essay = "A paragraph of the essay.\n" * 2500 + "The end."
    draft = stage("draft", output={"essay": essay}, attach={"notes.txt": "From the archive"})
    picked = gate(
        "picked", "draft", inputs={"essay": "draft.output.essay", "file": "draft.artifacts.notes.txt"}
    )
    run = team.finish(draft, gate("plain", "draft"), picked)
    huge = team.finish(stage("draft", output=essay * 4), gate("review", "draft"))
    bob.goto("/inbox")

    for question in bob.locator(f"#{run.id} .question").all():
        assert essay in question.locator(".text").all_text_contents()
        expect(question.get_by_role("link", name="draft")).to_have_attribute(
            "href", f"/runs/{run.id}/cards/draft"
        )
    bob.locator(f"#{run.id} .subject").get_by_role("link", name="notes.txt").click()
    expect(bob.locator(".artifact")).to_have_text("From the archive")

    bob.goto("/inbox")
    expect(bob.locator(f"#{huge.id}").get_by_role("button")).to_have_count(0)
    bob.get_by_role("link", name="Read it and answer").click()
    expect(button(bob, "Approve")).to_be_visible()
    assert bob.locator(".question .subject .text").text_content() == essay * 4


def test_a_budget_must_let_a_card_start_and_errors_name_the_controls(team, ann, bob):
    run = team.finish(stage("all", "priced", usd=1, more={"for_each": list(range(4))}), budget_usd=1)
    for page in (ann, bob):
        open_live(page, "/inbox")
    expect(bob.locator(".question")).to_contain_text("$2.00 starts the next, and about $4.00 covers them all")

    bob.get_by_label("New budget").fill("1.5")
    bob.keyboard.press("Enter")
    expect(bob.get_by_role("alert")).to_contain_text("It must be at least $2.00")
    assert run.summary().budget_usd == 1

    bob.get_by_label("New budget").fill("4")
    bob.keyboard.press("Enter")
    expect(bob.locator("#toasts")).to_contain_text(
        f"Reopened 3 cards of test ({run.id}). Its budget is now $4.00."
    )
    expect(ann.locator(".outcome")).to_have_text("Budget set to $4.00 by bob")

    until(lambda: run.summary().status == "completed")
    failed = team.finish(stage("rows", "failing", more={"for_each": [1], "on_failure": "continue"}))
    refusal = bob.evaluate(
        "url => fetch(url, {method: 'POST', headers: {'Dispatch-Form': '1'}}).then((answer) => answer.json())",
        f"/api/runs/{failed.id}/retry",
    )
    assert "“Retry the errors” also redoes" in refusal["error"]["message"]


def test_only_moves_that_the_caller_may_make_are_offered(team, browser, ann, bob):
    run = reviewed(team, approvers=["ann"])
    ann.goto("/inbox")
    expect(button(ann, "Approve")).to_be_visible()
    bob.goto("/inbox")
    expect(bob.locator(".question")).to_contain_text("Only ann can answer")
    expect(bob.locator("main").get_by_role("button")).to_have_count(0)
    expect(bob.locator("main .heading")).to_contain_text("0 questions for you, 1 for others")
    for page, title, whom in ((ann, "(1) test", "you"), (bob, "test", "others")):
        page.goto(f"/runs/{run.id}")
        assert page.title().startswith(title)
        expect(page.locator("#awaiting")).to_have_text(f"Waiting for {whom}: review (approval)")

    team.finish(stage("task", "person"), stage("dear", "priced"), stage("bad", "failing"), budget_usd=0.5)
    link = f"{team.links['ann'].partition('?')[0]}?token={team.board.tokens.add('guest', 'view')}"
    with signed_in(browser, link) as guest:
        for path in (
            "/inbox",
            "/fleet",
            "/runs/last",
            "/runs/last/cards/bad",
            f"/runs/{run.id}/cards/review",
        ):
            assert guest.goto(path).ok
            assert guest.locator("main button, #places .badge").count() == 0, path


def test_a_failed_fan_out_shows_its_failures_first_and_an_item_is_found_by_its_content(team, bob):
    items = [{"name": f"row {number}"} for number in range(24)] + [{"name": "Jürgen \0\ud83d", "fails": True}]
    run = team.finish(stage("rows", "picky", more={"for_each": items}))

    bob.goto(f"/runs/{run.id}/cards/rows")
    expect(bob.locator("#children tbody a").first).to_have_text("rows/24")
    expect(bob.locator("#children")).to_contain_text("20 of 25 are shown, failures first")
    expect(bob.locator("#about .progress")).to_contain_text("1 failed")
    assert bob.locator("#about rect.failed").bounding_box()["width"] > 3
    bob.get_by_role("link", name="All 25").click()
    expect(bob.locator("tbody a").first).to_have_text("rows/24")

    expect(bob.locator("#connection")).to_have_text("Live")
    bob.get_by_label("Search cards").fill("JÜRGEN")
    expect(bob.locator("tbody a")).to_have_text(["rows/24"])


def test_a_cancel_says_what_it_stopped_and_kept(team, bob, tmp_path):
    slow = stage("slow", "held", folder=str(tmp_path), more={"depends_on": ["first"]})
    run = team.start(stage("first"), slow, stage("last", more={"depends_on": ["slow"]}))
    until(lambda: run.logs("slow"))
    bob.goto(f"/runs/{run.id}")
    press(button(bob, "Cancel…"))
    press(button(bob, "Cancel the run"))
    expect(bob.locator("#toasts")).to_have_text(
        f"Cancelled test ({run.id}). Stopped 1 card that had begun: slow. 1 card will not start."
        " Kept the results of 1 card."
    )


def test_the_fleet_page_gives_the_command_where_the_board_does_not_run_the_fleet(
    team, bob, tmp_path, monkeypatch
):
    # The node was started without it.
    monkeypatch.setenv("ONLY_HERE", "1")
    unfit = team.roles["roles"]["echo"] | {"env": ["ONLY_HERE"]}
    team.board.submit({"stages": [stage("needy")]}, {"roles": {"echo": unfit}})
    until(lambda: team.board.nodes()[0].unfit)
    run = team.start(stage("slow", "held", folder=str(tmp_path), more={"for_each": [1, 2, 3]}))
    until(lambda: run.summary().counts.get("running") == 2)
    open_live(bob, "/fleet")
    why = bob.locator("#holdups-default")
    expect(why).to_contain_text('1 card: every slot on queue "default" is busy')
    expect(why).to_contain_text(re.compile("no node can run it: .* ONLY_HERE is not set"))
    expect(why).to_contain_text("dispatch worker --queues default")
    expect(why.get_by_role("button")).to_have_count(0)
