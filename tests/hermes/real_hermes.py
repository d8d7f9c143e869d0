"""A real Hermes in an empty home, whose model is a script on loopback."""

import fcntl
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress

import httpx
import psutil

from tests.hermes.serving import Server
from tests.support.servers import TOOLS, free_port, is_listening, require
from tests.support.waiting import until

TOKEN = "not-a-real-session-token"
PROFILES = ("herresearch", "herdev")
# Hermes 0.19 can lose a tick's later writes if another process closes its database meanwhile. A lock keeps
# the CLI and the ticks apart.
_BETWEEN_TICKS = """#!{python} -SE
import fcntl, os, sys
lock = os.open({lock!r}, os.O_RDONLY)
os.set_inheritable(lock, True)
fcntl.flock(lock, fcntl.LOCK_SH)
os.execv({program!r}, [{program!r}, *sys.argv[1:]])
"""


class ScriptedModel(Server):
    """Plays `scripts[task]`: a function from the Hermes card to the tool calls that follow `kanban_show`."""

    def __init__(self):
        self.scripts = {}
        # The cards as the agents saw them, by id.
        self.seen = {}
        self.released = threading.Event()
        super().__init__()

    def answer(self, request):
        if not request.path.endswith("/chat/completions"):
            return 404, {}
        results = [each["content"] for each in request.json["messages"] if each["role"] == "tool"]
        calls = [("kanban_show", {})]
        if results:
            card = json.JSONDecoder().raw_decode(results[0], results[0].index("{"))[0]["task"]
            self.seen[card["id"]] = card
            calls += self.scripts[re.search(r"## requested_task\s+`+text\n(.*)", card["body"])[1]](card)
        delta, reason = {"role": "assistant", "content": "Finished."}, "stop"
        if len(results) < len(calls):
            name, arguments = calls[len(results)]
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": f"call_{len(results)}", "type": "function", "function": function}
            delta, reason = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
        choices = [{"delta": delta, "finish_reason": None}, {"delta": {}, "finish_reason": reason}]
        head = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
        chunks = [json.dumps(head | {"choices": [{"index": 0, **choice}]}) for choice in choices]
        return (
            200,
            "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]).encode(),
            "text/event-stream",
        )


class HermesInstall:
    """Hermes as its user has set it up, with nothing running yet. Keywords are its Kanban settings."""

    def __init__(self, folder, **kanban):
        self.program = TOOLS / "hermes" / "bin" / "hermes"
        require(self.program.exists(), "Hermes Agent")
        self.model = ScriptedModel()
        self.home = folder / "user" / ".hermes"
        self._kanban = {"auto_decompose": False} | kanban
        self.env = {
            "HOME": str(folder / "user"),
            "HERMES_HOME": str(self.home),
            "PATH": f"{self.program.parent}:{os.defpath}",
            # Whatever Hermes would fetch from elsewhere goes to the model's server, which refuses it.
            "HTTP_PROXY": self.model.url,
            "HTTPS_PROXY": self.model.url,
            "NO_PROXY": "127.0.0.1,localhost",
        }
        self._furnish(self.home)

    def close(self):
        self.model.released.set()
        self.model.close()

    def _furnish(self, home):
        model = {"provider": "custom", "base_url": f"{self.model.url}/v1", "default": "scripted"}
        settings = {
            # The smallest context that Hermes accepts, at which it cuts tool results soonest.
            "model": model | {"api_key": "unused", "context_length": 64_000},
            "model_catalog": {"enabled": False},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "curator": {"enabled": False},
            "kanban": self._kanban,
            "platform_toolsets": {"cli": ["file", "kanban"]},
        }
        home.mkdir(parents=True)
        (home / "config.yaml").write_text(json.dumps(settings))
        (home / ".no-bundled-skills").touch()
        version = (self.program.parents[1] / "installed").read_text().strip()
        checked = {"ts": time.time(), "behind": 0, "rev": None, "ver": version}
        (home / ".update_check").write_text(json.dumps(checked))


class RealHermes(HermesInstall):
    """With profiles, and `hermes serve` running. The test makes each tick of the dispatcher itself."""

    def __init__(self, folder):
        super().__init__(folder)
        for name in PROFILES:
            self._furnish(self.home / "profiles" / name)
        self._lock, self.cli = folder / "tick.lock", folder / "hermes-between-ticks"
        self._lock.touch()
        self.cli.write_text(
            _BETWEEN_TICKS.format(python=sys.executable, lock=str(self._lock), program=str(self.program))
        )
        self.cli.chmod(0o755)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        with (folder / "serve.log").open("w") as log:
            self._server = subprocess.Popen(
                [self.program, "serve", "--host", "127.0.0.1", "--port", str(port)],
                env=self.env | {"HERMES_DASHBOARD_SESSION_TOKEN": TOKEN},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._client = httpx.Client(
            base_url=f"{self.url}/api/plugins/kanban",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=120,
            trust_env=False,
        )
        self._port = port

    def wait_until_serving(self):
        until(lambda: self._server.poll() is not None or is_listening(self._port), 200, "hermes serve")

    def call(self, method, route, board, body=None, **query):
        response = self._client.request(method, route, params={"board": board, **query}, json=body)
        return response.raise_for_status().json()

    def tick(self, board):
        """One tick of the dispatcher. Returns the ids of the cards that it started."""
        with self._lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return [each[0] for each in self.call("POST", "/dispatch", board)["spawned"]]

    def tasks(self, board):
        columns = self.call("GET", "/board", board, include_archived=True)["columns"]
        return [task for column in columns for task in column["tasks"]]

    def task(self, board, task_id):
        return self.call("GET", f"/tasks/{task_id}", board)["task"]

    def close(self):
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self._server.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._server.kill()
        self._server.wait()
        self._client.close()
        super().close()
