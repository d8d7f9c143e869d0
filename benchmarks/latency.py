"""A fleet whose PostgreSQL and Redis are a network away: a proxy on loopback delays every round trip to them.

`nodes`: with 10 ms, one fan-out on 1, 2 and 4 nodes of 16 slots. A card takes 1 s, in three turns that each
charge and checkpoint, so the ideal is 16 cards a second a node. The rate is that of the steady state, from the
times of the run's events. It leaves out the first three cards of each slot and the last two, and spans a whole
number of cards a slot, because cards that start together also end together.

`no-ops`: with 2 ms, the fan-out of `benchmarks.engine` on one node of 16 slots, beside plain Celery with 16
threads. Both clients are behind the delay too. A time runs from the submission until every result has been read
back, after a warm-up: the median of interleaved rounds, and their range.
"""

import argparse
import statistics
import tempfile
from contextlib import ExitStack, contextmanager

from benchmarks import engine, fleet
from dispatch import Board
from tests.support.servers import DelayProxy
from tests.support.waiting import until

SLOTS = 16
WARM_UP_CARDS_PER_SLOT = 3
LAST_CARDS_PER_SLOT = 2


@contextmanager
def distant_servers(round_trip_ms):
    """Yields the URLs of a new store and a broker."""
    with (
        fleet.servers() as (postgres, redis),
        DelayProxy(postgres, round_trip_ms) as to_postgres,
        DelayProxy(redis, round_trip_ms) as to_redis,
    ):
        yield to_postgres.url_for(postgres.new_database()), to_redis.url_for(redis.url)


def steady_rate(nodes, options):
    """In cards a second."""
    slots = nodes * SLOTS
    warm_up, measured = WARM_UP_CARDS_PER_SLOT * slots, options.cards_per_slot * slots
    items = list(range(warm_up + measured + LAST_CARDS_PER_SLOT * slots))
    with ExitStack() as stack:
        store_url, broker_url = stack.enter_context(distant_servers(options.nodes_round_trip_ms))
        home = stack.enter_context(tempfile.TemporaryDirectory())
        settings = {"home": home, "store_url": store_url, "broker_url": broker_url}
        board = stack.enter_context(Board.open(**settings))
        for _ in range(nodes):
            stack.enter_context(fleet.node(board, SLOTS, **settings))
        run = board.submit(fleet.fan_out(items, 1), fleet.roles("act"), budget_usd=options.budget_usd)
        until(lambda: run.summary().status != "running", timeout=3600, every=0.5)
        assert run.output("all") == items
        ends = sorted(event.at for event in fleet.events_of(run) if event.kind == "completed")
    return measured / (ends[warm_up + measured - 1] - ends[warm_up - 1])


def more_nodes(options):
    rates = {nodes: steady_rate(nodes, options) for nodes in options.nodes}
    rows = [
        [
            nodes,
            f"{rate:.1f}",
            nodes * SLOTS,
            f"{rate / rates[1]:.2f}" if 1 in rates else "-",
            "45 a second, and 3.2 times one node" if nodes == 4 else "-",
        ]
        for nodes, rate in rates.items()
    ]
    title = f"Nodes, {options.nodes_round_trip_ms:g} ms away"
    fleet.table([title, "Cards a second", "Ideal", "Times one node", "Goal"], rows)


def no_ops(options):
    with distant_servers(options.no_ops_round_trip_ms) as (store_url, broker_url):
        contestants = {
            "Celery": lambda: engine.celery(SLOTS, broker_url.removesuffix("/0") + "/1"),
            "Dispatch": lambda: engine.dispatch(SLOTS, store_url, broker_url),
        }
        times = {name: [] for name in contestants}
        for _ in range(options.rounds):
            for name, contestant in contestants.items():
                with contestant() as measure:
                    measure("fan-out", max(options.no_ops // 10, 1), 0)
                    times[name].append(measure("fan-out", options.no_ops, 0))
    ratio = statistics.median(times["Celery"]) / statistics.median(times["Dispatch"])
    title = f"{options.no_ops:,} no-ops, {options.no_ops_round_trip_ms:g} ms away"
    fleet.table(
        ["", *times, "Times Celery's speed", "Goal"],
        [[title, *map(engine.cell, times.values()), f"{ratio:.2f}", "at least 1"]],
    )


PARTS = {"nodes": more_nodes, "no-ops": no_ops}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    nodes = parser.add_argument_group("nodes")
    nodes.add_argument("--nodes", type=int, nargs="+", default=[1, 2, 4])
    nodes.add_argument("--cards-per-slot", type=int, default=15, help="how many are measured")
    nodes.add_argument("--budget-usd", type=float, help="a budget that the cards share; each spends $0.003")
    nodes.add_argument("--nodes-round-trip-ms", type=float, default=10)
    beside_celery = parser.add_argument_group("no-ops")
    beside_celery.add_argument("--no-ops", type=int, default=2000)
    beside_celery.add_argument("--rounds", type=int, default=3)
    beside_celery.add_argument("--no-ops-round-trip-ms", type=float, default=2)
    options = parser.parse_args()
    for part in options.only:
        PARTS[part](options)


if __name__ == "__main__":
    main()
