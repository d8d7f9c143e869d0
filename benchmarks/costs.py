"""How long `Board.costs` takes on a store of three million events, a third of them charges.

The events are written straight to the store: 300 runs, one after the other over 100 days, with four models and a
different amount in each charge. Each figure is the median of three calls, and its total is checked.
"""

import argparse
import math
import random
import tempfile
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.fleet import add_databases_option, servers, table
from dispatch import Board
from dispatch.store.sql.batches import insert_rows
from dispatch.store.tables import events
from tests.engine.stores import HandDriven, stages

RUNS = 300
DAY = 86400
DAYS = 100


def fill(url, count, now):
    """Returns each charge's run, time and amount."""
    driven = HandDriven(url)
    amounts = random.Random(0)
    charges = []
    per_run = count // RUNS
    for number in range(RUNS):
        run_id = driven.submit(stages("only"))
        rows = []
        for index in range(number * per_run, (number + 1) * per_run):
            at = now - DAYS * DAY * (1 - index / count)
            row = {
                "run_id": run_id,
                "card_id": number + 1,
                "at": at,
                "attempt": 1,
                "kind": "started",
                "detail": None,
            }
            if index % 3 == 0:
                usd = amounts.random() / 100
                detail = {"usd": usd, "estimated": False, "role": "work", "model": f"model-{index % 4}"}
                row |= {"kind": "charged", "detail": detail}
                charges.append((run_id, at, usd))
            rows.append(row)
        with driven.store.write(run_id, may_pause=True) as transaction:
            insert_rows(transaction.connection, events, rows)
    driven.store.database.close()
    return charges


def timed(board, amounts, **filters):
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        report = board.costs(**filters)
        seconds.append(time.perf_counter() - started)
        assert math.isclose(report.cost_usd, math.fsum(amounts))
    return f"{median(seconds):.2f} s"


def measure(database, count):
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        url = f"sqlite:///{home}/store.sqlite"
        if database == "PostgreSQL":
            postgres, _ = stack.enter_context(servers())
            url = postgres.new_database()
        now = time.time()
        charges = fill(url, count, now)
        board = stack.enter_context(Board.open(home=home, store_url=url))
        first_run = charges[0][0]
        week_ago = now - 7 * DAY
        return [
            database,
            timed(board, [usd for run_id, _, usd in charges if run_id == first_run], run=first_run),
            timed(board, [usd for _, at, usd in charges if at >= week_ago], since=week_ago),
            timed(board, [usd for *_, usd in charges]),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="30,000 events")
    add_databases_option(parser)
    options = parser.parse_args()
    count = 30_000 if options.quick else 3_000_000
    table(
        ["", "one run", "the last week", "everything"], (measure(each, count) for each in options.databases)
    )


if __name__ == "__main__":
    main()
