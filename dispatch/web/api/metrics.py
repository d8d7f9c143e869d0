"""/healthz and /metrics. All figures come from the store, so one board speaks for the whole fleet."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from dispatch.board.board import Board
from dispatch.board.reads.fleet_statistics import DURATION_BOUNDS, Totals
from dispatch.model.errors import StoreUnavailable
from dispatch.model.states import RunStatus, State, WaitReason
from dispatch.web.api.reads import BEARER
from dispatch.web.parameters import TheBoard
from dispatch.web.responses import AsciiJson

router = APIRouter()

# By name: the field of a QueueView, and what it means.
_QUEUE_GAUGES = {
    "depth": ("depth", "Cards that are ready and wait for a slot."),
    "running": ("running", "Cards that are running."),
    "oldest_ready_seconds": ("oldest_ready_seconds", "How long the oldest ready card has waited."),
    "slots": ("slots", "Slots of the nodes that take the queue."),
    "paused": ("paused", "1 while the queue is paused."),
}


@router.get("/healthz", responses={503: {"description": "The store cannot be read."}})
def health(board: TheBoard) -> AsciiJson:
    """Whether the board can read the store. It needs no token, and says nothing more."""
    try:
        board.statistics.revision()
    except StoreUnavailable:
        return AsciiJson({"status": "store unavailable"}, 503)
    return AsciiJson({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse, dependencies=[BEARER])
def metrics(board: TheBoard) -> Response:
    """Prometheus metrics of the whole fleet."""
    return Response(generate_latest(_StoreCollector(board)), media_type="text/plain; version=0.0.4")


@dataclass
class _StoreCollector(Collector):
    board: Board

    def collect(self) -> Iterator[Metric]:
        totals = self.board.statistics.totals()
        census = self.board.statistics.census()
        queues = {queue.name: queue for queue in self.board.queues()}
        # A queue that has drained reads zero, instead of leaving a gap in its series.
        names = sorted(
            {*queues, *totals.cost_usd, *totals.lost_leases, *(name for name, _ in totals.durations)}
        )
        for name, (field, meaning) in _QUEUE_GAUGES.items():
            values = {queue.name: getattr(queue, field) or 0 for queue in queues.values()}
            yield _family(GaugeMetricFamily, f"queue_{name}", meaning, "queue", names, values)
        yield _family(
            GaugeMetricFamily, "cards", "Cards in the store.", "state", get_args(State), census.cards
        )
        yield _family(
            GaugeMetricFamily,
            "cards_waiting",
            "Waiting cards.",
            "reason",
            get_args(WaitReason),
            census.waiting,
        )
        yield _family(
            GaugeMetricFamily, "runs", "Runs in the store.", "status", get_args(RunStatus), census.runs
        )
        yield GaugeMetricFamily("dispatch_nodes", "Nodes that are alive.", len(self.board.nodes()))
        yield _durations(totals)
        yield _family(
            CounterMetricFamily, "leases_lost", "Leases that ran out.", "queue", names, totals.lost_leases
        )
        yield _family(
            CounterMetricFamily, "cost_usd", "Known cost in dollars.", "queue", names, totals.cost_usd
        )
        yield GaugeMetricFamily(
            "dispatch_unknown_cost_attempts",
            "Attempts whose cost is not known.",
            census.unknown_cost_attempts,
        )


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    members: Iterable[str],
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"dispatch_{name}", meaning, labels=[label])
    for member in members:
        family.add_metric([member], values.get(member, 0))
    return family


def _durations(totals: Totals) -> Metric:
    meaning = "From an attempt's start to its end, with its waits."
    family = HistogramMetricFamily("dispatch_attempt_duration_seconds", meaning, labels=["queue", "outcome"])
    bounds = [*map(floatToGoString, DURATION_BOUNDS), "+Inf"]
    for labels, durations in sorted(totals.durations.items()):
        family.add_metric(
            labels, list(zip(bounds, accumulate(durations.buckets), strict=True)), durations.seconds
        )
    return family
