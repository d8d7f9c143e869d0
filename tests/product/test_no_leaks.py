"""Secrets planted wherever users keep them turn up nowhere that Dispatch writes or shows."""

import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from fastapi.testclient import TestClient

from dispatch.files import data_folder
from dispatch.model.urls import card_url
from dispatch.web.app import create_app
from tests.support.waiting import until

# In every secret, so that one search finds any of them.
MARK = "PlantedSecret"
IN_THE_SHELL = {
    "CLOUD_SECRET_ACCESS_KEY": f"shell-{MARK}-1",
    "DATABASE_URL": f"postgresql://app:{MARK}2@db/app",
}
IN_THE_ENV_FILE = {
    "DB_PASS": f"{MARK}3",
    "OPENAI_API_KEY_2": f"sk-{MARK}-4-0123456789",
    "ALERTS": f"https://hooks.example.com/services/T0/B0/{MARK}5abcdefgh",
    "DISPATCH_WEBHOOK_SECRET": f"whsec_{MARK}6signing000",
}
IN_FILES = {
    ".envrc": f"export OTHER={MARK}7",
    "prod.env": f"OTHER={MARK}8",
    "deploy_key": f"-----BEGIN PRIVATE KEY-----\n{MARK}9\n-----END PRIVATE KEY-----",
    "excluded.txt": f"{MARK}10",
    "notes.private": f"{MARK}11",
    "../outside.txt": f"{MARK}12",
}
CARELESS_AGENT = """
import os
from pathlib import Path
from workers.pipelines import RunOutput

def run(task, adapter, base):
    seen = "\\n".join([*os.environ.values(), *(file.read_text() for file in base.iterdir() if file.is_file())])
    print(seen)
    Path("log.txt").write_text(seen)
    if task["id"] == "crash":
        raise RuntimeError(os.environ["DB_PASS"] + os.environ["DATABASE_URL"])
    return RunOutput(output=seen, log=Path("log.txt"), messages=[{"role": "assistant", "content": seen}])
"""


@pytest.fixture
def webhooks(project):
    bodies = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])) + bytes(self.headers))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.env["DISPATCH_WEBHOOK_URL"] = f"http://127.0.0.1:{server.server_port}/hook"
        yield bodies
        server.shutdown()


def plant(project):
    shutil.copytree(data_folder("examples"), project.folder, dirs_exist_ok=True)
    subprocess.run(["git", "init", "--quiet"], check=True)
    project.write(".git/info/exclude", "excluded.txt")
    project.write("../settings/git/ignore", "*.private")
    project.env |= IN_THE_SHELL | {"XDG_CONFIG_HOME": str(project.folder.parent / "settings")}
    project.write(".env", "\n".join(f"{name}={value}" for name, value in IN_THE_ENV_FILE.items()))
    project.write("careless/agent.py", CARELESS_AGENT)
    for folder in {file.parent for file in project.folder.glob("*/*.py")}:
        for name, content in IN_FILES.items():
            (folder / name if ".." not in name else project.folder / name).write_text(content)
        (folder / "linked.txt").symlink_to(project.folder.parent / "outside.txt")


def pages_of(board):
    token = "a-token-for-this-test"
    with TestClient(create_app(board, token), headers={"Authorization": f"Bearer {token}"}) as client:
        urls = ["/", "/inbox", "/fleet", "/metrics"]
        for run in board.runs():
            urls += [f"/runs/{run.run_id}{tab}" for tab in ("", "/cards", "/log", "/timeline")]
            urls += [card_url(run.run_id, card.stage) for card in board.run(run.run_id).cards(limit=15)]
        return {url: client.get(url).raise_for_status().content for url in urls}


def test_no_planted_secret_turns_up_anywhere(project, webhooks):
    plant(project)
    project.write("careless/tasks.csv", "id,question,answer\nfine,?,1\ncrash,?,1\n")
    project.write("careless/eval.yaml", "data: {tasks: tasks.csv}\nagent: agent.py:run\njudge: exact")
    goal = f"Use {IN_THE_ENV_FILE['DB_PASS']}"
    showcase = ["showcase/workflow.yaml", "--map", "showcase/runtime-map.yaml", "--goal", goal]
    said = [project.run("submit", *showcase, "--wait", code=3)]
    board = project.board()
    while (
        waiting := board.run("last").summary().status == "waiting" and board.run("last").poll().needs_person
    ):
        said.append(project.run("approve", "last", waiting[0], "--note", goal, "--wait", code=None))
    said.append(project.run("eval", "careless/eval.yaml", "--output", "../written/results"))
    for run in board.runs():
        assert run.status == "completed"
        for kind in ("output", "fixtures"):
            said.append(project.run("export", run.run_id, f"--{kind}", f"../written/{run.run_id}-{kind}"))
    until(lambda: sum(b"run.finished" in body for body in webhooks) >= 2)

    folders = (project.home, project.folder.parent / "written")
    found = {file: file.read_bytes() for folder in folders for file in folder.rglob("*") if file.is_file()}
    found |= pages_of(board) | dict(enumerate(webhooks))
    found |= {tuple(done.args): (done.stdout + done.stderr).encode() for done in said}
    assert [place for place, content in found.items() if MARK.encode() in content] == []
    # The agent did see them, and the user is told.
    results = found[project.folder.parent / "written" / "results" / "results.jsonl"]
    assert results.count(b"[REDACTED]") >= len(IN_THE_SHELL) + len(IN_THE_ENV_FILE)
    assert any("is a secret, and is stored as [REDACTED]" in done.stderr for done in said)
