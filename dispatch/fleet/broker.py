"""Celery's part: carrying wake-ups to nodes. A wake-up only hints that work is ready; it may be lost or doubled."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from celery import Celery
from kombu.utils.url import maybe_sanitize_url

from dispatch.model.errors import DispatchError
from dispatch.settings import Settings

log = logging.getLogger(__name__)

_TASK = "dispatch.wake"
_SECONDS_BETWEEN_TOP_UPS = 0.02


class BrokerDown(DispatchError):
    """Wake-ups cannot be sent. Nothing is lost: nodes send them again once the broker is back."""


def make_app(settings: Settings) -> Celery:
    app = Celery("dispatch", set_as_current=False, fixups=[])
    app.conf.update(
        task_ignore_result=True,
        task_serializer="json",
        accept_content=["json"],
        # With these two, a full node takes no more messages.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_connection_max_retries=None,
        task_publish_retry=False,
        task_default_queue=_celery_queue("-idle"),
    )
    # These two outrank CELERY_BROKER_URL, which may be set for another program.
    app.conf.broker_read_url = app.conf.broker_write_url = settings.broker_url or "localhost"
    if settings.broker_url is None:
        app.conf.broker_transport = "dispatch.fleet.folder_broker:Transport"
        app.conf.broker_transport_options = {"folder": str(settings.private_folder("broker"))}
        return app
    app.conf.broker_transport_options = {
        # A wake-up needs no redelivery, and Celery would crash if it lost the broker with one unacknowledged.
        "ack_emulation": False,
        "socket_timeout": 5,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
        "priority_steps": [0],
    }
    if settings.broker_url.startswith("rediss:") and "ssl_cert_reqs" not in settings.broker_url:
        # kombu's default is not to check the server's certificate.
        joiner = "&" if "?" in settings.broker_url else "?"
        app.conf.broker_read_url = app.conf.broker_write_url = (
            f"{settings.broker_url}{joiner}ssl_cert_reqs=required"
        )
    return app


class Publisher:
    def __init__(self, settings: Settings, app: Celery | None = None) -> None:
        self._app = app or make_app(settings)
        self.name = "the folder broker"
        if settings.broker_url:
            self.name = maybe_sanitize_url(settings.broker_url).partition("?")[0]
        self._connection: Any = None
        self._lock = threading.Lock()

    def top_up(self, queues: Collection[str]) -> None:
        """Make each queue hold a wake-up. One is enough: the node that takes it sends another if work is left."""
        with self._lock:
            if self._connection is not None:
                try:
                    return self._publish(queues)
                except Exception:
                    # The kept connection may only have gone stale, so a new one is tried.
                    self.close()
            try:
                self._publish(queues)
            except Exception as error:
                self.close()
                raise BrokerDown(f"the broker at {self.name} cannot be reached: {error}") from error

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.collect()

    def _publish(self, queues: Collection[str]) -> None:
        if self._connection is None:
            self._connection = self._app.connection_for_write()
            self._connection.ensure_connection(max_retries=0)
        channel = self._connection.default_channel
        producer = self._app.amqp.Producer(channel, auto_declare=False)
        for queue in queues:
            if not channel._size(_celery_queue(queue)):
                self._app.send_task(_TASK, queue=_celery_queue(queue), producer=producer, ignore_result=True)


class CeleryWakeUps:
    """A Celery worker inside the node. It takes one wake-up at a time, and none while `answer` has not returned."""

    def __init__(self, settings: Settings, answer: Callable[[], None]) -> None:
        self._app = make_app(settings)

        def wake() -> None:
            answer()

        self._app.task(name=_TASK, shared=False)(wake)
        # The worker's thread looks the task up in the default app.
        self._app.set_default()
        self._publisher = Publisher(settings, self._app)
        self._to_send: set[str] = set()
        self._asked = threading.Event()
        self._worker: Any = None
        self._consuming = threading.Thread(target=self._consume, name="celery", daemon=True)
        self._queues: set[str] = set()

    @property
    def has_failed(self) -> bool:
        return self._consuming.ident is not None and not self._consuming.is_alive()

    def listen(self, queues: Collection[str]) -> None:
        """Take wake-ups from these queues. Called again and again, as they may change."""
        self._queues = {self._app.conf.task_default_queue, *map(_celery_queue, queues)}
        consumer = getattr(self._worker, "consumer", None)
        if self._consuming.ident is None:
            self._consuming.start()
            threading.Thread(target=self._publish, name="wake-ups", daemon=True).start()
        elif consumer and consumer.task_consumer and _queues_of(consumer) != self._queues:
            consumer.call_soon(self._adjust, consumer)

    def send(self, queues: Collection[str]) -> None:
        if not self._to_send.issuperset(queues):
            self._to_send.update(queues)
            self._asked.set()

    def _consume(self) -> None:
        self._worker = self._app.WorkController(
            pool_cls="solo",
            concurrency=1,
            queues=list(self._queues),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        self._worker.start()

    def _adjust(self, consumer: Any) -> None:
        present = _queues_of(consumer)
        for queue in self._queues - present:
            consumer.add_task_queue(queue)
        for queue in present - self._queues:
            consumer.cancel_task_queue(queue)

    def _publish(self) -> None:
        was_down = False
        while self._asked.wait():
            self._asked.clear()
            # Other threads add to the set meanwhile, so it is emptied by single atomic pops.
            queues = [self._to_send.pop() for _ in range(len(self._to_send))]
            try:
                self._publisher.top_up(queues)
                was_down = False
            except BrokerDown as error:
                if not was_down:
                    log.warning("broker_down", extra={"error": str(error)})
                was_down = True
            time.sleep(0.5 if was_down else _SECONDS_BETWEEN_TOP_UPS)


def _queues_of(consumer: Any) -> set[str]:
    return {queue.name for queue in consumer.task_consumer.queues}


def _celery_queue(queue: str) -> str:
    return f"dispatch.{queue}"
