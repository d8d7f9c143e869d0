"""What a node does on Celery's remote-control commands.

Whoever can reach the broker can send them. So a command is refused unless it is listed here, and none of these runs
code, or tells a setting or a card's data.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from celery.worker.control import Panel

from dispatch.fleet.celery.tasks import CardTask, CardTasks
from dispatch.fleet.node import Node
from dispatch.model import bounds

log = logging.getLogger(__name__)

Reply = dict[str, Any]

_CELERYS_OWN = (
    "ping",
    "clock",
    "heartbeat",
    "enable_events",
    "active_queues",
    "query_task",
    "reserved",
    "scheduled",
    "revoked",
)
_SHOWN_SETTINGS = ("accept_content", "task_serializer", "task_ignore_result", "worker_send_task_events")


class RemoteControl:
    def __init__(self, node: Node, tasks: CardTasks, grace_seconds: float) -> None:
        self._node = node
        self._tasks = tasks
        self._grace_seconds = grace_seconds

    def handlers(self) -> dict[str, Callable[..., Any]]:
        return {
            **{name: partial(_refuse, name) for name in Panel.data},
            **{name: Panel.data[name] for name in _CELERYS_OWN},
            "active": self._active,
            "stats": self._stats,
            "conf": _conf,
            "report": _report,
            "registered": _registered,
            "revoke": self._revoke,
            "terminate": self._revoke,
            "pool_grow": partial(self._resize, 1),
            "pool_shrink": partial(self._resize, -1),
            "shutdown": self._shutdown,
        }

    def _active(self, state: Any, **_: Any) -> Any:
        self._tasks.name_slow_ones()
        return Panel.data["active"](state)

    def _stats(self, state: Any, **_: Any) -> Reply:
        stats: Reply = Panel.data["stats"](state)
        stats["pool"]["max-concurrency"] = self._node.view.slots
        # Celery's own account of the broker has the sentinels' password in it.
        stats["broker"] = {"transport": state.app.broker.scheme, "hostname": state.app.broker_name}
        return stats

    def _revoke(self, state: Any, task_id: str | list[str], **_: Any) -> Reply:
        """A task that Celery knows of is already running, so `terminate` and its signal make no difference."""
        ids = task_id if isinstance(task_id, list) else [task_id]
        tasks = [task for each in ids if (task := self._tasks.get(each))]
        if not tasks:
            # Every node gets the command, so this is no error.
            return {"ok": "nothing revoked: no such task is running on this node"}
        problems = [f"{task.id} {problem}" for task in tasks if (problem := self._cancel_card(task))]
        if problems:
            return _error("; ".join(problems))
        return {"ok": f"revoked {', '.join(task.id for task in tasks)}"}

    def _cancel_card(self, task: CardTask) -> str | None:
        """Returns the problem, if there is one."""
        task.name_if_slow()
        if task.lease is None:
            return "is shared by several cards. Use: dispatch cancel"
        if task.lease.call == "stop":
            return "is stopping the outside work of an attempt that has ended, and cannot be revoked"
        try:
            was_cancelled = self._node.cancel(task.lease, "it was revoked through Celery")
        except Exception:
            # The error may name the store, so it stays out of the reply.
            log.exception("revoke_failed")
            return "could not be revoked. See the node's log"
        if not was_cancelled:
            return "is no longer running its card"
        task.is_revoked = True
        log.info("card_revoked", extra={"run": task.lease.run_id, "card": task.lease.path})
        return None

    def _resize(self, direction: int, state: Any, n: Any = 1, **_: Any) -> Reply:
        if self._node.view.draining:
            return _error("the node is draining")
        if not isinstance(n, int) or n < 1:
            return _error("the number of slots should be a whole number, 1 or more")
        slots = self._node.view.slots + direction * n
        if not 1 <= slots <= bounds.SLOTS:
            return _error(f"a node has 1 to {bounds.SLOTS:,} slots, and this one has {self._node.view.slots}")
        # As in Celery, shrinking lets running work finish.
        self._node.resize(slots, math.inf)
        log.info("resized_remotely", extra={"slots": slots})
        return {"ok": f"the node has {slots} slots"}

    def _shutdown(self, state: Any, **_: Any) -> Reply:
        log.info("shut_down_remotely")
        self._node.drain(self._grace_seconds)
        return {"ok": "draining"}


def _conf(state: Any, **_: Any) -> Reply:
    return {name: state.app.conf[name] for name in _SHOWN_SETTINGS}


def _report(state: Any, **_: Any) -> Reply:
    return {"ok": " ".join(f"{name}:{version(name)}" for name in ("dispatch-fleet", "celery", "kombu"))}


def _registered(state: Any, **_: Any) -> Any:
    # Its arguments would read any attribute of a task.
    return Panel.data["registered"](state)


def _refuse(command: str, state: Any, /, **_: Any) -> Reply:
    # Other Celery workers on the broker say hello when they start, which is no cause for a warning.
    reply = f"a Dispatch node does not take {command}"
    return {"error": reply} if command == "hello" else _error(reply)


def _error(message: str) -> Reply:
    # Most commands are sent without waiting for a reply, so the log has it too.
    log.warning("command_refused", extra={"error": message})
    return {"error": message}
