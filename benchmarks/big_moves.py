"""What cancelling, retrying and importing a run of 1,000,000 cards does to another run on the same node.

The big run is a fan-out of long cards that may run one at a time, so nearly all are ready. It is cancelled,
retried, cancelled again and exported, and then imported into a second store. A move lasts from the call until the
run's counts show all of it.

The other run does cards of 20 ms one after another, and has four more that hold their leases, of the default 15 s,
throughout. Its stall is the longest time between the ends of two of its cards, by its events, which also tell of
lost leases. "Nothing" is the same measure for a few seconds without a move.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from benchmarks import fleet
from tests.support.waiting import until

SLOTS = 16
MOVES = ("cancel", "retry", "import")
HOUR = 3600
HELD_LEASES = 4


def one_at_a_time(name):
    return fleet.roles(limits={"name": name, "concurrency": 1})


def wait_for(condition):
    until(condition, timeout=HOUR, every=0.1)


def count(run, *states):
    counts = run.summary().counts
    return sum(counts.get(state, 0) for state in states)


class OtherRun:
    def __init__(self, board, short_cards):
        stages = [
            {"id": "short", "role": "work", "for_each": [0] * short_cards, "params": {"seconds": 0.02}},
            {"id": "long", "role": "holder", "for_each": [0] * HELD_LEASES, "params": {"seconds": 3 * HOUR}},
        ]
        roles = one_at_a_time("other")["roles"] | {"holder": fleet.ROLES["roles"]["work"]}
        self.run = board.submit({"stages": stages}, {"roles": roles})
        wait_for(lambda: len(self.run.cards(parent="long", state="running")) == HELD_LEASES)

    def during(self, move):
        """Make the move. Returns its seconds, this run's longest stall, and how many leases this run lost."""
        self._await_more_cards(5)
        began = time.time()
        move()
        ended = time.time()
        # A lease that ran out is noticed only after the stall.
        self._await_more_cards(25)
        events = list(fleet.events_of(self.run))
        ends = sorted(event.at for event in events if event.kind == "completed")
        stall = max(later - earlier for earlier, later in pairwise(ends) if later > began and earlier < ended)
        lost = sum(event.kind == "lease_lost" and event.at > began for event in events)
        return ended - began, stall, lost

    def _await_more_cards(self, more):
        assert count(self.run, "ready") > more, "the other run has run out of cards"
        wanted = count(self.run, "completed") + more
        wait_for(lambda: count(self.run, "completed") >= wanted)


@contextmanager
def other_run(board, cards):
    # Enough for a move that takes a millisecond a card, and a minute more.
    other = OtherRun(board, short_cards=cards // 20 + 3000)
    try:
        yield other
    finally:
        other.run.cancel()


def measure(database, cards, moves, folder):
    """Yields each move's name and figures."""
    rows, exported = folder / "rows.jsonl", folder / "exported"
    rows.write_text("0\n" * cards)
    with fleet.fleet_on(database, SLOTS) as board:
        big = board.submit(fleet.fan_out({"file": str(rows)}, 3 * HOUR), one_at_a_time("big"))

        def await_open():
            wait_for(lambda: count(big, "ready", "running") == cards and count(big, "waiting") == 1)

        def cancel():
            big.cancel()
            wait_for(lambda: count(big, "cancelled") == cards + 1)

        def retry():
            big.retry()
            await_open()

        def import_it():
            assert count(second_board.import_run(exported), "cancelled") == cards + 1

        await_open()
        with other_run(board, 2 * cards) as other:
            yield "nothing", other.during(lambda: time.sleep(3))
            # The other moves need a cancelled run, so this one is made even if it is not asked for.
            yield "cancel", other.during(cancel)
            if "retry" in moves:
                yield "retry", other.during(retry)
                cancel()
        if "import" not in moves:
            return
        big.export(exported)
    with fleet.fleet_on(database, SLOTS) as second_board, other_run(second_board, cards) as other:
        yield "import", other.during(import_it)


def rows_for(database, options):
    with tempfile.TemporaryDirectory() as folder:
        for move, (seconds, stall, lost) in measure(database, options.cards, options.moves, Path(folder)):
            goal = "under 1 s, and none lost" if move in MOVES else "-"
            yield [f"{database}, {move}", f"{seconds:.1f} s", f"{stall:.2f} s", lost, goal]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", type=int, default=1_000_000)
    parser.add_argument("--moves", nargs="+", choices=MOVES, default=MOVES)
    fleet.add_databases_option(parser)
    options = parser.parse_args()
    fleet.table(
        [f"{options.cards:,} cards", "The move", "The other run's longest stall", "Its lost leases", "Goal"],
        (row for database in options.databases for row in rows_for(database, options)),
    )


if __name__ == "__main__":
    main()
