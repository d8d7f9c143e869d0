"""Sends wake-ups. A wake-up only hints that a queue has work; it may be lost or doubled."""

import logging
import threading
import time
from collections.abc import Collection
from typing import Any

from dispatch.broker_url import NO_CLUSTER
from dispatch.fleet.celery.app import WAKE_UP, App, celery_queue, describe, drop
from dispatch.model.errors import BadInput, DispatchError

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TOP_UPS = 0.02


class BrokerDown(DispatchError):
    """Wake-ups cannot be sent. Nothing is lost: nodes also look for work in the store."""


class Publisher:
    def __init__(self, app: App) -> None:
        self.name = app.broker_name
        self._app = app
        self._connection: Any = None
        self._lock = threading.Lock()

    def top_up(self, queues: Collection[str]) -> None:
        """Make each queue hold a wake-up. One is enough: the node that takes it sends another if work is left.

        Raises BrokerDown, or BadInput if the server turns out to be a Redis Cluster or a sentinel.
        """
        with self._lock:
            if self._connection is not None:
                try:
                    return self._publish(queues)
                except Exception:
                    # The kept connection may only have gone stale, so a new one is tried.
                    self.close()
            try:
                self._connect()
                self._publish(queues)
            except BadInput:
                self.close()
                raise
            except Exception as error:
                self.close()
                raise BrokerDown(f"the broker at {self.name} cannot be reached: {describe(error)}") from error

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            drop(connection)

    def _connect(self) -> None:
        self._connection = self._app.connection_for_write(transport_options={"max_retries": 0})
        channel = self._connection.default_channel
        if self._connection.transport.driver_type != "redis":
            return
        info = _server_info(channel.client)
        if info.get("cluster_enabled"):
            raise BadInput(f"the broker at {self.name}: {NO_CLUSTER}")
        if "sentinel_masters" in info:
            raise BadInput(
                f"the broker at {self.name} is a sentinel. Write sentinel://HOST:PORT?master_name=NAME"
            )

    def _publish(self, queues: Collection[str]) -> None:
        channel = self._connection.default_channel
        producer = self._app.amqp.Producer(channel, auto_declare=False)
        for name in map(celery_queue, queues):
            # Declaring a queue is the way that every broker has to tell its length.
            if not self._app.amqp.queues[name].bind(channel).queue_declare().message_count:
                self._app.send_task(WAKE_UP, queue=name, producer=producer, ignore_result=True)


class BackgroundPublisher:
    """Sends a node's wake-ups from a thread of its own, so that no card waits for the broker."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._to_send: set[str] = set()
        self._asked = threading.Event()

    def send(self, queues: Collection[str]) -> None:
        if not self._to_send.issuperset(queues):
            self._to_send.update(queues)
            self._asked.set()

    def run(self) -> None:
        was_down = False
        while self._asked.wait():
            self._asked.clear()
            # Other threads add to the set meanwhile, so it is emptied by single atomic pops.
            queues = [self._to_send.pop() for _ in range(len(self._to_send))]
            try:
                self._publisher.top_up(queues)
                was_down = False
            except DispatchError as error:
                if not was_down:
                    log.warning("wake_up_not_sent", extra={"error": str(error)})
                was_down = True
            time.sleep(0.5 if was_down else _SECONDS_BETWEEN_TOP_UPS)


def _server_info(client: Any) -> dict[str, Any]:
    from redis import ResponseError

    try:
        return dict(client.info())
    except ResponseError:
        # A server may forbid INFO. If it is a cluster, its answer to the first wake-up says so.
        return {}
