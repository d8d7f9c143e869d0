"""A Dispatch node in its own process, driven through the public API."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from dispatch import Board
from tests.support.waiting import until

FUNCTION = f"{Path(__file__).with_name('cards') / 'work.py'}:sleep"
ROLES = {"roles": {"work": {"adapter": "function", "config": {"function": FUNCTION}}}}


@contextmanager
def fleet(slots, store_url=None, broker_url=None):
    """Yields a Board, its one node's process and their home. Without URLs, that is SQLite and the folder broker."""
    with tempfile.TemporaryDirectory() as home:
        settings = {"home": home, "store_url": store_url, "broker_url": broker_url}
        with Board.open(**settings) as board, node(board, slots, **settings) as process:
            yield board, process, home


@contextmanager
def node(board, slots, **settings):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if value]
    with Path(settings["home"], "nodes.log").open("a") as log:
        command = [sys.executable, "-m", "dispatch", "worker", f"--concurrency={slots}", *flags]
        process = subprocess.Popen(command, stderr=log)
    try:
        until(lambda: process.pid in [each.pid for each in board.nodes()])
        yield process
    finally:
        process.terminate()
        process.wait()


def fan_out(items, seconds=0):
    return {"stages": [{"id": "all", "role": "work", "for_each": items, "params": {"seconds": seconds}}]}


def chain(length):
    return {
        "stages": [
            {"id": f"s{n}", "role": "work", "depends_on": [f"s{n - 1}"] if n else []} for n in range(length)
        ]
    }


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), flush=True)
