import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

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
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.env["DISPATCH_WEBHOOK_URL"] = f"http://127.0.0.1:{server.server_port}/hook"
        yield requests
        server.shutdown()


def test_a_signed_webhook_tells_of_a_gate_and_of_the_end(project, work, received):
    files = work.arguments({"id": "review", "type": "human_gate"})
    assert "DISPATCH_WEBHOOK_SECRET" in project.run("submit", *files, code=2).stderr
    project.env["DISPATCH_WEBHOOK_SECRET"] = SECRET
    project.run("submit", *files)
    until(lambda: len(received) == 2)
    project.run("approve", "last", "review")
    until(lambda: len(received) == 3)

    refused, gate, end = (Webhook(SECRET).verify(body, headers) for body, headers in received)
    assert (refused, received[0][1]["webhook-id"]) == (gate, received[1][1]["webhook-id"])
    assert (gate["type"], gate["data"]["needs_person"]) == ("run.needs_person", ["review"])
    assert (end["type"], end["data"]["status"]) == ("run.finished", "completed")
    log = [json.loads(line) for line in (project.home / "fleet" / "log.jsonl").read_text().splitlines()]
    assert any(
        line.get("card") == "review" and line["run"] == end["data"]["run_id"] and line["node"] for line in log
    )
