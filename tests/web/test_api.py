import pytest

from dispatch.model import bounds
from tests.support.waiting import until
from tests.web.work import gate, stage


def problem(answer):
    return answer.status_code, answer.json()["error"]["code"]


def test_runs_are_searched_filtered_and_paged(web):
    older = web.finish(stage("a"), goal="Zähle 100% der Nadeln")
    failed = web.finish(stage("a", "failing"), goal="Nadeln")

    def found(**query):
        return [run["run_id"] for run in web.client.get("/api/runs", params=query).json()]

    assert found(search="nadeln") == [failed.id, older.id]
    assert found(search="Zähle 100%") == [older.id]
    assert found(search="nadeln", status="failed") == [failed.id]
    assert found(search="nadeln", before=failed.summary().created_at) == [older.id]
    assert web.client.get(f"/api/runs/{older.id[:10]}").json() == older.poll().model_dump()


def test_cards_are_filtered_paged_and_read_by_path(web):
    run = web.finish(stage("all", more={"for_each": list(range(12))}), stage("bad", "failing"))
    base = f"/api/runs/{run.id}"

    def found(**query):
        return [card["stage"] for card in web.client.get(f"{base}/cards", params=query).json()]

    assert found(parent="") == ["all", "bad"]
    assert found(state="failed") == found(role="failing") == ["bad"]
    assert found(role="echo", limit=2) == ["all", "all/0"]
    assert found(search="L/1") == ["all/1", "all/10", "all/11"]
    assert found(search="%") == []
    assert found(parent="all", after=run.card("all/9").cursor) == ["all/10", "all/11"]
    assert web.client.get(f"{base}/cards/all/7").json()["output"] == 7
    assert web.client.get(f"{base}/events", params={"stage": "bad"}).json()[-1]["kind"] == "failed"


def test_logs_and_the_files_of_a_folder_are_downloaded(web):
    run = web.finish(stage("make", log="one\ntwo\n", folder={"a.txt": "inside"}))
    base, card = f"/api/runs/{run.id}", {"stage": "make"}
    assert web.client.get(f"{base}/log", params=card).text == "one\ntwo\n"
    assert web.client.get(f"{base}/log").text == "[make] one\n[make] two\n"
    assert "".join(chunk["text"] for chunk in web.client.get(f"{base}/logs").json()) == "one\ntwo\n"
    assert web.client.get(f"{base}/artifacts", params=card).json() == ["folder/a.txt"]
    assert web.client.get(f"{base}/artifact", params=card | {"name": "folder/a.txt"}).text == "inside"


def test_an_approval_is_tied_to_what_was_seen_and_counts_once(web):
    run = web.finish(stage("draft", output="text"), gate("review", "draft"))
    assert [card["stage"] for card in web.client.get("/api/inbox").json()[run.id]] == ["review"]
    approve, move = f"/api/runs/{run.id}/approve", {"stage": "review", "by": "ci", "note": "fine"}

    assert problem(web.client.post(approve, json=move | {"subject": "something else"})) == (409, "REFUSED")
    done = web.client.post(approve, json=move | {"subject": run.card("review").subject}).json()
    assert "`by` is not recorded" in done["warnings"][0]
    assert problem(web.client.post(approve, json=move)) == (409, "REFUSED")

    assert run.wait().status == "completed"
    assert run.card("review").summary == "Approved by board token: fine"


def test_the_last_run_is_not_guessed_when_several_wait(web):
    runs = [web.finish(stage("task", "person")) for _ in range(2)]
    move = {"stage": "task", "evidence": {"summary": "done"}}

    assert problem(web.client.post("/api/runs/last/complete", json=move)) == (409, "REFUSED")

    for run in runs:
        assert web.client.post(f"/api/runs/{run.id}/complete", json=move).status_code == 200
        assert run.wait().status == "completed"


def test_a_bad_move_changes_nothing_and_a_run_is_cancelled_and_retried(web):
    run = web.finish(stage("task", "person"))
    base = f"/api/runs/{run.id}"
    upload = {"url": f"{base}/evidence", "params": {"stage": "task", "name": "mine.json"}}

    assert (
        web.client.post(f"{base}/cancel", json={"stag": "task"})
        .json()["error"]["message"]
        .startswith("stag: ")
    )
    assert problem(web.client.post(f"{base}/cancel", json={"stage": ""})) == (404, "NOT_FOUND")
    assert problem(
        web.client.post(f"{base}/cancel", content="{", headers={"Content-Type": "application/json"})
    ) == (400, "BAD_INPUT")
    assert problem(web.client.post(f"{base}/retry", json={"budget_usd": -1})) == (400, "BAD_INPUT")
    assert problem(web.client.post(f"{base}/retry")) == (409, "REFUSED")
    assert (
        web.client.post(**upload, content="{}".encode("utf-16"))
        .json()["error"]["message"]
        .startswith("mine.json: is not UTF-8")
    )
    assert web.client.post(**upload, content=b" " * (bounds.DOCUMENT_BYTES + 1)).status_code == 413
    assert run.summary().status == "waiting"

    stopped = "Stopped 1 card that had begun: task. No card had completed."
    assert web.client.post(f"{base}/cancel").json()["message"] == f"Cancelled test ({run.id}). {stopped}"
    assert "had already ended. Nothing was left" in web.client.post(f"{base}/cancel").json()["message"]
    assert web.client.post(f"{base}/retry").json()["message"] == f"Reopened 1 card of test ({run.id})."
    until(lambda: run.summary().status == "waiting")
    assert (
        web.client.post(**upload, content=b'\xef\xbb\xbf{"summary": "ok", // checked\r\n}').status_code == 200
    )
    assert run.wait().status == "completed"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/runs/nope", 404),
        ("/api/runs/last/cards/nope", 404),
        ("/api/runs/last/cards/%00", 404),
        ("/api/runs/last/log?stage=nope", 404),
        ("/api/runs/last/artifact?stage=a&name=../../store.sqlite", 404),
        ("/api/stream?run=last&stage=nope", 404),
        ("/api/stream?log_after=0", 400),
        ("/api/runs?status=odd", 400),
        ("/api/runs?limit=0", 400),
        ("/api/runs?since=soon", 400),
        ("/api/costs?workflow=%00", 404),
        ("/api/runs?before=nan", 400),
        ("/api/runs/last/cards?role=%00", 400),
        (f"/api/runs/last/events?after={2**63}", 400),
        ("/api/queues/a%20b", 400),
    ],
)
def test_a_bad_request_gets_a_message(web, path, status):
    if not web.board.runs():
        web.finish(stage("a"))
    answer = web.client.get(path)
    assert answer.status_code == status
    assert answer.json()["error"]["problems"]


def test_text_that_utf_8_cannot_carry_breaks_no_answer(web):
    run = web.finish(stage("odd", "broken_text"))
    for path in ("", "/cards", "/cards/odd"):
        assert "half \\ud83d a pair" in web.client.get(f"/api/runs/{run.id}{path}").text
        assert "half ? a pair" in web.client.get(f"/runs/{run.id}{path}").text


def test_the_reference_describes_every_route_and_its_token(web):
    described = web.client.get("/api/openapi.json").json()
    assert described["components"]["securitySchemes"]["HTTPBearer"]["scheme"] == "bearer"
    open_paths = [
        path
        for path, methods in described["paths"].items()
        for each in methods.values()
        if "security" not in each
    ]
    assert open_paths == ["/healthz"]
    reference = web.client.get("/api").text
    assert all(path in reference for path in described["paths"])
    assert "stage, note, subject, question_id, by, needs_changes" in reference


def test_last_is_refused_for_an_answer_while_several_runs_wait(empty_web):
    runs = [empty_web.finish(stage("draft"), gate("review", "draft")) for _ in range(2)]
    refused = empty_web.client.post("/api/runs/last/approve", json={"stage": "review"})
    assert problem(refused) == (409, "REFUSED") and all(run.id in refused.text for run in runs)
    runs[0].cancel()
    assert empty_web.board.run_to_answer("last").id == runs[1].id


def test_an_artifact_of_several_parts_is_downloaded_whole_and_previewed_by_its_start(web):
    text = "0123456789" * 420_000
    run = web.finish(stage("make", attach={"big.txt": text}))
    named = {"stage": "make", "name": "big.txt"}
    download = web.client.get(f"/api/runs/{run.id}/artifact", params=named)
    assert (download.text == text, download.headers["content-length"]) == (True, "4200000")
    preview = web.client.get(f"/runs/{run.id}/artifact", params=named).text
    assert "Download, 4.2 MB" in preview
    assert "This is the file's start" in preview


def test_a_dry_runs_page_has_its_forecast_and_the_api_does_not_count_that_as_spent(web):
    run = web.finish(stage("each", "priced", more={"for_each": [1, 2]}), stage("other"), mode="dry-run")
    page = web.client.get(f"/runs/{run.id}").text
    assert "<dt>Forecast</dt><dd>at least $2.00</dd>" in page and "leaves out 1 card of the role" in page
    assert "forecast</span> at least $2.00" in web.client.get("/").text
    assert web.client.get("/api/costs", params={"run": run.id, "since": "1h"}).json()["runs"] == []
