"""Peak resident memory while big files travel. Each row gets a fresh node and store.

The files are random, and the node has a secret to scrub from them. One card attaches its file, and a later card
fetches it and checks its hash. The client is `dispatch submit --wait`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import fleet
from benchmarks.cards.files import write_random

# For one file at a time.
NODE_LIMIT_MB = 200
MANY_AT_ONCE = "16 cards at once attach and read 50 MB each"


def attach_and_read(megabytes, *, how="path", cards=1):
    def stages(_folder):
        for index in range(cards):
            made = f"make{index}"
            yield {"id": made, "role": "attach", "params": {"megabytes": megabytes, "how": how}}
            inputs = {"file": f"{made}.artifacts.big", "sha256": f"{made}.output"}
            yield {"id": f"read{index}", "role": "read", "inputs": inputs}

    return stages


def hand_folder(megabytes):
    def stages(folder):
        (folder / "data").mkdir()
        sha256 = write_random(folder / "data" / "big", megabytes)
        yield {
            "id": "read",
            "role": "read",
            "folders": {"data": "data"},
            "inputs": {"sha256": {"value": sha256}},
        }

    return stages


CASES = {
    "A card attaches a file of 200 MB, and the next reads it": (attach_and_read(200), "completed"),
    "The same, given as bytes": (attach_and_read(200, how="bytes"), "completed"),
    "A folder of 200 MB is submitted and read": (hand_folder(200), "completed"),
    "260 MB of bytes are refused": (attach_and_read(260, how="bytes"), "failed"),
    MANY_AT_ONCE: (attach_and_read(50, cards=16), "completed"),
}


def measure(database, stages, expected):
    code = Path(__file__).with_name("cards") / "files.py"
    roles = {
        name: {"adapter": "function", "config": {"function": f"{code}:{name}"}} for name in ("attach", "read")
    }
    with ExitStack() as stack:
        urls = []
        if database == "PostgreSQL":
            postgres, redis = stack.enter_context(fleet.servers())
            urls = [postgres.new_database(), redis.url]
        board, node, home = stack.enter_context(fleet.fleet(16, *urls))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "workflow.json").write_text(json.dumps({"stages": list(stages(folder))}))
        (folder / "map.json").write_text(json.dumps({"roles": roles}))
        flags = [f"--{name}={url}" for name, url in zip(("store-url", "broker-url"), urls, strict=False)]
        client_mb = submit(folder, f"--home={home}", *flags)
        (run,) = board.runs()
        assert run.status == expected, board.run(run.run_id).poll()
        return fleet.peak_megabytes(node.pid), client_mb


def submit(folder, *flags):
    """Returns the command's peak memory in MB."""
    command = [
        sys.executable,
        "-m",
        "dispatch",
        "submit",
        "workflow.json",
        "--map=map.json",
        "--wait",
        *flags,
    ]
    client = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return os.wait4(client.pid, 0)[2].ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    fleet.add_databases_option(parser)
    databases = parser.parse_args().databases
    os.environ["BENCHMARK_API_KEY"] = os.urandom(16).hex()
    node_peaks = []

    def row(title, case):
        peaks = [measure(database, *case) for database in databases]
        if title != MANY_AT_ONCE:
            node_peaks.extend(node for node, _ in peaks)
        return [title, *(f"{megabytes:.0f} MB" for pair in peaks for megabytes in pair)]

    headings = [f"{database}: {process}" for database in databases for process in ("node", "client")]
    fleet.table(["", *headings], (row(*each) for each in CASES.items()))
    if max(node_peaks) >= NODE_LIMIT_MB:
        sys.exit(f"A node took {max(node_peaks):.0f} MB, and should stay under {NODE_LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
