"""A node: keeps its leases alive, watches for cancels, sweeps, and drains when it is told to."""

import logging
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from dispatch import versions
from dispatch.fleet.abandoned_moves import AbandonedMoves
from dispatch.fleet.calls.call import NodeResources
from dispatch.fleet.calls.writes import CallWriter
from dispatch.fleet.environments import Environment, KeptEnvironments
from dispatch.fleet.roles.role_cache import RoleCache
from dispatch.fleet.scheduler import Scheduler, Work
from dispatch.fleet.ticks import Ticker
from dispatch.fleet.webhooks import WebhookSender
from dispatch.model.errors import StoreUnavailable
from dispatch.model.views.fleet import NodeView
from dispatch.runner.handle import STOP_GRACE_SECONDS
from dispatch.runner.pools import RunnerPools
from dispatch.runner.scratch import remove_abandoned
from dispatch.settings import Settings
from dispatch.store.rows import Lease
from dispatch.store.store import Store

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.15
_LOG_SECONDS = 0.4
_CLEAN_UP_SECONDS = 2
_ABANDONED_FOLDERS_SECONDS = 300
_MOVES_SECONDS = 0.5
_WEBHOOK_SECONDS = 0.5
_OUTAGE_RETRY_SECONDS = 0.2
# How long a draining node waits for the calls that it has interrupted.
_HAND_BACK_SECONDS = STOP_GRACE_SECONDS + 3


class TaskSystem(Protocol):
    """What runs a node's tasks and carries its wake-ups: Celery, or plain threads in `dispatch.testing`."""

    @property
    def has_failed(self) -> bool: ...

    def open(self) -> None: ...

    def start_task(self, work: Work) -> None: ...

    def listen(self, queues: Collection[str]) -> None:
        """Take wake-ups from these queues. Called again and again, as they may change."""

    def wake(self, queues: Collection[str]) -> None: ...

    def close(self) -> None: ...


class Node:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        make_task_system: Callable[["Node"], TaskSystem],
        queues: Sequence[str] = (),
        excluded: Sequence[str] = (),
        *,
        is_local: bool = False,
    ) -> None:
        """A node of the local fleet gives each run the variables that it was submitted with, not its own."""
        host = socket.gethostname()
        self.view = NodeView(
            id=f"{host}-{os.getpid()}-{secrets.token_hex(2)}",
            host=host,
            pid=os.getpid(),
            queues=list(queues),
            excluded=list(excluded),
            slots=settings.slots,
            busy=0,
            draining=False,
            started_at=time.time(),
            unfit={},
            versions=versions.versions(),
            is_local=is_local,
            lease_seconds=settings.lease_seconds,
        )
        self._settings = settings
        # It may read `view` now, and uses the rest of the node only after `open`.
        self._tasks = make_task_system(self)
        # Runners get TERM this long before a lease that was not renewed ends, and KILL halfway there.
        margin = min(settings.lease_seconds / 3, 3)
        self._safe_seconds = settings.lease_seconds - margin
        # The deadline has already passed, so no runner starts before the first renewal.
        self._pools = RunnerPools(grace=margin / 2, deadline=0)
        environments = KeptEnvironments(settings) if is_local else Environment.here(settings)
        self._roles = RoleCache(store, self._pools, environments, self._on_role_prepared)
        resources = NodeResources(
            self.view.id, settings, store, CallWriter(store, self.view.id), self._pools, self._tasks.wake
        )
        self._draining = resources.draining
        self._scheduler = Scheduler(
            resources, self._roles, self.view, self._safe_seconds, self._tasks.start_task
        )
        self._scheduler.slots = settings.slots
        self._webhooks = WebhookSender(settings, store, is_local=is_local)
        self._moves = AbandonedMoves(store, self.view.id, lambda: self._stopped)
        self._ticker = Ticker(
            settings, store, self.view.id, self._tasks.wake, self._draining.is_set, is_local=is_local
        )
        self._store = self._scheduler.store
        # When the grace of a shrink or a drain ends, and the calls that no longer fit are interrupted.
        self._hand_back_at = math.inf
        self._stopped = False
        # Set to have the node look for work at once.
        self._look_now = threading.Event()
        # A renewal also publishes `view`, so this is set when that has changed.
        self._renew_now = threading.Event()

    def run(self) -> bool:
        """Serve until drained. False if the node had to stop by itself."""
        self._renew()
        self._webhooks.start()
        self._tasks.open()
        log.info("node_started", extra={"queues": self.view.queues or "all", "slots": self.view.slots})
        renewal_seconds = min(self._settings.lease_seconds / 5, 2)
        self._repeat(self._renew, renewal_seconds, self._renew_now)
        self._repeat(self._interrupt_unwanted_calls, _TICK_SECONDS)
        self._repeat(self._clean_up, _CLEAN_UP_SECONDS)
        self._repeat(self._remove_abandoned_folders, _ABANDONED_FOLDERS_SECONDS)
        self._repeat(self._moves.finish_moves, _MOVES_SECONDS)
        self._repeat(self._send_logs, _LOG_SECONDS)
        self._repeat(self._check_for_work, _TICK_SECONDS, self._look_now)
        if self._settings.webhook_url:
            self._repeat(self._webhooks.deliver, _WEBHOOK_SECONDS)
        while not self._is_drained():
            if self._tasks.has_failed and not self.view.draining:
                log.error("consumer_failed")
                self.drain(math.inf)
            self._hand_back_excess()
            time.sleep(0.05)
        self._shut_down()
        return not self._tasks.has_failed

    def resize(self, slots: int, grace: float) -> None:
        """Cards beyond the new size may finish within `grace` seconds; then they go back to ready."""
        if slots < self._scheduler.slots or self.view.draining:
            self._hand_back_at = min(self._hand_back_at, time.monotonic() + grace)
        self.view.slots = self._scheduler.slots = 0 if self.view.draining else slots
        self._look_now.set()
        self._renew_now.set()

    def drain(self, grace: float) -> None:
        """Take nothing new, and stop once the cards in hand are finished or handed back."""
        if not self.view.draining:
            # The deadline of an earlier shrink was for the excess only, and must not cut every card short.
            self._hand_back_at = math.inf
        self.view.draining = True
        self._draining.set()
        self.resize(0, grace)

    def look_now(self) -> None:
        self._look_now.set()

    def answer_wake_up(self) -> None:
        self._scheduler.answer_wake_up()

    def cancel(self, lease: Lease, message: str) -> bool:
        """Cancel a card in the store, unless its call has ended. The call is then stopped, as after any cancel."""
        return self._store.cancel(lease, message)

    def _is_drained(self) -> bool:
        # Code in the node itself cannot be killed, so it is waited for only so long.
        is_overdue = time.monotonic() > self._hand_back_at + _HAND_BACK_SECONDS
        return self.view.draining and (self._scheduler.is_idle or is_overdue)

    def _hand_back_excess(self) -> None:
        if self.view.draining:
            excess = list(self._scheduler.held.values())
        else:
            excess = self._scheduler.calls_in_slots[self._scheduler.slots :]
        if not excess and not self.view.draining:
            self._hand_back_at = math.inf
        elif time.monotonic() >= self._hand_back_at:
            for call in excess:
                call.interrupt("drained")

    def _shut_down(self) -> None:
        self._stopped = True
        self._pools.close()
        try:
            self._store.leave()
        except StoreUnavailable as error:
            log.warning("store_unavailable", extra={"error": str(error)})
        self._tasks.close()
        log.info("node_stopped")

    def _repeat(
        self, task: Callable[[], None], seconds: float, sooner: threading.Event | None = None
    ) -> None:
        """Run the task in a thread of its own, again after so many seconds, or at once when `sooner` is set."""

        def loop(event: threading.Event) -> None:
            was_failing = False
            while not self._stopped:
                event.clear()
                try:
                    task()
                    if was_failing:
                        log.info("store_available")
                    was_failing = False
                except StoreUnavailable as error:
                    if not was_failing:
                        log.warning("store_unavailable", extra={"error": str(error)})
                    was_failing = True
                except Exception:
                    log.exception("periodic_task_failed")
                event.wait(min(seconds, _OUTAGE_RETRY_SECONDS) if was_failing else seconds)

        threading.Thread(
            target=loop, args=[sooner or threading.Event()], name=task.__name__, daemon=True
        ).start()

    def _renew(self) -> None:
        calls = list(self._scheduler.held.values())
        self.view.busy = len(self._scheduler.calls_in_slots)
        self.view.unfit = self._roles.unfit()
        renewed = self._store.renew(calls, report_node=not self._stopped)
        valid_until = renewed.leased_at + self._safe_seconds
        runners_may_live_until = valid_until
        for call in calls:
            if call.lease.token in renewed.tokens:
                call.valid_until = valid_until
            elif call.lease.token not in renewed.postponed:
                call.interrupt("lost")
            elif not call.has_ended:
                runners_may_live_until = min(runners_may_live_until, call.valid_until)
        self._pools.extend(runners_may_live_until)
        self._look_now.set()

    def _clean_up(self) -> None:
        self._roles.forget_unused({call.prepared for call in list(self._scheduler.held.values())})
        self._pools.trim(keep=2 * self.view.slots + 8)

    def _remove_abandoned_folders(self) -> None:
        for folder in remove_abandoned():
            log.info("abandoned_folder_removed", extra={"folder": str(folder)})

    def _interrupt_unwanted_calls(self) -> None:
        """Interrupt the calls whose lease is running out, or whose card is no longer running, as after a cancel."""
        calls = list(self._scheduler.held.values())
        if not calls:
            return
        # This comes before the read, which fails while the store is away.
        for call in calls:
            if call.valid_until < time.monotonic():
                call.interrupt("lost")
        wanted = self._store.still_wanted(calls)
        for call in calls:
            # A stop cleans up after a card that is not running, so it is never among the wanted.
            if call.lease.call != "stop" and call.lease.token not in wanted:
                call.interrupt("lost")

    def _send_logs(self) -> None:
        calls = [call for call in list(self._scheduler.held.values()) if call.log.has_new_lines]
        if calls or self._store.has_unsent_logs:
            self._store.send_logs(calls)

    def _check_for_work(self) -> None:
        has_work = self._store.look_for_work(has_free_slot=self._scheduler.free_slots > 0)
        self._ticker.begin(self._store.due_schedules)
        self._tasks.listen(
            [queue for queue in self._store.seen_queues if self.view.slots and self.view.serves(queue)]
        )
        if has_work:
            self._scheduler.tick()

    def _on_role_prepared(self, has_problems: bool) -> None:
        self._look_now.set()
        if has_problems or self.view.unfit:
            self._renew_now.set()
