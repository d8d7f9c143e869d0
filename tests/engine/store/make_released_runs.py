"""Writes released-runs.sql.gz for test_upgrades.py. Run it with the code of release f2dfb85 first on the path."""

import gzip
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from dispatch.testing import inline_board

DUMP = Path(__file__).resolve().with_name("released-runs.sql.gz")
STEPS = """
def fix(card):
    return card.inputs.get("previous", {"output": 0})["output"] + 1

def check(card):
    return {"passed": card.inputs["result"]["output"] == 2, "feedback": "again"}

def echo(card):
    return card.inputs
"""
ROLES = {
    name: {"adapter": "function", "config": {"function": f"code/steps.py:{name}"}}
    for name in ("fix", "check", "echo")
}
ROLES["mocked"] = ROLES["echo"] | {"mode": "mock"}
FIX = {"id": "fix", "role": "fix"}
GATE = {"id": "gate", "type": "human_gate"}
LAST = {"id": "last", "role": "echo", "depends_on": ["gate"]}
# By goal. Each is stored while it waits at `gate`.
WORKFLOWS = {
    "sent back": [
        FIX,
        {"id": "test", "role": "echo", "inputs": {"tested": "fix.output"}},
        GATE | {"inputs": {"tested": "test.output.tested"}, "revise": {"stage": "fix"}},
        LAST | {"inputs": {"fix": "fix.output", "tested": "test.output.tested"}},
    ],
    "checked": [
        FIX,
        {"id": "check", "role": "check", "revise": {"stage": "fix"}},
        GATE | {"depends_on": ["check"]},
        LAST | {"inputs": {"fix": "fix.output"}},
    ],
    "made up": [
        {"id": "draft", "role": "mocked", "for_each": [1, 2]},
        {"id": "edit", "role": "echo", "depends_on": ["draft"]},
        GATE | {"depends_on": ["edit"]},
        LAST,
    ],
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("code").mkdir()
        Path("code/steps.py").write_text(STEPS)
        with inline_board("home") as board:
            for goal, stages in WORKFLOWS.items():
                run = board.submit({"stages": stages}, {"roles": ROLES}, goal=goal)
                run.wait()
                if goal == "sent back":
                    run.reject("gate", needs_changes=True, note="again", by="test")
                assert run.wait().needs_person == ["gate"]
        with closing(sqlite3.connect("home/store.sqlite")) as store:
            dump = "\n".join(["PRAGMA journal_mode = WAL;", *store.iterdump()])
    DUMP.write_bytes(gzip.compress(dump.encode(), mtime=0))
