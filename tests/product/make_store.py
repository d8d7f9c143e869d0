"""Writes this format version's store for tests/product/stores: runs in every state, and what is registered."""

import gzip
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from dispatch.files import data_folder
from dispatch.store.schema import REVISIONS
from tests.support.project import Project
from tests.support.waiting import until

STORES = Path(__file__).with_name("stores")
STEPS = """
    def square(card):
        print("squaring", card.item)
        card.charge(0.5)
        card.attach("square.txt", str(card.item**2).encode())
        return card.item**2

    def fail_once(card):
        assert card.attempt > 1

    def hang_once(card):
        if card.checkpointed:
            return f"resumed from {card.checkpointed}"
        card.checkpoint("halfway")
        card.log("hanging")
        card.sleep(600)
"""
ROLES = {
    name: {"adapter": "function", "config": {"function": f"code/steps.py:{name}"}}
    for name in ("square", "fail_once", "hang_once")
}
LAST_STAGES = {
    "finished": {"type": "report"},
    "failed": {"role": "fail_once"},
    "waiting": {"type": "human_gate"},
    "in flight": {"role": "hang_once"},
}


def fill(project):
    os.chdir(project.folder)
    project.write("code/steps.py", STEPS)
    board = project.board()
    # It holds what each kind of worker stores. It waits at the refinement's gate.
    showcase = shutil.copytree(data_folder("examples"), project.folder / "examples") / "showcase"
    assert (
        board.submit(showcase / "workflow.yaml", showcase / "runtime-map.yaml", goal="showcase")
        .wait()
        .needs_person
    )
    for goal, last in LAST_STAGES.items():
        stages = [
            {"id": "squares", "role": "square", "for_each": [1, 2, 3]},
            {"id": "last", "depends_on": ["squares"], **last},
        ]
        run = board.submit({"stages": stages}, {"roles": ROLES}, goal=goal)
        until(lambda run=run: run.summary().status != "running" or run.logs("last"))
    project.kill_fleet()
    stage = {"id": "squares", "role": "square", "for_each": "parameters.numbers"}
    workflow = {"parameters": {"numbers": {"type": "array"}}, "stages": [stage]}
    board.workflows.register("squares", workflow, {"roles": ROLES})
    board.schedules.add("squares", cron="@yearly", timezone="Europe/Paris", parameters={"numbers": [5]})
    board.schedules.pause("squares")
    board.tokens.add("ci", "submit")
    project.kill_fleet()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as made:
        fill(made)
        with closing(sqlite3.connect(made.home / "store.sqlite")) as store:
            dump = "\n".join(["PRAGMA journal_mode = WAL;", *store.iterdump()])
            # Tracebacks, and the records of the code that cards used, name the environment and the checkout.
            dump = dump.replace(sys.prefix, ".venv").replace(sys.base_prefix, ".python")
            dump = dump.replace(str(STORES.parents[2]), ".")
        with (STORES / f"{REVISIONS[-1]}.sql.gz").open("xb") as file:
            file.write(gzip.compress(dump.encode(), mtime=0))
