import re

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from dispatch.model.security.callers import RIGHTS
from dispatch.web.app import create_app
from tests.web.work import MARKUP, TOKEN, gate, stage

PAUSE = "/api/queues/guarded/pause"
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}
# By the route's name. Every other route must be a GET, which any token may call.
MOVES = {
    "view": ["sign_out"],
    "submit": ["start_run", "start_from_form"],
    "decide": ["approve", "reject", "complete", "upload_evidence"],
    "operate": [
        "retry",
        "rerun",
        "cancel",
        "pause",
        "resume",
        "add_slots",
        "pause_schedule",
        "resume_schedule",
    ],
}


@pytest.fixture
def stranger(web):
    return TestClient(web.app, follow_redirects=False)


@pytest.fixture
def signed_in(stranger, web):
    stranger.get("/", params={"token": TOKEN})
    web.board.resume("guarded")
    return stranger


def is_paused(web):
    return web.client.get("/api/queues/guarded").json()["paused"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("sent_as", ["bearer", "cookie"])
def test_every_route_with_every_kind_of_token_and_with_none(web, sent_as):
    right_of = {name: right for right, names in MOVES.items() for name in names}
    needed = {}
    for route in iter_route_contexts(web.app.routes):
        # No run, queue or workflow can have this name, so a move that is let in changes nothing.
        path = re.sub(r"\{[\w:]+\}", "~", route.path)
        for method in (route.methods or {"GET"}) - {"HEAD"}:
            needed[method, path] = "view" if method == "GET" else right_of[route.name]
    del needed["GET", "/healthz"]
    needed |= {("GET", path): "view" for path in ("/static/base.css", "/nowhere", "/healthz/")}
    assert len(needed) > 50
    tokens = {web.board.tokens.add(f"{sent_as}-{right}", right): {right, "view"} for right in RIGHTS}
    tokens |= {
        TOKEN: set(RIGHTS),
        None: set(),
        "dsp_wrong": set(),
        web.board.tokens.add("gone", RIGHTS): set(),
    }
    # Looking at a board that is stopping ends its event streams at once.
    app = create_app(web.board, TOKEN, is_stopping=lambda: True)
    client = TestClient(app, follow_redirects=False)
    credentials = {}
    for token in tokens:
        cookie = client.get("/", params={"token": token}).headers.get("set-cookie", "").partition(";")[0]
        client.cookies.clear()
        credentials[token] = {"Cookie": cookie} if sent_as == "cookie" or token is None else bearer(token)
    web.board.tokens.revoke("gone")

    for token, rights in tokens.items():
        for (method, path), right in needed.items():
            status = client.request(method, path, headers=credentials[token] | OWN_PAGE).status_code
            if right in rights:
                assert status not in (401, 403) and status < 500, (method, path, rights)
            else:
                assert status == (403 if rights else 401), (method, path, rights)
    assert client.get("/healthz").json() == {"status": "ok"}


def test_a_move_that_names_no_right_is_open_to_nobody(web):
    app = create_app(web.board, TOKEN)
    app.post("/new")(lambda: "done")

    assert TestClient(app).post("/new", headers=bearer(TOKEN)).status_code == 403


def test_a_cookie_gives_no_token_away_and_opens_no_other_board(web, stranger):
    token = web.board.tokens.add("cookie", "view")
    name, _, cookie = (
        stranger.get("/", params={"token": token}).headers["set-cookie"].partition(";")[0].partition("=")
    )
    other = create_app(web.board, "another token")

    assert token not in cookie
    assert not any(token.encode() in file.read_bytes() for file in web.board.home.glob("store*"))
    assert stranger.get("/api/runs", headers=bearer(cookie)).status_code == 401
    as_others = {"Cookie": f"{other.state.sessions.cookie_name}={cookie}"}
    assert TestClient(other).get("/", headers=as_others).status_code == 401
    assert "signed in as cookie" in stranger.get("/session").text
    stranger.post("/session/end", headers=OWN_PAGE)
    assert name not in stranger.cookies


def test_a_decision_is_recorded_under_its_token_and_only_an_approvers_counts(web):
    ana, ben = (bearer(web.board.tokens.add(name, "decide")) for name in ("ana", "ben"))
    run = web.finish(stage("draft"), gate("review", "draft", approvers=["ana"]))
    approve, move = f"/api/runs/{run.id}/approve", {"stage": "review", "by": "ana"}

    for headers in (ben, bearer(TOKEN)):
        assert web.client.post(approve, json=move, headers=headers).status_code == 403
        assert "Only ana can answer" in web.client.get(f"/runs/{run.id}/cards/review", headers=headers).text
    assert "Only ana can answer" not in web.client.get(f"/runs/{run.id}/cards/review", headers=ana).text
    assert web.client.post(approve, json=move | {"by": "ben"}, headers=ana).status_code == 200

    assert run.wait().cards[1].summary == "Approved by ana"


@pytest.mark.parametrize(
    "header",
    ["Bearer", "Bearer ", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN, "Bearer é".encode()],
)
def test_a_wrong_token_is_refused(stranger, header):
    answer = stranger.get("/api/runs", headers={"Authorization": header})
    assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert answer.json()["error"]["code"] == "UNAUTHORIZED"


def test_the_link_is_traded_for_a_cookie_that_does_not_hold_the_token(stranger):
    assert "set-cookie" not in stranger.get("/?token=wrong").headers
    assert stranger.post(PAUSE, params={"token": TOKEN}).status_code == 401

    answer = stranger.get("/", params={"status": "failed", "token": TOKEN})

    assert (answer.status_code, answer.headers["location"]) == (303, "/?status=failed")
    assert "HttpOnly" in answer.headers["set-cookie"]
    assert TOKEN not in answer.headers["set-cookie"]
    assert stranger.get("/fleet").status_code == 200


@pytest.mark.parametrize(
    ("path", "location"),
    [("//other.invalid/x", "/other.invalid/x"), ("/%5Cother.invalid", "/%5Cother.invalid")],
)
def test_signing_in_never_leads_to_another_host(stranger, path, location):
    assert stranger.get(f"http://testserver{path}?token={TOKEN}").headers["location"] == location


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "http://other.invalid"},
        {"Origin": "http://testserver:81"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://testserver"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Origin": "http://other.invalid", "Authorization": f"Bearer {TOKEN}"},
    ],
)
def test_a_move_that_is_not_from_the_board_s_own_page_is_refused(web, signed_in, headers):
    assert signed_in.post(PAUSE, headers=headers).status_code == 403
    assert not is_paused(web)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://testserver"},
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.invalid"},
    ],
)
def test_a_move_from_the_board_s_own_page_is_made(web, signed_in, headers):
    assert signed_in.post(PAUSE, headers=headers).status_code == 200
    assert is_paused(web)


def test_another_site_can_neither_read_nor_frame_a_page(signed_in):
    assert signed_in.get("/api/runs", headers={"Origin": "http://other.invalid"}).status_code == 403
    assert (
        signed_in.get("/", headers={"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}).status_code
        == 403
    )
    assert "frame-ancestors 'none'" in signed_in.get("/").headers["content-security-policy"]


@pytest.mark.parametrize(
    ("name", "saved_as"),
    [
        ("page.html", "page.html"),
        ("plots/a.svg", "a.svg"),
        ('ré "s"; x=1.txt', "r%C3%A9%20%22s%22%3B%20x%3D1.txt"),
    ],
)
def test_an_artifact_is_only_ever_a_download(web, name, saved_as):
    run = web.finish(stage("make", attach={name: MARKUP}))

    answer = web.client.get(f"/api/runs/{run.id}/artifact", params={"stage": "make", "name": name})

    assert answer.text == MARKUP
    assert answer.headers["content-type"] == "application/octet-stream"
    assert answer.headers["content-disposition"] == f"attachment; filename*=UTF-8''{saved_as}"
    assert answer.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in answer.headers["content-security-policy"]
    preview = web.client.get(f"/runs/{run.id}/artifact", params={"stage": "make", "name": name})
    assert preview.status_code == 200
    assert "<i id=injected>" not in preview.text
