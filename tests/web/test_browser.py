"""The board in headless Chromium, against a real node."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.waiting import is_alive, until
from tests.web.work import MARKUP, TOKEN, gate, stage


def open_live(page, path):
    page.goto(path)
    expect(page.locator("#connection")).to_have_text("Live")
    page.evaluate("window.neverReloaded = true")


def was_never_reloaded(page):
    return page.evaluate("window.neverReloaded")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(target):
    """Click a move's button. Like a person, click again if the page says that it had just moved."""
    target.click()
    while target.page.locator("#ignored-click").count():
        target.click()


def tile(page, column, name):
    return page.get_by_role("region", name=column).get_by_role("link", name=name, exact=True)


def state_shown(page):
    return page.locator("h1 .state")


def test_a_card_changes_column_without_a_reload(page, fleet, tmp_path):
    run = fleet.start(
        stage("first", "held", folder=str(tmp_path)), stage("second", more={"depends_on": ["first"]})
    )
    # Without the page's periodic refresh, only the stream can move the card.
    page.add_init_script("window.setInterval = () => {}")
    open_live(page, f"/runs/{run.id}")
    expect(tile(page, "Running", "first")).to_be_visible()
    expect(tile(page, "To do", "second")).to_be_visible()
    tile(page, "To do", "second").focus()

    (tmp_path / "speak").touch()
    (tmp_path / "finish").touch()

    expect(tile(page, "Done", "first")).to_be_visible()
    expect(tile(page, "Done", "second")).to_be_focused()
    expect(page.locator(".tile")).to_have_count(2)
    expect(state_shown(page)).to_have_text("completed")
    assert was_never_reloaded(page)


def test_a_half_written_note_outlasts_refreshes_and_goes_with_a_rejection(page, fleet):
    run = fleet.finish(stage("draft"), gate("review", "draft"), stage("other", "person"))
    open_live(page, "/inbox")
    note = page.locator(f"#{run.id}").get_by_label("Note")
    note.fill("Not like")

    run.complete("other", {"summary": "done"})
    expect(page.locator(f"#{run.id} .decided")).to_have_count(1)
    page.keyboard.type(" this")
    expect(button(page.locator(f"#{run.id}"), "Ask for changes")).to_have_count(0)
    press(button(page.locator(f"#{run.id}"), "Reject"))

    assert until(lambda: run.card("review").error).message.endswith(": Not like this")


def test_evidence_is_typed_or_sent_as_a_file_with_its_text(page, fleet, tmp_path):
    run = fleet.finish(stage("typed", "person"), stage("filed", "person"))
    open_live(page, f"/runs/{run.id}/cards/typed")
    press(button(page, "Supply evidence"))
    expect(page.get_by_role("alert")).to_contain_text("Write what was done in “Evidence”, or choose a file.")
    page.get_by_role("textbox", name="Evidence").fill("Called the supplier")
    press(button(page, "Supply evidence"))
    expect(state_shown(page)).to_have_text("completed")

    (tmp_path / "prices.yaml").write_bytes("\ufeffsummary: Prüfung\r\nfields: {price: 3}\r\n".encode())
    page.goto(f"/runs/{run.id}/cards/filed")
    page.get_by_role("textbox", name="Evidence").fill("Prices are net")
    page.get_by_label("With a file").set_input_files(tmp_path / "prices.yaml")
    press(button(page, "Supply evidence"))
    expect(state_shown(page)).to_have_text("completed")

    assert run.output("typed")["summary"] == "Called the supplier"
    assert run.output("filed")["summary"] == "Prüfung\n\nPrices are net"
    assert run.output("filed")["fields"] == {"price": 3}


def test_a_failure_is_retried_and_each_attempt_keeps_its_error(page, fleet):
    run = fleet.finish(stage("fragile", "failing"))
    open_live(page, f"/runs/{run.id}/cards/fragile")
    expect(page.locator("#error")).to_contain_text("broke on attempt 1")

    press(button(page, "Retry"))

    expect(state_shown(page)).to_have_text("completed")
    expect(page.locator("#result")).to_contain_text("mended")
    expect(page.locator("#error")).to_have_count(0)
    expect(page.locator("#attempts li")).to_contain_text(["2 completed", "broke on attempt 1"])
    assert was_never_reloaded(page)


def test_a_run_shows_its_parameters_and_errors_and_retries_them(page, fleet):
    stages = [stage("fragile", "failing"), stage("never", more={"when": "not parameters.word"})]
    workflow = {
        "parameters": {"word": {"type": "string", "default": MARKUP}},
        "stages": [{"id": "rows", "for_each": [1, 2], "on_failure": "continue", "stages": stages}],
    }
    run = fleet.board.submit(workflow, fleet.roles)
    run.wait(60)
    open_live(page, f"/runs/{run.id}")
    expect(page.locator("#parameters")).to_contain_text(f"word={MARKUP[:20]}")
    expect(page.locator("#errors")).to_contain_text("went on after 2 errors")
    expect(page.locator(".tile.skipped")).to_have_count(2)
    # A plain retry would be refused.
    expect(button(page, "Retry")).to_have_count(0)

    press(button(page, "Retry the errors"))

    expect(page.locator("#errors")).to_have_count(0)
    run.wait(60)
    assert run.output("rows") == [{"fragile": "mended", "never": None}] * 2


def test_a_log_is_followed_and_cancel_stops_the_running_card(page, fleet, tmp_path):
    run = fleet.start(stage("slow", "held", folder=str(tmp_path), log=f"\x1b[31mlater\x1b[0m {MARKUP}"))
    pid = int(until(lambda: run.logs("slow"))[0].text.split()[1])
    open_live(page, f"/runs/{run.id}/cards/slow")
    log = page.get_by_role("log")
    expect(log).to_have_text(f"pid {pid}")

    (tmp_path / "speak").touch()
    expect(log).to_have_text(f"pid {pid}\nlater {MARKUP}")

    press(button(page, "Cancel…"))
    page.get_by_label("Reason").fill("wrong input")
    press(button(page, "Cancel the card"))
    expect(state_shown(page)).to_have_text("cancelled")
    expect(page.locator("#error")).to_contain_text("wrong input")
    expect(log).to_contain_text("later")
    until(lambda: not is_alive(pid))
    assert was_never_reloaded(page)


def test_a_page_picks_up_where_it_was_when_the_board_comes_back(page, fleet, tmp_path):
    run = fleet.start(stage("slow", "held", folder=str(tmp_path), log="said meanwhile"))
    server, link = fleet.serve()
    url = link.partition("/?")[0]
    open_live(page, f"{url}/runs/{run.id}/cards/slow")
    expect(page.get_by_role("log")).to_contain_text("pid")

    server.terminate()
    server.wait(60)
    expect(page.locator("#connection")).to_have_text("Reconnecting")
    (tmp_path / "speak").touch()
    (tmp_path / "finish").touch()
    fleet.serve(url.rpartition(":")[2])

    expect(state_shown(page)).to_have_text("completed")
    expect(page.get_by_role("log")).to_have_text(re.compile(r"^pid \d+\nsaid meanwhile\n$"))
    assert was_never_reloaded(page)


def test_a_queue_is_paused_and_resumed(page, fleet):
    open_live(page, "/fleet")
    press(button(page, "Pause default"))
    expect(page.locator("#queue-default")).to_contain_text("paused")
    run = fleet.start(stage("quick"))
    page.goto(f"/runs/{run.id}/cards/quick")
    expect(page.locator("#why")).to_contain_text('queue "default" is paused')

    page.goto("/fleet")
    press(button(page, "Resume default"))

    until(lambda: run.summary().status == "completed")


def test_the_keyboard_finds_a_run_and_walks_through_it(page, fleet):
    fleet.finish(stage("other"))
    run = fleet.finish(stage("one"), stage("two", more={"depends_on": ["one"]}), goal="Find the Nadel")
    fleet.finish(stage("other"))
    open_live(page, "/fleet")
    for keys, address in [("gr", "/"), ("/nadel", "/?search=nadel")]:
        page.keyboard.type(keys)
        page.wait_for_url(address)
    expect(page.locator("tbody tr")).to_have_count(1)
    for keys, address in [
        ("Escape j Enter", ""),
        ("3", "/graph"),
        ("j j j k Enter", "/cards/one"),
        ("u", ""),
    ]:
        for key in keys.split():
            page.keyboard.press(key)
        page.wait_for_url(f"/runs/{run.id}{address}")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.keyboard.press("t")
    page.reload()
    assert page.evaluate(background) != light


def test_a_page_opened_as_the_last_run_stays_with_that_run(page, fleet):
    run = fleet.finish(stage("only"))
    open_live(page, "/runs/last/cards?state=completed")
    assert page.url == f"{fleet.url}/runs/{run.id}/cards?state=completed"


def test_markup_is_text_on_every_page_and_each_fits_a_phone(page, fleet):
    messages = [
        {
            "role": MARKUP,
            "content": MARKUP,
            "tool_calls": [{"function": {"name": MARKUP, "arguments": MARKUP}}],
        }
    ]
    output = {"summary": MARKUP, MARKUP: [MARKUP, "x" * 500], "messages": messages}
    run = fleet.finish(
        stage("out", instruction=MARKUP, output=output, log=MARKUP, attach={"page.html": MARKUP}),
        stage("each", more={"for_each": [MARKUP]}),
        stage("bad", "failing", error=MARKUP),
        gate("review", "out", prompt=MARKUP),
        goal=MARKUP,
    )
    tabs = ["", "/lanes", "/graph", "/timeline", "/cards", "/log", "/artifact?stage=out&name=page.html"]
    tabs += [f"/cards/{name}" for name in ("out", "each/0", "bad", "review")]
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ["/", "/inbox", f"/runs/{run.id}/cards/{MARKUP}", *(f"/runs/{run.id}{tab}" for tab in tabs)]:
        page.goto(path)
        assert MARKUP in page.locator("main").text_content(), path
        assert page.locator("#injected, main script, main img").count() == 0, path
        assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360], path

    page.goto(f"/runs/{run.id}/cards/out")
    expect(page.locator("#result .text").first).to_have_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_label("Download page.html").click()
    assert download.value.path().read_text() == MARKUP
    run.cancel()


def test_a_plug_in_s_view_is_shown_as_data_and_its_fault_spares_the_page(page, fleet):
    run = fleet.finish(stage("measure", "program", text=MARKUP))
    page.goto(f"/runs/{run.id}")
    page.get_by_role("link", name="Results").click()
    view = page.locator("#view")
    expect(view.locator(".facts dd")).to_have_text([MARKUP, "nothing", "0.1235"])
    expect(view.locator("td")).to_have_text([MARKUP, "12,345", "0.5", MARKUP, "–", "1"])
    expect(view.locator(".side-by-side .added")).to_have_text(f"+{MARKUP}")
    expect(view.locator(".box b")).to_have_text(["seed", MARKUP])
    expect(view.locator("img")).to_have_js_property("naturalWidth", 40)
    assert (page.locator("#injected, main script").count(), page.evaluate("window.ran")) == (0, None)

    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"/runs/{run.id}")
    expect(page.get_by_role("link", name="Results")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="Results").click()
    score = view.get_by_role("cell").filter(has_text="12,345").bounding_box()
    assert score["x"] + score["width"] <= 360

    view.locator("td a").click()
    expect(view.locator(".facts")).to_contain_text("scores")
    expect(page.locator("#connection")).to_have_text("Live")
    view.get_by_role("combobox").select_option("fault")
    expect(view).to_have_text("The view of \"command\" failed. KeyError: 'no such figure'")
    expect(page.locator("#attempts")).to_contain_text("completed")


def test_a_fan_out_has_a_view_only_if_its_children_s_worker_registers_one(page, fleet):
    twice = {"for_each": [1, 2]}
    run = fleet.finish(stage("functions", more=twice), stage("programs", "program", more=twice))
    page.goto(f"/runs/{run.id}")
    page.get_by_role("link", name="Results").click()
    expect(page.locator("#view")).to_have_text("2 programs ran")


def test_without_the_token_the_board_is_locked_until_it_is_typed(page, fleet):
    page.context.clear_cookies()
    assert page.goto("/fleet").status == 401
    assert page.evaluate("getComputedStyle(document.querySelector('form')).display") == "flex"

    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")

    expect(page.locator("h1")).to_have_text("Fleet")
    assert page.url == f"{fleet.url}/fleet"
    assert page.evaluate("document.cookie") == ""


@pytest.fixture
def other_site(tmp_path):
    """Another port of loopback: the worst case, since the browser sends the board's cookie from there."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_another_site_can_link_to_the_board_but_not_act_on_it(page, fleet, other_site, tmp_path):
    run = fleet.finish(stage("waits", "person"))
    cancel = f"{fleet.url}/api/runs/{run.id}/cancel"
    (tmp_path / "index.html").write_text(
        f'<form method=post action="{cancel}"><button>Go</button></form><a href="{fleet.url}/inbox">Inbox</a>'
    )

    page.goto(other_site)
    page.evaluate(
        "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})", cancel
    )
    with page.expect_response(cancel) as posted:
        button(page, "Go").click()
    assert posted.value.status == 403
    page.wait_for_url(cancel)
    assert run.summary().status == "waiting"

    page.goto(other_site)
    page.get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("Inbox")
    run.cancel()


def test_a_rerun_starts_from_a_stages_page_and_opens_the_new_run(page, fleet):
    workflow = fleet.project.write("rerun.json", {"stages": [stage("first"), stage("second")]})
    run = fleet.board.submit(workflow, fleet.project.write("rerun-map.json", fleet.roles))
    run.wait(120)
    open_live(page, f"/runs/{run.id}/cards/second")
    press(page.get_by_role("button", name="Rerun from here"))
    press(page.get_by_role("button", name="Start the new run"))

    expect(page.locator("#rerun-of")).to_contain_text("Taken over: first.")
    tile(page, "Done", "first").click()
    expect(page.locator("#taken")).to_contain_text(run.id)
