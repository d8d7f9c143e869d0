"""Writes 0001-busy-*.sql.gz: a SQLite and a PostgreSQL store whose node was killed with cards running and waiting.

Run it in a checkout of release f2dfb85, with that checkout's Python: `PYTHONPATH=. python THIS_FILE`.
"""

import gzip
import os
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.project import Project
from tests.support.servers import Postgres
from tests.support.waiting import until

STORES = Path(__file__).resolve().with_name("stores")
CHECKOUT = Path.cwd()
STEPS = """
    import os

    def work(card):
        if not card.checkpointed:
            card.charge(0.25)
            card.checkpoint("halfway")
            card.log("halfway")
        if "RECORDING" not in os.environ:
            return "later version"
        if card.item == "fail":
            raise RuntimeError("it failed in the release")
        if card.item == "hang":
            card.sleep(600)
        return "release"
"""
_WORK = {"adapter": "function", "config": {"function": "code/steps.py:work"}, "cost_per_card_usd": 0.5}
ROLES = {"free": _WORK, "limited": _WORK | {"limits": {"name": "scarce", "concurrency": 2}}}


def fill(project):
    os.chdir(project.folder)
    project.write("code/steps.py", STEPS)
    board = project.board()
    node = project.node(env={"RECORDING": "1"})

    def submit(goal, role, items, *, gate=False, **options):
        stages = [{"id": "first", "role": role, "for_each": items}]
        if gate:
            stages.append({"id": "gate", "type": "human_gate", "depends_on": ["first"]})
        # Its children get their ids after the migration.
        stages.append({"id": "last", "role": role, "for_each": [1, 2], "depends_on": [stages[-1]["id"]]})
        return board.submit({"stages": stages}, {"roles": ROLES}, goal=goal, **options)

    assert submit("gate", "free", [1, 2], gate=True).wait().needs_person == ["gate"]
    assert submit("failed", "free", [1, "fail"]).wait().status == "failed"
    assert submit("spent", "free", [1, 2, 3], budget_usd=0.75).wait().needs_person == ["first/2"]
    # Two cards hold the limit and part of the budget, and two are ready behind them.
    running = submit("running", "limited", [1, "hang", "hang", 4, 5], budget_usd=10)
    until(lambda: len(running.logs()) == 3)
    node.kill()
    node.wait()


@contextmanager
def filled_project(**env):
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as project:
        project.env |= env
        fill(project)
        yield project


def save(database, dump):
    # Tracebacks name the checkout.
    dump = dump.replace(str(CHECKOUT), ".")
    with (STORES / f"0001-busy-{database}.sql.gz").open("xb") as file:
        file.write(gzip.compress(dump.encode(), mtime=0))


if __name__ == "__main__":
    with filled_project() as made, closing(sqlite3.connect(made.home / "store.sqlite")) as store:
        save("sqlite", "\n".join(["PRAGMA journal_mode = WAL;", *store.iterdump()]))
    os.chdir(CHECKOUT)
    postgres = Postgres().start()
    try:
        url = postgres.new_database()
        with filled_project(DISPATCH_STORE_URL=url):
            command = [postgres.programs / "pg_dump", "--no-owner", "--inserts", url]
            # Without psql's own commands, any client can restore it.
            save("postgres", re.sub(r"(?m)^\\.*", "", subprocess.check_output(command, text=True)))
    finally:
        postgres.remove()
