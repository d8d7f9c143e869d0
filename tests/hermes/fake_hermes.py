"""A stand-in for Hermes, for statuses, faults and sizes that the real one cannot be made to show.

One board in memory is behind both a REST server and a `hermes` program, which relays its arguments.
"""

import json
import sys
import threading

from tests.hermes.serving import Server

TOKEN = "fake-session-token-1234"
_PROGRAM = """#!{python} -SE
import _socket, json, os, sys
call = json.dumps([sys.argv[1:], {{k: v for k, v in os.environ.items() if k.startswith(("HERMES", "TEST_"))}}]).encode()
link = _socket.socket()
link.connect(("127.0.0.1", {port}))
link.sendall(b"POST /cli HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(call), call))
out, err = json.loads(b"".join(iter(lambda: link.recv(65536), b"")).partition(b"\\r\\n\\r\\n")[2])
sys.stdout.write(out)
sys.stderr.write(err)
"""
_MOVES = {
    "reclaim": (["running"], "ready"),
    "block": (["ready", "running"], "blocked"),
    "schedule": (["todo", "ready", "running", "blocked"], "scheduled"),
    "archive": (["triage", "todo", "scheduled", "ready", "running", "review", "blocked", "done"], "archived"),
}


class Down(Exception):
    pass


class FakeHermes(Server):
    def __init__(self, folder):
        self.cards = {}
        self.files = []
        # Every verb that it was asked for, and the variables of the last CLI call.
        self.calls = []
        self.environment = {}
        # `before[verb]()` and `after[verb]()` run around that verb. They may raise Down or ValueError.
        self.before, self.after = {}, {}
        self.is_down = False
        self.can_kill = self.has_gateway = True
        self.profiles = ["herwiki"]
        self.lock = threading.RLock()
        super().__init__()
        self.home, self.program = folder / "hermes-home", folder / "hermes"
        (self.home / "profiles" / "herwiki").mkdir(parents=True)
        (self.home / "profiles" / "herwiki" / "config.yaml").touch()
        self.program.write_text(_PROGRAM.format(python=sys.executable, port=self.url.rpartition(":")[2]))
        self.program.chmod(0o755)

    # What Hermes's dispatcher, its workers and people do

    def status(self, task_id):
        return self.cards[task_id]["task"]["status"]

    def put(self, task_id, status, event=None, run=None, **payload):
        with self.lock:
            card = self.cards[task_id]
            is_running = card["runs"] and not card["runs"][-1].get("outcome")
            if run is not None:
                card["runs"] += [] if is_running else [{"id": len(card["runs"]) + 1}]
                card["runs"][-1] |= run
            if event:
                card["events"].append({"kind": event, "payload": payload, "run_id": len(card["runs"])})
            card["task"]["status"] = status

    def start(self, task_id):
        with self.lock:
            self.put(task_id, "running", "claimed", {})
            self.put(task_id, "running", "spawned", pid=self._pid(task_id))

    def tick(self):
        for task_id, card in self.cards.items():
            if self.status(task_id) in ("ready", "review") and card["task"]["assignee"] in self.profiles:
                self.start(task_id)

    def complete(self, task_id, /, summary="Done.", status="done", **metadata):
        self.put(
            task_id, status, "completed", {"outcome": "completed", "summary": summary, "metadata": metadata}
        )

    def request_review(self, task_id, summary, **metadata):
        """As Hermes after 0.19 records it."""
        run = {"outcome": "review_requested", "summary": summary, "metadata": metadata}
        self.put(task_id, "review", "review_requested", run)

    def block(self, task_id, reason):
        self.put(task_id, "blocked", "blocked", {"outcome": "blocked", "summary": reason}, reason=reason)

    def attach(self, task_id, name, content):
        file = self.home / f"attachment-{len(self.files)}"
        file.write_bytes(content)
        self.files.append(
            {"id": len(self.files), "filename": name, "stored_path": str(file), "task_id": task_id}
        )
        self.put(task_id, self.status(task_id), "attached")
        return file

    @property
    def moves(self):
        return [verb for verb in self.calls if verb in _MOVES]

    # The verbs

    def _pid(self, task_id):
        return 5_000_000 + len(self.cards[task_id]["runs"])

    def _do(self, verb, task_id=None, **given):
        self.calls.append(verb)
        self.before.get(verb, list)()
        if self.is_down:
            raise Down
        with self.lock:
            if task_id and task_id not in self.cards:
                raise LookupError(task_id)
            answer = (
                self._move(verb, task_id, **given) if verb in _MOVES else self._other(verb, task_id, given)
            )
            answer = json.loads(json.dumps(answer))
        self.after.get(verb, list)()
        return answer

    def _other(self, verb, task_id, given):
        match verb:
            case "reassign":
                if self.status(task_id) == "running":
                    self._move("reclaim", task_id)
                self.cards[task_id]["task"]["assignee"] = given["profile"]
                return {}
            case "create":
                # It never looks at the key, like two creates at once on the real one.
                task = {"id": f"t_{len(self.calls):04x}{len(self.cards):04x}", "status": "ready", **given}
                self.cards[task["id"]] = {"task": task, "runs": [], "events": [], "comments": []}
                return task
            case "list":
                wanted = given.get("status")
                tasks = [
                    card["task"] for card in self.cards.values() if wanted in (None, card["task"]["status"])
                ]
                return [
                    each for each in tasks if wanted or given.get("archived") or each["status"] != "archived"
                ]
            case "show":
                return self.cards[task_id]
            case "assignees":
                return [{"name": name, "on_disk": name in self.profiles} for name in ("herwiki", "herdev")]
            case "attachments":
                return [file for file in self.files if file["task_id"] == task_id]
            case "log":
                return "\x1b[31mHTTP 402\x1b[0m from the provider"

    def _move(self, verb, task_id, reason=""):
        allowed, status = _MOVES[verb]
        if self.status(task_id) not in allowed:
            raise ValueError(f"cannot {verb} {task_id}")
        if verb == "reclaim":
            ending = {"prev_pid": self._pid(task_id), "terminated": self.can_kill}
            self.put(task_id, status, "reclaimed", {"outcome": "reclaimed", "metadata": ending})
        elif verb == "archive":
            self.put(task_id, status, status)
        else:
            self.put(task_id, status, status, {"outcome": status, "summary": reason}, reason=reason)
        return {}

    # The two faces

    def answer(self, request):
        if request.path == "/cli":
            arguments, self.environment = request.json
            return 200, self._cli(arguments)
        if request.path == "/api/status":
            return 200, {"gateway_running": self.has_gateway}
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"detail": "Unauthorized"}
        if request.query["board"] != "default":
            return 404, {"detail": f"board {request.query['board']!r} does not exist"}
        try:
            return 200, self._rest(request)
        except Down:
            return None
        except LookupError as error:
            return 404, {"detail": f"task {error} not found"}
        except ValueError as error:
            return 409, {"detail": str(error)}

    def _rest(self, request):
        match request.method, *request.path.split("/")[4:]:
            case "POST", "tasks":
                return {"task": self._do("create", **request.json)}
            case "GET", "board":
                return {
                    "columns": [{"tasks": self._do("list", archived=request.query.get("include_archived"))}]
                }
            case "GET", "assignees":
                return {"assignees": self._do("assignees")}
            case "GET", "tasks", task_id:
                return self._do("show", task_id)
            case "GET", "tasks", task_id, verb:
                return {"content" if verb == "log" else verb: self._do(verb, task_id)}
            case "GET", "attachments", number:
                return (self.home / f"attachment-{number}").read_bytes()
            case "POST", "tasks", task_id, verb:
                return self._do(verb, task_id, **request.json)
            case "PATCH", "tasks", task_id:
                verb = next(verb for verb, (_, status) in _MOVES.items() if status == request.json["status"])
                return self._do(verb, task_id, reason=request.json["block_reason"])

    def _cli(self, arguments):
        """Like Hermes 0.19, it exits 0 whatever happens."""
        if arguments == ["gateway", "list"]:
            return f"Gateways:\n  {'✓' if self.has_gateway else '✗'} default\n", ""
        _, board, verb, *rest = arguments
        if board != "--board=default":
            return "", f"kanban: board {board.partition('=')[2]!r} does not exist."
        words = [each for each in rest if not each.startswith("--")]
        flags = [
            each[2:].partition("=") for each in rest if each.startswith("--") and each not in ("--", "--json")
        ]
        given = {name.replace("-", "_"): value or True for name, _, value in flags}
        if verb == "create":
            given, words = given | {"title": rest[-1]}, []
        elif len(words) > 1:
            given["profile" if verb == "reassign" else "reason"] = words.pop()
        try:
            answer = self._do(verb, *words, **given)
        except Down:
            return "", "Traceback (most recent call last):\nsqlite3.OperationalError: database is locked"
        except LookupError as error:
            return "", f"no such task: {error}"
        except ValueError as error:
            return "", f"kanban: {error}"
        return answer if verb == "log" else json.dumps(answer), ""
