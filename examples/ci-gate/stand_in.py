"""Runs a command with a stand-in for a model at LAB_BASE_URL, so that this example works offline.

    python stand_in.py COMMAND...

The stand-in follows the prompt's rules.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, ticket = (message["content"].lower() for message in request["messages"][:2])
        rules = re.findall(r"^- (\w+): (\w+)", prompt, re.MULTILINE)
        team = next((team for word, team in rules if word in ticket), "unknown")
        choice = {"index": 0, "message": {"role": "assistant", "content": team}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(f"{prompt} {ticket}".split()), "completion_tokens": 1}
        self.reply({"model": request["model"], "choices": [choice], "usage": usage})

    def reply(self, body):
        content = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def main(command):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            process = subprocess.Popen(command, env=os.environ | {"LAB_BASE_URL": address})
        except OSError as error:
            return f"{command[0]}: {error.strerror}"
        # Ctrl-C reaches the command too, which says what becomes of its run.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return process.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
