"""How time and memory grow with the size of a run, on SQLite with 16 slots.

Each size gets a fresh node, store and client. The client is `dispatch submit --wait`. Memory is the
peak resident size; for runners, which share pages, it is the sum of their PSS.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import fleet
from tests.support.waiting import until

MB = 1024 * 1024


def one_run(count):
    with fleet.fleet(16) as (board, node, home), tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.jsonl").write_text("\n".join(map(str, range(count))))
        Path(folder, "workflow.json").write_text(json.dumps(fleet.fan_out({"file": "rows.jsonl"})))
        Path(folder, "map.json").write_text(json.dumps(fleet.ROLES))
        arguments = ["submit", "workflow.json", "--map", "map.json", "--wait", "--home", home]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        client = subprocess.Popen([sys.executable, "-m", "dispatch", *arguments], cwd=folder, **quiet)
        run = board.run(until(board.runs, timeout=600)[0].run_id)
        until(lambda: run.summary().counts.get("completed", 0) > count / 4, timeout=3600)
        while_running = poll_seconds(run)
        _, _, usage = os.wait4(client.pid, 0)
        summary = run.summary()
        assert summary.counts == {"completed": count + 1}
        return [
            f"{count:,}",
            f"{(summary.finished_at - summary.created_at) / count * 1000:.2f} ms",
            f"{while_running * 1000:.1f} ms",
            f"{poll_seconds(run) * 1000:.1f} ms",
            f"{fleet.peak_megabytes(node.pid):.0f} MB",
            f"{usage.ru_maxrss / 1024:.0f} MB",
        ]


def poll_seconds(run):
    def once():
        started = time.perf_counter()
        run.poll()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(15))


def busy_runners(count):
    with fleet.fleet(count) as (board, node, _):
        run = board.submit(fleet.fan_out(list(range(count)), 600), fleet.ROLES)
        until(lambda: run.summary().counts.get("running") == count)
        until(lambda: len(psutil.Process(node.pid).children(recursive=True)) > count)
        time.sleep(2)
        total = sum(each.memory_full_info().pss for each in psutil.Process(node.pid).children(recursive=True))
        run.cancel()
    print(f"{count} busy runners and their fork server: {total / MB:.0f} MB (PSS)")


def waiting_cards(count):
    with fleet.fleet(16) as (board, _, _):
        run = board.submit(fleet.fan_out(list(range(count))), {"roles": {"work": {"adapter": "manual"}}})
        assert run.wait().counts == {"waiting": count + 1}
        print(f"{count:,} waiting cards: {sum(queue.running for queue in board.queues())} slots in use")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    headings = ["Cards", "Time per card", "`poll` in mid-run", "`poll` after", "Node", "Client"]
    fleet.table(headings, [one_run(count) for count in parser.parse_args().sizes])
    busy_runners(200)
    waiting_cards(10_000)


if __name__ == "__main__":
    main()
