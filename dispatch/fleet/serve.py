"""A node as a process: Celery, signals, and orders from the supervisor."""

import json
import math
import os
import signal
import sys
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from dispatch import garbage
from dispatch.fleet.celery.worker import CeleryWorker
from dispatch.fleet.local import NodeOrder
from dispatch.fleet.logs import log_to_stderr
from dispatch.fleet.node import Node
from dispatch.settings import Settings
from dispatch.store.store import Store, database_for


def serve(settings: Settings, queues: Sequence[str], *, supervised: bool) -> NoReturn:
    if not supervised:
        # .env may name a proxy or a certificate, which the node's own connections need too.
        os.environ.update(settings.environment())
    first_order = json.loads(sys.stdin.readline() or "{}") if supervised else {}
    node = Node(
        settings,
        Store(database_for(settings)),
        partial(CeleryWorker, settings),
        queues,
        first_order.get("excluded", ()),
        is_local=supervised,
    )
    log_to_stderr(settings, node=node.view.id)
    signals = []

    def on_signal(number: int, _: Any) -> None:
        signals.append(number)
        # A second Ctrl-C hands the cards back at once. A second TERM does not: service managers repeat it.
        grace = 0 if signals.count(signal.SIGINT) > 1 else settings.grace_seconds
        threading.Thread(target=node.drain, args=[grace]).start()

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
    if supervised:
        threading.Thread(target=_follow_orders, args=[node, settings], name="orders", daemon=True).start()
    garbage.collect_as_usual()
    was_healthy = node.run()
    # Celery's threads have no quick way to stop, and hold nothing that needs closing.
    os._exit(0 if was_healthy else 1)


def _follow_orders(node: Node, settings: Settings) -> None:
    for line in sys.stdin:
        order: NodeOrder = json.loads(line)
        node.view.excluded = order["excluded"]
        node.resize(order["slots"], settings.grace_seconds)
    # The supervisor has let go of this node, or is gone. Work in hand is paid for, so it may finish.
    node.drain(math.inf)
