"""How soon work stops or moves, on SQLite with the default lease of 15 s. The worst of a few rounds."""

import argparse
import random
import tempfile
import time
from pathlib import Path

from benchmarks import fleet
from tests.engine.work import Work
from tests.support.freezing import freeze
from tests.support.waiting import is_alive, until


def cancel(board, _node, _home, work, role):
    run = work.submit(board, {"role": role})
    started = work.started()
    began = time.time()
    run.cancel()
    until(
        lambda: not any(is_alive(started[each]) for each in ("pid", "child") if each in started), every=0.02
    )
    return [time.time() - began]


def lose_node(board, node, home, work, fault):
    work.submit(board, {"role": "held"})
    runner = work.started()["pid"]
    with fleet.node(board, 1, home=home):
        # Any moment between two renewals.
        time.sleep(random.uniform(0, 2))
        began = time.time()
        if fault == "kill":
            node.kill()
        else:
            freeze(board, node.pid)
        until(lambda: not is_alive(runner), every=0.02)
        times = [time.time() - began, work.started(2)["at"] - began]
        node.kill()
        work.release()
    return times


CASES = {
    "Cancel of a card that exits on TERM": (cancel, "polite"),
    "Cancel of a card that ignores TERM, with a grandchild": (cancel, "stubborn"),
    "`kill -9` of its node": (lose_node, "kill"),
    "Its node freezes": (lose_node, "freeze"),
}


def measure(scenario, variant):
    with fleet.fleet(1) as parts, tempfile.TemporaryDirectory() as folder:
        Path(folder, "project").mkdir()
        return scenario(*parts, Work(Path(folder, "project")), variant)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rows = []
    for title, case in CASES.items():
        rounds = [measure(*case) for _ in range(parser.parse_args().rounds)]
        worst = [f"{max(times):.2f} s" for times in zip(*rounds, strict=True)]
        moved = worst[1] if len(worst) > 1 else "-"
        rows.append([title, worst[0], moved])
    fleet.table(["", "Its processes are gone", "It runs on another node"], rows)


if __name__ == "__main__":
    main()
