"""Runs a command with a stand-in for a model at LAB_BASE_URL, so that this example works offline.

    python stand_in.py [--down-for WORD] COMMAND...

The stand-in follows the prompt's rules. It answers 503 to tickets that hold WORD.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(BaseHTTPRequestHandler):
    down_for = None

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, ticket = (message["content"].lower() for message in request["messages"][:2])
        if self.down_for is not None and self.down_for in ticket:
            self.reply(503, {"error": {"message": "The model is down."}})
            return
        rules = re.findall(r"^- (\w+): (\w+)", prompt, re.MULTILINE)
        team = next((team for word, team in rules if word in ticket), "unknown")
        choice = {"index": 0, "message": {"role": "assistant", "content": team}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(f"{prompt} {ticket}".split()), "completion_tokens": 1}
        self.reply(200, {"model": request["model"], "choices": [choice], "usage": usage})

    def reply(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--down-for", metavar="WORD")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    Model.down_for = arguments.down_for
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/v1"
        return subprocess.call(arguments.command, env=os.environ | {"LAB_BASE_URL": address})


if __name__ == "__main__":
    sys.exit(main())
