"""Writes 0001-mid-run.sql.gz: a kernel search, a repair and a react agent, each stopped halfway.

Run it in a checkout of release f2dfb85, with that checkout's Python: `PYTHONPATH=. python THIS_FILE`.
"""

import gzip
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from dispatch import digest
from dispatch.files import data_folder
from tests.support.project import Project
from tests.support.waiting import until
from workers.kernels import CandidateBundle

DUMP = Path(__file__).resolve().with_name("stores") / "0001-mid-run.sql.gz"
TOOLS = """
    import os, time
    from workers.pipelines import tool

    @tool("Takes a step.", {"type": "object", "properties": {"number": {"type": "integer"}}})
    def step(number: int) -> str:
        if "RECORDING" not in os.environ:
            return f"step {number} by a later version"
        if number == 2:
            print("hanging", flush=True)
            time.sleep(600)
        return f"step {number} by the release"
"""


def call(name, arguments):
    return {"name": name, "arguments": arguments}


def kernel_turns(name, body, *tools):
    source = f"import numpy as np\n\ndef feature_point(x, parameters):\n    {body}\n"
    program = {"name": name, "contract": "feature_map", "source": source}
    which = {"candidate_id": CandidateBundle(**program).candidate_id}
    return [
        {"tool_calls": [call("submit_candidate", program)]},
        {"tool_calls": [call(f"{tool}_candidate", which) for tool in tools]},
    ]


def submit(board, goal, adapter, config):
    roles = {"r": {"adapter": adapter, "config": config}}
    return board.submit({"stages": [{"id": "s", "role": "r"}]}, {"roles": roles}, goal=goal)


def fill(project):
    os.chdir(project.folder)
    os.environ["RECORDING"] = "1"
    board = project.board()
    examples = shutil.copytree(data_folder("examples"), project.folder / "examples")

    repair = board.submit(
        examples / "repair/workflow.yaml", examples / "repair/runtime-map.yaml", goal="repair"
    )
    repair.wait()
    repair.complete("repair", examples / "repair/run.json")
    assert repair.wait().needs_person

    steps = [{"tool_calls": [call("step", {"number": number})]} for number in (1, 2, 3)]
    model = {
        "provider": "scripted",
        "replies": [*steps, "Arrived."],
        "price": {"input": 1000, "output": 1000},
    }
    params = {"model": model, "tools": str(project.write("code/tools.py", TOOLS))}
    react = submit(board, "react", "pipeline", {"agent": "react", "params": params, "base": "code"})
    until(lambda: react.logs("s"))

    # The fleet is killed while the endless kernel is being verified.
    replies = [
        *kernel_turns("line", "return np.append(x, 1)", "verify", "evaluate"),
        *kernel_turns("endless", "while True: pass", "verify"),
        *kernel_turns(
            "waves", "return [1, x[0], np.sin(4.19 * x[0]), np.cos(4.19 * x[0])]", "verify", "evaluate"
        ),
        "Done.",
    ]
    config = {
        "data": str(examples / "kernels/data.csv"),
        "options": {"y": "level"},
        "llm": {"provider": "scripted", "replies": replies},
        "baselines": ["standard"],
        "execution": {"cpu_seconds": 2},
    }
    search = submit(board, "search", "kernel-search", config)
    archive = f"kernels.archive.{digest('s')[:16]}"
    until(lambda: len(list(search.records(archive, "event/"))) == 9)
    project.kill_fleet()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as made:
        fill(made)
        with closing(sqlite3.connect(made.home / "store.sqlite")) as store:
            dump = "\n".join(["PRAGMA journal_mode = WAL;", *store.iterdump()])
    with DUMP.open("xb") as file:
        file.write(gzip.compress(dump.encode(), mtime=0))
