"""`Board.schedules`: registered workflows that start by the clock."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from dispatch import files
from dispatch.board.backend import Backend
from dispatch.board.waker import may_be_alive
from dispatch.model.cron import Cron
from dispatch.model.errors import BadInput, Problem, Refused, check_choice
from dispatch.model.names import registered_name
from dispatch.model.security.callers import Author, name_of
from dispatch.model.values import FileContent, parameter_place
from dispatch.model.views.registry import Overlap, ScheduleView, Tick, WorkflowView
from dispatch.store import fleet_state
from dispatch.store.registry import schedules, workflows
from dispatch.store.registry.schedules import Schedule
from dispatch.store.sql.database import Connection

_NO_NODE = "No node is running, so it cannot tick. Start one with dispatch up or dispatch worker."
_FAILING = "Its last tick could not start a run, and is being tried again."
_OVERDUE = "Its tick is long overdue. A repository may be slow to answer; or see the nodes' logs."
_OVERDUE_SECONDS = 300


class Schedules:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._store = backend.store

    def add(
        self,
        workflow: str,
        *,
        cron: str,
        timezone: str = "UTC",
        parameters: Mapping[str, Any] | None = None,
        name: str | None = None,
        overlap: Overlap = "allow",
    ) -> ScheduleView:
        """Each tick starts the workflow's latest version. `name` is the workflow's, unless it is given.

        If `cron` has both a day of the month and a day of the week, either counts.
        A `file` parameter is read now, and its content is kept.
        """
        from dispatch.fleet.registered import RegisteredWorkflow
        from dispatch.store.blobs import put_spooled

        backend = self._backend
        registered = RegisteredWorkflow.latest(self._store, workflow)
        name = registered_name(workflow if name is None else name, "schedule")
        check_choice("overlap", overlap or "", get_args(Overlap))
        with self._store.read() as connection:
            when = Cron.parse(cron, timezone, self._store.now(connection))
        # This is what a tick will do, so what would fail at night fails now.
        environment = backend.environments.for_schedule(registered)
        compiled = registered.compile(
            backend.settings, environment, _with_content(registered.view, parameters or {})
        )
        put_spooled(self._store, compiled.bundle.blobs)
        origin = compiled.plan.origin
        backend.waker.replace_stale_fleet()
        with self._store.write() as transaction:
            workflows.lock(transaction, workflow)
            # It may have been removed meanwhile.
            workflows.view_of(transaction.connection, workflow)
            is_added = schedules.add(
                transaction,
                name=name,
                workflow=workflow,
                cron=when.expression,
                timezone=timezone,
                parameters={"values": origin.given_values, "sent_files": origin.sent_files},
                overlap=overlap,
                created_by=name_of(None),
                next_at=when.after(transaction.now),
            )
        if not is_added:
            raise Refused(
                f'there is a schedule "{name}" already. Remove it, or give this one its own --name.'
            )
        backend.waker.ensure_fleet()
        return self.get(name)

    def all(self) -> list[ScheduleView]:
        """Every schedule, with its last and its next tick."""
        with self._store.read() as connection:
            return self._views(connection, schedules.all_schedules(connection))

    def get(self, name: str) -> ScheduleView:
        """One schedule. Raises NotFound."""
        with self._store.read() as connection:
            return self._views(connection, [schedules.named(connection, name)])[0]

    def ticks(self, name: str, *, limit: int = 20) -> list[Tick]:
        """What became of its latest ticks, newest first. The last 1,000 are kept."""
        with self._store.read() as connection:
            return schedules.latest_ticks(connection, schedules.named(connection, name), limit)

    def pause(self, name: str) -> ScheduleView:
        """No run starts after this has returned. Those that have started go on."""
        with self._store.write() as transaction:
            schedules.set_paused(transaction, schedules.named(transaction.connection, name, lock=True), True)
        return self.get(name)

    def resume(self, name: str, *, by: Author = None) -> ScheduleView:
        """The ticks that came while it was paused are not made up for."""
        self._backend.waker.replace_stale_fleet()
        with self._store.write() as transaction:
            schedule = schedules.named(transaction.connection, name, lock=True)
            schedules.set_paused(transaction, schedule, False)
            now = transaction.now
            if schedule.paused and schedule.next_at <= now:
                cron = Cron(schedule.cron, schedule.timezone)
                why = f"it was paused until {name_of(by)} resumed it at {cron.spell(now)}"
                tick = Tick(due_at=schedule.next_at, at=now, outcome="skipped", why=why)
                schedules.record_tick(transaction, schedule, tick, cron.after(now))
        self._backend.waker.ensure_fleet()
        return self.get(name)

    def remove(self, name: str) -> None:
        """Its runs stay."""
        with self._store.write() as transaction:
            schedules.remove(transaction, schedules.named(transaction.connection, name, lock=True))

    def _views(self, connection: Connection, found: list[Schedule]) -> list[ScheduleView]:
        now = self._store.now(connection)
        nodes = fleet_state.live_nodes(connection, now)
        has_node = any(map(may_be_alive, nodes)) or self._backend.waker.is_local_fleet_up()
        views = []
        for schedule in found:
            last_tick = next(iter(schedules.latest_ticks(connection, schedule, 1)), None)
            view = ScheduleView(
                name=schedule.name,
                workflow=schedule.workflow,
                cron=schedule.cron,
                timezone=schedule.timezone,
                meaning=Cron(schedule.cron, schedule.timezone).meaning,
                parameters=schedule.parameters["values"],
                overlap=schedule.overlap,
                paused=schedule.paused,
                next_at=None if schedule.paused else schedule.next_at,
                last_tick=last_tick,
                created_by=schedule.created_by,
                stalled=_why_stalled(schedule, last_tick, now, has_node=has_node),
            )
            views.append(view)
        return views


def _why_stalled(schedule: Schedule, last_tick: Tick | None, now: float, *, has_node: bool) -> str | None:
    if schedule.paused:
        return None
    if not has_node:
        return _NO_NODE
    if last_tick and last_tick.outcome == "retrying":
        return _FAILING
    return _OVERDUE if schedule.next_at < now - _OVERDUE_SECONDS else None


def _with_content(workflow: WorkflowView, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A tick may happen on any machine, so a file's content is kept in place of its path."""
    given = dict(parameters)
    for parameter in workflow.parameters:
        value = given.get(parameter.name)
        if parameter.types == ["file"] and isinstance(value, str | PathLike):
            path = Path(value).expanduser()
            if path.is_dir():
                message = (
                    "a schedule cannot keep a folder. Make it the parameter's default, and register again."
                )
                raise BadInput(Problem(message, place=parameter_place(parameter.name)))
            given[parameter.name] = FileContent(path.name, files.read_bytes(path))
    return given
