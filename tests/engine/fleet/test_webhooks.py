import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import example, given, strategies as st
from sqlalchemy import update
from standardwebhooks import Webhook

from dispatch import BadInput
from dispatch.fleet.webhooks import WebhookSender, signature, signing_key
from dispatch.settings import Settings
from dispatch.store.tables import notices, webhook
from dispatch.testing import inline_board
from tests.engine.stores import HandDriven, commit, completed, stages
from tests.support.waiting import until

SECRET = "whsec_c2lnbmluZy1rZXktZm9yLXRlc3Rz"


@pytest.fixture
def received(project):
    """What a receiver accepted. It refuses the first request."""
    requests = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(200 if len(requests) > 1 else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.env["DISPATCH_WEBHOOK_URL"] = f"http://127.0.0.1:{server.server_port}/hook"
        yield requests
        server.shutdown()


def test_a_signed_webhook_tells_of_a_gate_and_of_the_end(project, work, received):
    gate = {"id": "review", "type": "human_gate", "prompt": "Ship it?"}
    files = work.arguments(gate, {"code": "wait_for(card, 'release')"})
    assert "DISPATCH_WEBHOOK_SECRET" in project.run("submit", *files, code=2).stderr
    project.env |= {"DISPATCH_WEBHOOK_SECRET": SECRET, "DISPATCH_BOARD_URL": "https://board.example/"}
    project.run("submit", *files)
    until(lambda: len(received) == 2)
    work.release()
    project.run("approve", "last", "review")
    until(lambda: len(received) == 3)

    refused, gate, end = (Webhook(SECRET).verify(body, headers) for body, headers in received)
    assert (refused["type"], received[0][1]["webhook-id"]) == (gate["type"], received[1][1]["webhook-id"])
    assert (gate["type"], gate["data"]["needs_person"]) == ("run.needs_person", ["review"])
    run_id = gate["data"]["run_id"]
    assert (gate["data"]["status"], gate["data"]["url"]) == (
        "running",
        f"https://board.example/runs/{run_id}",
    )
    assert gate["data"]["questions"] == [
        {
            "stage": "review",
            "waiting_for": "approval",
            "question": "Ship it?",
            "command": f"dispatch approve {run_id} review",
            "url": f"https://board.example/runs/{run_id}/cards/review",
        }
    ]
    assert (end["type"], end["data"]["status"]) == ("run.finished", "completed")
    log = [json.loads(line) for line in (project.home / "fleet" / "log.jsonl").read_text().splitlines()]
    assert any(
        line.get("card") == "review" and line["run"] == end["data"]["run_id"] and line["node"] for line in log
    )


def test_a_cancel_is_announced_though_no_node_has_had_the_webhook_yet(project, work, received):
    with inline_board(project.home) as board:
        work.finish(board, {"role": "quick"})
        waiting = work.finish(board, {"id": "review", "type": "human_gate"})
    project.run("cancel", waiting.id, env={"DISPATCH_WEBHOOK_SECRET": SECRET})
    # Any older notice would have been sent first.
    body, _ = until(lambda: received)[0]
    assert json.loads(body)["data"]["run_id"] == waiting.id


class Outbox:
    """A store whose runs end at once, and senders that tests start by hand."""

    def __init__(self, project, url, received):
        self.driven = HandDriven(url or f"sqlite:///{project.folder}/store.sqlite")
        self._url = project.env["DISPATCH_WEBHOOK_URL"]
        self._received = received

    def end_a_run(self):
        run_id = self.driven.submit(stages("only"))
        node = self.driven.node()
        commit(node, completed(*commit(node, slots=1)))
        return run_id

    def start_node(self, *, has_webhook, is_local=False):
        settings = Settings.load(webhook_url=self._url if has_webhook else None)
        sender = WebhookSender(settings, self.driven.store, is_local=is_local)
        sender.start()
        return sender

    def let_pass(self, seconds):
        with self.driven.store.write() as transaction:
            earlier = {name: notices.c[name] - seconds for name in ("raised_at", "due_at")}
            transaction.connection.execute(update(notices).values(earlier))
            transaction.connection.execute(update(webhook).values(on_until=webhook.c.on_until - seconds))

    def announced(self):
        """The runs that a node which starts now tells of."""
        before = len(self._received)
        self.start_node(has_webhook=True).deliver()
        return [json.loads(body)["data"]["run_id"] for body, _ in self._received[before:]]


@pytest.fixture
def outbox(project, store_url, received, monkeypatch):
    monkeypatch.setenv("DISPATCH_WEBHOOK_SECRET", SECRET)
    made = Outbox(project, store_url, received)
    yield made
    made.driven.store.database.close()


def test_only_what_happened_while_the_webhook_was_on_is_announced_however_late(outbox):
    outbox.end_a_run()
    assert outbox.announced() == []
    refused_once = outbox.end_a_run()
    assert outbox.announced() == [refused_once]

    outbox.start_node(has_webhook=False)
    beside_a_plain_node = outbox.end_a_run()
    outbox.let_pass(2 * 3600)
    outbox.end_a_run()
    assert sorted(outbox.announced()) == [refused_once, beside_a_plain_node]

    never_tried = outbox.end_a_run()
    outbox.start_node(has_webhook=False, is_local=True)
    outbox.end_a_run()
    outbox.let_pass(7 * 86400)
    assert outbox.announced() == [never_tried]


def test_a_webhook_that_still_fails_after_three_days_is_given_up_aloud(outbox, caplog):
    outbox.start_node(has_webhook=True)
    run_id = outbox.end_a_run()
    outbox.let_pass(4 * 86400)
    assert outbox.announced() == [run_id]
    outbox.let_pass(3600)
    assert outbox.announced() == []
    assert "webhook_given_up" in caplog.messages


def key_of(secret):
    with mock.patch.dict(os.environ, DISPATCH_WEBHOOK_SECRET=secret):
        return signing_key(
            Settings(project=Path("/nowhere"), home=Path("/nowhere"), webhook_url="http://127.0.0.1/")
        )


@given(st.sampled_from(["whsec_", "whsec_", ""]), st.text("abcXYZ019+/" * 3 + "=-_ \né", max_size=12))
@example("whsec_", "YWI=\n")
@example("whsec_", "YWJj=")
def test_every_secret_that_is_accepted_verifies_with_the_standard_library(prefix, rest):
    try:
        key = key_of(prefix + rest)
    except BadInput:
        return
    now = int(time.time())
    headers = {
        "webhook-id": "m",
        "webhook-timestamp": str(now),
        "webhook-signature": signature(key, "m", now, "[1]"),
    }
    assert Webhook(prefix + rest).verify("[1]", headers) == [1]


@pytest.mark.parametrize("secret", ["hunter2", "aHVudGVyMg==", "whsec_", "whsec_hunter-2_", "whsec_hunte"])
def test_a_secret_that_a_receiver_may_read_otherwise_is_refused(secret):
    with pytest.raises(BadInput, match="whsec_ followed by base64"):
        key_of(secret)


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:8770/?token=sesame", "https://me:sesame@board", "board:8770"]
)
def test_a_board_url_with_a_token_or_without_a_scheme_is_refused(url):
    with pytest.raises(BadInput, match="only the board's address") as refusal:
        Settings.load(board_url=url)
    assert "sesame" not in str(refusal.value)
