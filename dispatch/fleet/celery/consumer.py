"""The part of a node's Celery worker that talks to the broker. All of it runs in one thread."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery import bootsteps
from celery.worker import consumer, loops, state

from dispatch.fleet.celery.app import RECONNECT, WAKE_UP

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_EVENTS = 0.1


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


class TaskEvents(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = (consumer.Events,)
    _timer: Any = None

    def include_if(self, parent: "NodeConsumer") -> bool:
        return bool(parent.app.conf.worker_send_task_events)

    def start(self, parent: "NodeConsumer") -> None:
        self._timer = parent.timer.call_repeatedly(
            _SECONDS_BETWEEN_EVENTS, parent.hooks.send_events, (parent.event_dispatcher,)
        )

    def stop(self, parent: "NodeConsumer") -> None:
        if self._timer:
            self._timer.cancel()


class NodeConsumer(consumer.Consumer):  # type: ignore[misc]
    class Blueprint(consumer.Consumer.Blueprint):  # type: ignore[misc]
        default_steps = (
            consumer.Connection,
            consumer.Events,
            consumer.Heart,
            consumer.Tasks,
            TaskEvents,
            ListedCommands,
            "celery.worker.consumer.consumer:Evloop",
        )

    def __init__(self, *arguments: Any, worker_options: dict[str, Any], **options: Any) -> None:
        self.hooks: Hooks = worker_options["hooks"]
        self._is_broker_down = False
        super().__init__(*arguments, worker_options=worker_options, **options)

    def create_task_handler(self) -> Callable[[Any], None]:
        """Every message counts as a wake-up. Its body is never read, so it can run no task, callback or chain."""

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

    def ensure_connected(self, connection: Any) -> Any:
        """Celery's own waits longer after each try, up to 32 s."""
        connection.ensure_connection(self._on_connect_error, **RECONNECT)
        if self._is_broker_down:
            log.info("broker_back")
        self._is_broker_down = False
        return connection

    def on_close(self) -> None:
        """Celery's own drops the tasks that came from the lost connection. None of ours did."""

    def _on_connect_error(self, error: Exception, _: float) -> None:
        if not self._is_broker_down:
            log.warning("broker_down", extra={"broker": self.app.broker_name, "error": str(error)})
        self._is_broker_down = True


def _copy_requests(requests: Any) -> set[Any]:
    """Pool threads change Celery's weak sets while it reads them. A dict can be copied in one step."""
    return {request for request in list(state.requests.values()) if request in requests}
