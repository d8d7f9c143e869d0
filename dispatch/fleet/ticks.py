"""Starts the runs of schedules that are due. Every node does, and the store lets one of them have each tick."""

import logging
import threading
from collections.abc import Callable, Collection

from dispatch.fleet.environments import FALLBACK, Environment, KeptEnvironments
from dispatch.model.cron import Cron
from dispatch.model.errors import DispatchError, StoreUnavailable
from dispatch.model.names import new_run_id
from dispatch.model.views.registry import Tick, TickOutcome
from dispatch.model.workflow.plan import Plan, as_given
from dispatch.settings import Settings
from dispatch.store.blobs import put_spooled
from dispatch.store.moves import creation
from dispatch.store.registry import schedules
from dispatch.store.registry.schedules import Schedule
from dispatch.store.store import Store

log = logging.getLogger(__name__)

# A tick that is later than this starts only if it is the last that is due.
LATE_SECONDS = 300
_SHORTEST_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 300


class Ticker:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        node_id: str,
        wake: Callable[[Collection[str]], None],
        is_stopping: Callable[[], bool],
        *,
        is_local: bool,
    ) -> None:
        self._settings = settings
        self._store = store
        self._node_id = node_id
        self._wake = wake
        self._is_stopping = is_stopping
        self._is_local = is_local
        self._environments = KeptEnvironments(settings)
        self._in_hand: set[int] = set()

    def begin(self, schedule_ids: Collection[int]) -> None:
        """Each gets a thread, so that a repository that is slow to fetch holds up no other."""
        for schedule_id in set(schedule_ids) - self._in_hand:
            self._in_hand.add(schedule_id)
            threading.Thread(target=self._catch_up, args=[schedule_id], name="schedule", daemon=True).start()

    def tick(self, schedule_id: int) -> bool:
        """Deal with the schedule's next tick. False if none is due, or another node has it."""
        with self._store.write() as transaction:
            now = transaction.now
            schedule = schedules.claim(transaction, schedule_id, self._settings.lease_seconds)
            if schedule is None:
                return False
            retrying = schedules.retrying_tick(transaction.connection, schedule)
        cron = Cron(schedule.cron, schedule.timezone)
        if schedule.moved_at > now + schedules.SET_BACK_SECONDS:
            why = (
                f"the store's clock was set back from {cron.spell(schedule.moved_at)}, so it goes on from now"
            )
            self._pass_over(schedule, "skipped", why, cron.after(now))
        elif (first_to_start := _first_to_start(cron, schedule.next_at, now)) > schedule.next_at:
            span = f"the ticks from this one until {cron.spell(first_to_start)}"
            if retrying:
                self._pass_over(schedule, "failed", f"gave up {span}: {retrying.why}", first_to_start)
            else:
                self._pass_over(schedule, "missed", f"no node was there in time for {span}", first_to_start)
        elif earlier := self._overlapped_run(schedule):
            self._pass_over(schedule, "skipped", f"{earlier} has not ended", cron.after(schedule.next_at))
        else:
            self._start(schedule, cron, retrying)
        return True

    def _catch_up(self, schedule_id: int) -> None:
        try:
            while not self._is_stopping() and self.tick(schedule_id):
                pass
        except StoreUnavailable:
            # The tick is still due when the store is back.
            pass
        except Exception:
            log.exception("schedule_failed")
        finally:
            self._in_hand.discard(schedule_id)

    def _overlapped_run(self, schedule: Schedule) -> str | None:
        if schedule.overlap == "allow":
            return None
        with self._store.read() as connection:
            return schedules.unfinished_run(connection, schedule)

    def _start(self, schedule: Schedule, cron: Cron, retrying: Tick | None) -> None:
        run_id = new_run_id()
        try:
            plan, budget_usd = self._prepare(schedule, run_id)
        except StoreUnavailable:
            raise
        except Exception as error:
            why = str(error) if isinstance(error, DispatchError) else repr(error)
            self._try_later(schedule, cron, retrying, self._settings.scrubber().prose(why))
            return
        with self._store.write(run_id, node=self._node_id) as transaction:
            tick = Tick(due_at=schedule.next_at, at=transaction.now, outcome="started", run_id=run_id)
            if is_ours := schedules.record_tick(transaction, schedule, tick, cron.after(schedule.next_at)):
                creation.create_run(transaction, run_id, plan, None, budget_usd)
        if not is_ours:
            self._environments.forget(run_id)
            return
        log.info("tick_started", extra={"schedule": schedule.name, "run": run_id})
        self._wake(transaction.woken_queues)

    def _prepare(self, schedule: Schedule, run_id: str) -> tuple[Plan, float | None]:
        """Keep what the run needs before its cards are stored. Returns its plan and its budget."""
        # This imports the compiler, which a node without schedules does not need.
        from dispatch.fleet.registered import RegisteredWorkflow

        workflow = RegisteredWorkflow.latest(self._store, schedule.workflow)
        registered = self._environments.of_workflow(schedule.workflow)
        environment = registered or self._own_environment()
        if self._is_local:
            workflow.require_variables(environment)
        given = as_given(**schedule.parameters, read_blob=workflow.read_blob)
        compiled = workflow.compile(self._settings, environment, given)
        compiled.plan.submitted_by = schedule.submitter
        put_spooled(self._store, compiled.bundle.blobs)
        # A node that was started by hand does this too, as the local fleet may take the run's cards.
        if registered or self._is_local:
            self._environments.keep(run_id, environment)
        return compiled.plan, workflow.definition.budget_usd

    def _own_environment(self) -> Environment:
        return self._environments.load(FALLBACK) if self._is_local else Environment.here(self._settings)

    def _try_later(self, schedule: Schedule, cron: Cron, retrying: Tick | None, why: str) -> None:
        """The error may be temporary, so the tick stays due until it is too late, as if no node had been there."""
        with self._store.write() as transaction:
            now = transaction.now
            failing_since = retrying.at if retrying else now
            pause = min(max(now - failing_since, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            tick = Tick(due_at=schedule.next_at, at=failing_since, outcome="retrying", why=why)
            # The pause must not delay the next tick.
            is_ours = schedules.record_failed_try(
                transaction, schedule, tick, min(now + pause, cron.after(now))
            )
        if is_ours:
            log.warning("tick_retrying", extra={"schedule": schedule.name, "why": why})

    def _pass_over(self, schedule: Schedule, outcome: TickOutcome, why: str, next_at: float) -> None:
        with self._store.write() as transaction:
            tick = Tick(due_at=schedule.next_at, at=transaction.now, outcome=outcome, why=why)
            is_ours = schedules.record_tick(transaction, schedule, tick, next_at)
        if is_ours:
            log.warning(f"tick_{outcome}", extra={"schedule": schedule.name, "why": why})


def _first_to_start(cron: Cron, due_at: float, now: float) -> float:
    """Of the ticks from `due_at` on, the first that is not too late, or else the last that is due."""
    if now - due_at <= LATE_SECONDS:
        return due_at
    return min(cron.after(now - LATE_SECONDS), cron.last_until(now, due_at))
