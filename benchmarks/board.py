"""How long a run takes to open on the web board, with 100 cards and with 100,000.

Each size has its own SQLite store, node and `dispatch board`. The run is two fan-outs in mock mode,
the second held back by a limit that 16 sleeping cards use up. It is measured half done, and again
when the sleepers are cancelled and it has finished.

"In Chromium" is the run's page, from the start of the navigation to the end of its load event. The
other rows are the server's part: one HTTP request on an open connection. The sizes take turns, and
each figure is a median after one unmeasured visit. The exit code is 1 if the large run takes more
than twice as long to open.

It also gives the server's CPU while 50 event streams follow the half-done small run and its log, as its page does.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

import httpx
import psutil

from benchmarks.fleet import ROLES, fleet, table
from dispatch import Run
from tests.support.waiting import until
from tests.web.chromium import chromium

SMALL = 100
SLEEPERS = 16
MOST_RATIO = 2
STREAMS = 50
PATIENCE_SECONDS = 1800
OTHER_PAGES = {
    "graph": "/runs/last/graph",
    "timeline": "/runs/last/timeline",
    "list of cards": "/runs/last/cards",
    "a search that finds nothing": "/runs/last/cards?search=needle",
    "a fan-out's card": "/runs/last/cards/first",
    "lanes": "/runs/last/lanes",
    "metrics": "/metrics",
}
LOAD_TIME = "performance.getEntriesByType('navigation')[0].loadEventEnd"


@dataclass
class ServedRun:
    cards: int
    run: Run
    link: str
    client: httpx.Client
    server: psutil.Process


@contextmanager
def half_done_run(cards):
    role = ROLES["roles"]["work"] | {"mode": "mock"}
    limited = role | {"limits": {"name": "shared", "concurrency": SLEEPERS}}
    roles = {"sleep": limited | {"mode": "live"}, "first": role, "second": limited}
    # The three parents are cards too.
    done, ready = cards // 2, cards // 2 - SLEEPERS - 2
    stages = [
        {
            "id": "sleep",
            "role": "sleep",
            "for_each": [0] * SLEEPERS,
            "params": {"seconds": 3600},
            "priority": 1,
        },
        {"id": "first", "role": "first", "for_each": list(range(done - 1))},
        {"id": "second", "role": "second", "for_each": list(range(ready)), "depends_on": ["first"]},
    ]
    with fleet(32) as (board, _, home):
        run = board.submit({"stages": stages}, {"roles": roles})
        half_done = {"ready": ready, "running": SLEEPERS, "waiting": 2, "completed": done}
        until(lambda: run.summary().counts == half_done, PATIENCE_SECONDS)
        command = [sys.executable, "-m", "dispatch", "board", "--port=0", f"--home={home}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                link = server.stdout.readline().strip()
                url, _, token = link.partition("/?token=")
                headers = {"Authorization": f"Bearer {token}"}
                with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
                    yield ServedRun(cards, run, link, client, psutil.Process(server.pid))
            finally:
                server.terminate()


def in_browser(page, served):
    page.goto(str(served.client.base_url.join(f"/runs/{served.run.id}")))
    assert f"/ {served.cards:,}" in page.locator(".vitals").text_content()
    milliseconds = until(lambda: page.evaluate(LOAD_TIME))
    page.goto("about:blank")
    return milliseconds


def on_server(path, served):
    started = time.perf_counter()
    served.client.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def cpu_with_streams(served, streams, seconds):
    """The server's share of one core."""
    with ExitStack() as stack:
        # A response closes its connection when its iterator is collected, so the iterators are kept.
        followers = []
        for _ in range(streams):
            response = stack.enter_context(served.client.stream("GET", "/api/stream?run=last&log_after=0"))
            followers.append(response.iter_lines())
            assert "event: changed" in followers[-1]
        return f"{served.server.cpu_percent(seconds):.1f}%"


def compare(label, measure, runs, repeats):
    rounds = [[measure(served) for served in runs] for _ in range(repeats + 1)]
    small, large = map(median, zip(*rounds[1:], strict=True))
    return [label, f"{small:.1f}", f"{large:.1f}", round(large / small, 2)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 cards, and fewer visits")
    large, repeats, seconds = (2000, 3, 3) if parser.parse_args().quick else (100_000, 15, 20)
    with ExitStack() as stack:
        runs = [stack.enter_context(half_done_run(cards)) for cards in (SMALL, large)]
        page = stack.enter_context(chromium()).new_page()
        for served in runs:
            page.goto(served.link)

        def opening(state):
            return [
                compare(f"run, {state}, in Chromium", partial(in_browser, page), runs, repeats),
                compare(f"run, {state}", partial(on_server, "/runs/last"), runs, repeats),
            ]

        opened = opening("half done")
        cpu = [[streams, cpu_with_streams(runs[0], streams, seconds)] for streams in (0, 1, STREAMS)]
        for served in runs:
            served.run.cancel("sleep")
            assert served.run.wait(PATIENCE_SECONDS).counts["completed"] == served.cards - SLEEPERS - 1
        opened += opening("finished")
        others = [
            compare(name, partial(on_server, path), runs, repeats) for name, path in OTHER_PAGES.items()
        ]
    table(["page", f"{SMALL} cards, ms", f"{large:,} cards, ms", "ratio"], opened + others)
    print()
    table(["open streams", "the server's CPU, of one core"], cpu)
    return int(any(ratio > MOST_RATIO for *_, ratio in opened))


if __name__ == "__main__":
    sys.exit(main())
