"""Two nodes that share no folder, each in a network namespace, and one is cut off in mid-card.

Run as root: python -m tests.chaos.partition. The servers are in a third namespace, so nothing touches
this machine's own network.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support.project import DISPATCH, Project
from tests.support.servers import Postgres, Redis
from tests.support.waiting import is_alive, until

SERVERS = "10.77.0.1"
STEPS = """
    import os, signal, time

    def work(card):
        if card.checkpointed:
            return time.time()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        card.checkpoint(True)
        card.records("runners").put("first", os.getpid())
        time.sleep(120)
"""


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def start_node(stack, project, name, address):
    ip(
        f"netns add {name}",
        f"link add {name} type veth peer name eth0 netns {name}",
        f"link set {name} master hub up",
    )
    ip(f"-n {name} address add {address}/24 dev eth0", f"-n {name} link set eth0 up")
    # A /tmp of its own hides the project, and holds the node's home.
    private = ["sh", "-c", 'mount -t tmpfs own /tmp && cd /tmp && exec "$0" worker', DISPATCH]
    node = subprocess.Popen(
        ["ip", "netns", "exec", name, *private], env=project.env, stderr=subprocess.DEVNULL
    )
    stack.callback(node.wait)
    stack.callback(node.kill)
    board = project.board()
    until(lambda: node.pid in [each.pid for each in board.nodes()])
    return node


def cut_one_off(stack):
    subprocess.run(["mount", "-t", "tmpfs", "own", "/run"], check=True)
    ip("link set lo up", "link add hub type bridge", f"address add {SERVERS}/24 dev hub", "link set hub up")
    postgres = Postgres(host=SERVERS)
    with (postgres.folder / "data/pg_hba.conf").open("a") as rules:
        rules.write("host all all samenet trust\n")
    stack.callback(postgres.start().remove)
    redis = Redis("--protected-mode", "no", host=SERVERS).start()
    stack.callback(redis.kill)
    project = stack.enter_context(
        closing(Project(Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))))
    )
    project.env |= {"DISPATCH_STORE_URL": postgres.new_database(), "DISPATCH_BROKER_URL": redis.url}
    role = {"adapter": "function", "config": {"function": f"{project.write('steps.py', STEPS)}:work"}}
    board = project.board()

    first = start_node(stack, project, "first", "10.77.0.2")
    run = board.submit({"stages": [{"id": "a", "role": "r"}]}, {"roles": {"r": role}})
    runner = until(lambda: dict(run.records("runners")))["first"]
    start_node(stack, project, "second", "10.77.0.3")
    ip("link set first down")
    cut_at = time.time()
    until(lambda: not is_alive(runner))
    stopped_at = time.time()
    assert run.wait(60).status == "completed"
    print(
        f"After the cut, its runner was gone in {stopped_at - cut_at:.1f} s; the other node began at {run.output('a') - cut_at:.1f} s."
    )
    assert stopped_at < next(event.at for event in run.events() if event.kind == "lease_lost")

    ip("link set first up")
    until(lambda: first.pid in [each.pid for each in board.nodes()])
    print("The node joined again. The card's events:", *(event.kind for event in run.events("a")))


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        os.execvp(
            "unshare",
            ["unshare", "--net", "--mount", sys.executable, "-m", "tests.chaos.partition", "inside"],
        )
    with ExitStack() as cleanup:
        cut_one_off(cleanup)
