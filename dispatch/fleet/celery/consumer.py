"""The part of a node's Celery worker that talks to the broker. All of it runs in one thread."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery import bootsteps
from celery.worker import consumer, loops, state

from dispatch.fleet.celery.app import RECONNECT, RECONNECT_SECONDS, WAKE_UP, describe, drop

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_EVENTS = 0.1
_SECONDS_BETWEEN_CHECKS = 2


@dataclass(frozen=True)
class Hooks:
    # Is given the function that acknowledges the message, which any thread may call.
    on_wake_up: Callable[[Callable[[], None]], None]
    # Is given the dispatcher to send them with.
    send_events: Callable[[Any], None]
    commands: dict[str, Callable[..., Any]]


class ListedCommands(consumer.Control):  # type: ignore[misc]
    def __init__(self, parent: "NodeConsumer", **options: Any) -> None:
        super().__init__(parent, **options)
        self.box.node.handlers = parent.hooks.commands
        self.box.node.state.tset = _copy_requests


class Timers(bootsteps.StartStopStep):  # type: ignore[misc]
    """What is repeated while the broker is connected. The folder broker needs none of it."""

    requires = (consumer.Events, consumer.Tasks)
    _entries: tuple[Any, ...] = ()

    def include_if(self, parent: "NodeConsumer") -> bool:
        return parent.app.broker is not None

    def start(self, parent: "NodeConsumer") -> None:
        repeat = parent.timer.call_repeatedly
        self._entries = (
            repeat(_SECONDS_BETWEEN_EVENTS, parent.hooks.send_events, (parent.event_dispatcher,)),
            repeat(_SECONDS_BETWEEN_CHECKS, parent.check_connection),
        )

    def stop(self, parent: "NodeConsumer") -> None:
        for entry in self._entries:
            entry.cancel()


class NodeConsumer(consumer.Consumer):  # type: ignore[misc]
    connection: Any
    event_dispatcher: Any

    class Blueprint(consumer.Consumer.Blueprint):  # type: ignore[misc]
        default_steps = (
            consumer.Connection,
            consumer.Events,
            consumer.Heart,
            consumer.Tasks,
            Timers,
            ListedCommands,
            "celery.worker.consumer.consumer:Evloop",
        )

    def __init__(self, *arguments: Any, worker_options: dict[str, Any], **options: Any) -> None:
        self.hooks: Hooks = worker_options["hooks"]
        self._is_broker_down = False
        super().__init__(*arguments, worker_options=worker_options, **options)

    def create_task_handler(self) -> Callable[[Any], None]:
        """Every message counts as a wake-up. Its body is never read, so it can run no task, callback or chain."""
        # When a connection is lost, kombu would try to put back the wake-up in hand, and then dump it to a file.
        self.task_consumer.channel.do_restore = False

        def on_message(message: Any) -> None:
            if message.headers.get("task") != WAKE_UP:
                log.warning("task_refused", extra={"error": "a node runs only the cards in its store"})

            def acknowledge() -> None:
                self.call_soon_ack(message.ack_log_error, log, self.connection_errors + self.channel_errors)

            self.hooks.on_wake_up(acknowledge)

        return on_message

    def loop(self, *arguments: Any) -> None:
        try:
            (loops.asynloop if self.hub else loops.synloop)(*arguments)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            # kombu raises these on what is not a message at all, and Celery would stop for good.
            raise ConnectionError(f"the broker sent something unreadable: {error!r}") from error

    def check_connection(self) -> None:
        """Raises a connection error if Redis is silent. RabbitMQ has heartbeats for that.

        A machine that dies closes no socket, so the node would otherwise miss a failover.
        """
        if not self.app.broker.is_rabbitmq:
            with self.connection.default_channel.conn_or_acquire() as client:
                client.ping()
        if self._is_broker_down:
            log.info("broker_back")
        self._is_broker_down = False

    def ensure_connected(self, connection: Any) -> Any:
        """Celery's own waits longer after each try, up to 32 s."""
        return connection.ensure_connection(lambda error, _: self._log_outage(error), **RECONNECT)

    def on_connection_error_before_connected(self, error: Exception) -> None:
        self._log_outage(error)
        # A refusal, such as of a password, comes at once and would make a busy loop.
        time.sleep(RECONNECT_SECONDS)

    def on_connection_error_after_connected(self, error: Exception) -> None:
        """Celery's own logs every try, and meanwhile sets a timeout for all of the process's new sockets."""
        connections = [self.connection]
        if self.event_dispatcher:
            connections.append(self.event_dispatcher.connection)
            self.event_dispatcher.disable()
        self.connection = self.event_dispatcher = None
        for connection in connections:
            drop(connection)
        self.on_connection_error_before_connected(error)

    def on_close(self) -> None:
        """Celery's own drops the tasks that came from the lost connection. None of ours did."""

    def _log_outage(self, error: Exception) -> None:
        if not self._is_broker_down:
            log.warning("broker_down", extra={"broker": self.app.broker_name, "error": describe(error)})
        self._is_broker_down = True


def _copy_requests(requests: Any) -> set[Any]:
    """Pool threads change Celery's weak sets while it reads them. A dict can be copied in one step."""
    return {request for request in list(state.requests.values()) if request in requests}
