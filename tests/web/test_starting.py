import json

import httpx
import pytest
from playwright.sync_api import expect

from tests.web.test_browser import press
from tests.web.work import MARKUP, stage

PARAMETERS = {
    "issue": {"type": "integer", "minimum": 1, "description": MARKUP},
    "tone": {"type": "string", "enum": ["plain", MARKUP], "default": "plain"},
    "tags": {"type": "array", "default": ["a"]},
    "urgent": {"type": "boolean", "default": True},
    "note": {"type": "string", "default": None},
    "rows": {"type": "file"},
}
WORKFLOW = {
    "description": MARKUP,
    "parameters": PARAMETERS,
    "stages": [stage("each", more={"for_each": "parameters.rows"})],
}
ROWS = {"name": "rows.csv", "content": "title\nSlow\n"}


def test_the_api_starts_a_registered_workflow_once_for_each_key(web):
    web.board.workflows.register("triage", WORKFLOW, web.roles)
    ci = {"Authorization": f"Bearer {web.board.tokens.add('ci', 'submit')}"}
    asked = {"workflow": "triage", "parameters": {"issue": 42, "rows": ROWS}, "key": "42"}

    first, again = (web.client.post("/api/runs", json=asked, headers=ci).json() for _ in range(2))

    assert first["run_id"] == again["run_id"]
    assert (first["submitted_by"], first["registered_as"], first["version"]) == ("ci", "triage", 1)
    assert web.board.run(first["run_id"]).wait().cards[0].output == [{"title": "Slow"}]
    assert "Submitted by ci, as version 1" in web.client.get(f"/runs/{first['run_id']}").text


@pytest.mark.parametrize(
    ("change", "status", "said"),
    [
        ({"workflow": WORKFLOW}, 400, "workflow: Input should be a valid string"),
        ({"workflow": __file__}, 404, "unknown workflow"),
        ({"workflow": "a\0"}, 404, "unknown workflow"),
        ({"runtime_map": {}}, 400, "runtime_map: Extra inputs"),
        ({"key": ""}, 400, "a key must be"),
        ({"parameters": {"issue": "42", "rows": ROWS}}, 400, "'42' is not of type 'integer'"),
        ({"parameters": {"issue": 42, "rows": None}}, 400, "Send it as"),
        ({"parameters": {"isue": 42, "rows": ROWS}}, 400, 'Did you mean "issue"'),
        ({"parameters": {"issue": 42, "rows": __file__}}, 400, "cannot name a file of the board's machine"),
    ],
)
def test_the_api_takes_no_code_and_no_path(web, change, status, said):
    web.board.workflows.register("strict", WORKFLOW, web.roles)
    asked = {"workflow": "strict", "parameters": {"issue": 42, "rows": ROWS}}

    answer = web.client.post("/api/runs", json=asked | change)

    assert (answer.status_code, web.board.runs(workflow="strict")) == (status, [])
    assert said in answer.json()["error"]["message"]


def test_a_key_is_never_ignored_wherever_it_is_sent(web):
    web.board.workflows.register("keyed", WORKFLOW, web.roles)
    asked = {"workflow": "keyed", "parameters": {"issue": 42, "rows": ROWS}}
    header = {"Idempotency-Key": "in-header"}

    (run_id,) = {web.client.post("/api/runs", json=asked, headers=header).json()["run_id"] for _ in range(2)}
    differing = web.client.post("/api/runs", json=asked | {"key": "other"}, headers=header)
    in_query = web.client.post("/api/runs?key=other", json=asked)
    of_stage = web.client.post(f"/api/runs/{run_id}/cancel?stage=each", json={})

    assert {differing.status_code, in_query.status_code, of_stage.status_code} == {400}
    assert [run.run_id for run in web.board.runs(workflow="keyed")] == [run_id]


@pytest.mark.parametrize(
    ("kind", "body", "said"),
    [
        ("application/x-www-form-urlencoded", '{"workflow": "a"}', "Content-Type: application/json"),
        ("application/json", "{'workflow': 'a'}", "the body is not JSON: Expecting property name"),
    ],
)
def test_a_body_that_is_not_read_as_json_says_why(web, kind, body, said):
    answer = web.client.post("/api/runs", content=body, headers={"Content-Type": kind})

    assert said in answer.json()["error"]["message"]


def test_the_apis_rerun_takes_no_path(web, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text(ROWS["content"])
    (tmp_path / "flow.json").write_text(json.dumps(WORKFLOW))
    (tmp_path / "map.json").write_text(json.dumps(web.roles))
    run = web.board.submit(
        tmp_path / "flow.json", tmp_path / "map.json", parameters={"issue": 1, "rows": rows}
    )

    answer = web.client.post(
        f"/api/runs/{run.id}/rerun", json={"stage": "each", "parameters": {"rows": str(rows)}}
    )

    assert "cannot name a file of the board's machine" in answer.json()["error"]["message"]


def test_the_form_names_a_faulty_control_and_starts_one_run_when_sent_twice(fleet, page):
    fleet.board.workflows.register("triage", WORKFLOW, fleet.roles)
    fleet.board.schedules.add(
        "triage",
        cron="0 2 29 2 *",
        parameters={"issue": 1, "rows": fleet.project.write("rows.csv", "a\n1\n")},
    )
    page.goto("/workflows")
    press(page.get_by_role("button", name="Pause triage"))
    expect(page.get_by_role("button", name="Resume triage")).to_be_visible()
    page.get_by_role("link", name="Start triage").click()
    page.get_by_label("issue").fill("0")
    page.get_by_label("tone").select_option(MARKUP)
    page.get_by_label("urgent").select_option("false")
    page.get_by_label("tags").fill("[x, 2]")
    page.get_by_label("rows").set_input_files(
        {"name": "é.csv", "mimeType": "text/csv", "buffer": b"title\r\nSlow\r\n"}
    )
    start = page.get_by_role("button", name="Start a run")
    press(start)
    expect(page.locator("#toasts")).to_have_text("“issue”: 0 is less than the minimum of 1")
    assert page.locator("#injected").count() == 0

    def lose_the_answer(route):
        # Playwright may reuse a connection just as the board closes it for being idle. A browser then sends again too.
        route.fetch(max_retries=2)
        route.abort()

    page.route("**/workflows/triage", lose_the_answer)
    page.get_by_label("issue").fill("42")
    press(start)
    expect(page.locator("#toasts")).to_contain_text("did not answer")
    page.unroute_all(behavior="wait")
    # A refresh of the page must not make it another form.
    fleet.board.schedules.resume("triage")
    expect(page.get_by_role("button", name="Pause triage")).to_be_visible()
    press(start)

    expect(page.locator("#submitted")).to_have_text("Submitted by board token, as version 1 of triage")
    (run,) = fleet.board.runs(workflow="triage")
    view = fleet.board.run(run.run_id).wait()
    given = {"issue": 42, "tone": MARKUP, "tags": ["x", 2], "urgent": False, "note": None, "rows": "é.csv"}
    assert (view.parameters, view.cards[0].output) == (given, [{"title": "Slow"}])


def test_a_revoked_tokens_open_stream_ends_and_tells_nothing_more(fleet):
    headers = {"Authorization": f"Bearer {fleet.board.tokens.add('watcher', 'view')}"}
    with httpx.stream(
        "GET", f"{fleet.url}/api/stream", headers=headers, timeout=60, trust_env=False
    ) as stream:
        lines = stream.iter_lines()
        next(line for line in lines if line.startswith("data:"))

        fleet.board.tokens.revoke("watcher")
        fleet.start(stage("news"))

        assert not any(line.startswith("data:") for line in lines)
