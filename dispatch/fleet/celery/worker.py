"""The Celery worker inside a node."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from dispatch.fleet.celery.app import App, celery_queue
from dispatch.fleet.celery.consumer import Hooks, NodeConsumer
from dispatch.fleet.celery.control import RemoteControl
from dispatch.fleet.celery.events import EventBuffer
from dispatch.fleet.celery.publisher import BackgroundPublisher, BrokerDown, Publisher
from dispatch.fleet.celery.tasks import CardTasks, SlotPool
from dispatch.fleet.node import Node
from dispatch.fleet.scheduler import Work
from dispatch.settings import Settings

log = logging.getLogger(__name__)

_GOODBYE_SECONDS = 2


class CeleryWorker:
    def __init__(self, settings: Settings, node: Node) -> None:
        self._node = node
        self._app = app = App(settings)
        # The pool's threads look the task up in the default app.
        app.set_default()
        publisher = Publisher(app)
        # This refuses a Redis Cluster. A broker that is only down is waited for, and logged, by the consumer.
        with suppress(BrokerDown):
            publisher.top_up([])
        self._publisher = BackgroundPublisher(publisher)
        hostname = f"dispatch@{node.view.id}"
        self._events = EventBuffer(enabled=app.conf.worker_send_task_events)
        self._tasks = CardTasks(app, hostname, self._events)
        self._to_acknowledge: SimpleQueue[Callable[[], None]] = SimpleQueue()
        commands = RemoteControl(node, self._tasks, settings.grace_seconds).handlers()
        self._worker = app.WorkController(
            hostname=hostname,
            pool_cls=SlotPool,
            consumer_cls=NodeConsumer,
            # Celery derives from this how many messages to take at once. It does not bound our pool.
            concurrency=1,
            queues=[app.conf.task_default_queue],
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=app.broker is None,
            hooks=Hooks(self._to_acknowledge.put, self._send_events, commands),
        )
        self._consuming = threading.Thread(target=self._worker.start, name="celery", daemon=True)
        self._queues: set[str] = set()

    @property
    def has_failed(self) -> bool:
        return not self._consuming.is_alive()

    def open(self) -> None:
        self._consuming.start()
        threading.Thread(target=self._publisher.run, name="publisher", daemon=True).start()
        threading.Thread(target=self._answer_wake_ups, name="wake-ups", daemon=True).start()

    def start_task(self, work: Work) -> None:
        self._tasks.start(work, self._worker.pool)

    def listen(self, queues: Collection[str]) -> None:
        self._queues = {self._app.conf.task_default_queue, *map(celery_queue, queues)}
        consumer = self._worker.consumer
        if consumer.connection and consumer.task_consumer and _queues_of(consumer) != self._queues:
            consumer.call_soon(self._adjust_queues, consumer)

    def wake(self, queues: Collection[str]) -> None:
        self._publisher.send(queues)

    def close(self) -> None:
        """Tell monitors how the last tasks ended, and that the node has left."""
        consumer = self._worker.consumer
        if not self._events.enabled or not consumer.connection or self.has_failed:
            return
        give_up_at = time.monotonic() + _GOODBYE_SECONDS
        while not self._tasks.is_idle and time.monotonic() < give_up_at:
            time.sleep(0.01)
        sent = threading.Event()

        def say_goodbye() -> None:
            self._send_events(consumer.event_dispatcher)
            consumer.heart.stop()
            sent.set()

        consumer.call_soon(say_goodbye)
        sent.wait(_GOODBYE_SECONDS)

    def _answer_wake_ups(self) -> None:
        while True:
            acknowledge = self._to_acknowledge.get()
            try:
                self._node.answer_wake_up()
            except Exception:
                log.exception("wake_up_failed")
            # The broker sends the next one only now, so a full node leaves wake-ups to the others.
            acknowledge()

    def _send_events(self, dispatcher: Any) -> None:
        self._tasks.name_slow_ones()
        self._events.flush(dispatcher)

    def _adjust_queues(self, consumer: Any) -> None:
        present = _queues_of(consumer)
        for queue in self._queues - present:
            consumer.add_task_queue(queue)
        for queue in present - self._queues:
            consumer.cancel_task_queue(queue)


def _queues_of(consumer: Any) -> set[str]:
    return {queue.name for queue in consumer.task_consumer.queues}
