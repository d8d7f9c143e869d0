import re

import pytest
from fastapi.testclient import TestClient

from tests.web.work import MARKUP, TOKEN, stage

PAUSE = "/api/queues/guarded/pause"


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


def test_everything_but_healthz_needs_the_token(web, stranger):
    described = web.client.get("/api/openapi.json").json()["paths"]
    requests = [
        (method, re.sub(r"\{\w+\}", "x", path)) for path, methods in described.items() for method in methods
    ]
    requests += [
        ("get", path)
        for path in (
            "/",
            "/inbox",
            "/fleet",
            "/runs/last",
            "/api",
            "/api/openapi.json",
            "/static/base.css",
            "/nowhere",
            "/healthz/",
        )
    ]
    assert len(requests) > 30

    let_in = [path for method, path in requests if stranger.request(method, path).status_code != 401]

    assert let_in == ["/healthz"]
    assert stranger.get("/healthz").json() == {"status": "ok"}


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
