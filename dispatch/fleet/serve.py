"""A node as a process: Celery, signals, and orders from the supervisor."""

import json
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from dispatch import garbage
from dispatch.fleet.celery.worker import CeleryWorker
from dispatch.fleet.logs import log_to_stderr
from dispatch.fleet.node import Node
from dispatch.fleet.supervision.local import NodeOrder
from dispatch.settings import Settings
from dispatch.store.access import require_writable
from dispatch.store.store import Store, database_for

log = logging.getLogger(__name__)


def serve(settings: Settings, queues: Sequence[str], *, supervised: bool) -> NoReturn:
    if not supervised:
        # .env may name a proxy or a certificate, which the node's own connections need too.
        os.environ.update(settings.environment())
    first_order = json.loads(sys.stdin.readline() or "{}") if supervised else {}
    store = _open_store(settings, supervised)
    node = Node(
        settings,
        store,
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
    threading.Thread(target=_drain_if_moved, args=[node, store], name="watch", daemon=True).start()
    garbage.collect_as_usual()
    was_healthy = node.run() and store.database.is_in_place()
    # Celery's threads have no quick way to stop, and hold nothing that needs closing.
    os._exit(0 if was_healthy else 1)


def _open_store(settings: Settings, supervised: bool) -> Store:
    if supervised:
        settings.expect_home()
    # The command that started a local fleet has made the store.
    store = Store(database_for(settings, may_create=not supervised))
    require_writable(store.database)
    store.database.may_be_moved = True
    return store


def _drain_if_moved(node: Node, store: Store) -> None:
    while store.database.is_in_place():
        time.sleep(1)
    log.error("store_gone", extra={"store": str(store.database)})
    node.drain(math.inf)


def _follow_orders(node: Node, settings: Settings) -> None:
    for line in sys.stdin:
        order: NodeOrder = json.loads(line)
        node.view.excluded = order["excluded"]
        node.resize(order["slots"], settings.grace_seconds)
    # The supervisor has let go of this node, or is gone. Work in hand is paid for, so it may finish.
    node.drain(math.inf)
