"""What was spent, and when: sums over the events `charged` and `cost_unknown`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Subquery,
    cast,
    func,
    literal_column,
    select,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import JSONB

from dispatch.model.errors import NotFound, unknown_name
from dispatch.model.names import role_name
from dispatch.model.times import Period
from dispatch.store.queries.run_queries import of_workflow, within
from dispatch.store.rows import AnyRow
from dispatch.store.tables import cards, events, lines, runs

_MOST_WORKFLOWS_COMPARED = 500


class Entry(NamedTuple):
    """A part of a run's cost. Several may have the same run, role and model."""

    run_id: str
    workflow_id: str
    role: str | None
    model: str | None
    usd: float = 0
    is_estimated: bool = False
    unknown_attempts: int = 0


class Spending:
    """Within a period, of all runs or of those that `run_id` and `workflow` choose."""

    def __init__(
        self, connection: Connection, period: Period, run_id: str | None, workflow: str | None
    ) -> None:
        self._connection = connection
        self._period = period
        self._run_id = run_id
        self._chosen_runs = [] if run_id is None else [runs.c.id == run_id]
        if workflow is not None:
            _refuse_unknown_workflow(connection, workflow)
            self._chosen_runs.append(of_workflow(workflow))

    def entries(self) -> list[Entry]:
        unknown = list(self._unknown_costs(self._period))
        unknown_until_now = unknown
        if self._period.until is not None:
            unknown_until_now = list(self._unknown_costs(Period(since=self._period.since)))
        return [*self._charges(), *unknown, *self._unknown_costs_without_events(unknown_until_now)]

    def _charges(self) -> Iterator[Entry]:
        charges = self._events_of("charged", self._period)
        detail = charges.c.detail
        # The charges of format 0001 do not name their role.
        role_of_card = select(lines.c.role).where(
            cards.c.id == charges.c.card_id, lines.c.id == cards.c.line_id
        )
        role = func.coalesce(detail["role"].as_string(), role_of_card.scalar_subquery())
        estimated = detail["estimated"].as_boolean()
        for row in self._sums(charges, detail["usd"].as_float(), role=role, estimated=estimated):
            yield Entry(
                row.run_id, row.workflow_id, role_name(row.role or ""), row.model, row.total, row.estimated
            )

    def _unknown_costs(self, period: Period) -> Iterator[Entry]:
        unknown = self._events_of("cost_unknown", period)
        detail = unknown.c.detail
        for row in self._sums(unknown, detail["attempts"].as_integer(), role=detail["role"].as_string()):
            yield Entry(row.run_id, row.workflow_id, row.role, row.model, unknown_attempts=row.total)

    def _unknown_costs_without_events(self, recorded: list[Entry]) -> Iterator[Entry]:
        """Format 0001 only counted them on the run. They are dated when it was submitted."""
        counted = select(*runs.c["id", "workflow_id", "unknown_cost_attempts"]).where(
            *self._chosen_runs, *within(runs.c.created_at, self._period), runs.c.unknown_cost_attempts > 0
        )
        with_events: Counter[str] = Counter()
        for entry in recorded:
            with_events[entry.run_id] += entry.unknown_attempts
        for run_id, workflow_id, attempts in self._connection.execute(counted):
            if rest := attempts - with_events[run_id]:
                yield Entry(run_id, workflow_id, None, None, unknown_attempts=rest)

    def _sums(
        self, source: Subquery, amount: ColumnElement[Any], **keys: ColumnElement[Any]
    ) -> Iterator[AnyRow]:
        """The `total` of an amount in these events, by run, model and the other keys."""
        keys |= {"run_id": source.c.run_id, "model": source.c.detail["model"].as_string()}
        columns = [column.label(name) for name, column in keys.items()]
        each = select(*columns, amount.label("amount")).subquery()
        groups = [each.c[name] for name in keys]
        sums = select(*groups, func.sum(each.c.amount).label("total")).group_by(*groups).subquery()
        # The join also leaves out the events of a run that is half imported, or half pruned.
        of_runs = select(sums, runs.c.workflow_id).join_from(sums, runs, runs.c.id == sums.c.run_id)
        return iter(self._connection.execute(of_runs.where(*self._chosen_runs)))

    def _events_of(self, kind: str, period: Period) -> Subquery:
        """Their `run_id`, `card_id` and `detail`, whose fields SQL can read."""
        chosen = select(events.c.run_id, events.c.card_id).where(*within(events.c.at, period))
        if self._run_id is None:
            # The index `events_of_costs` is partial, so the kind must be in the query's text.
            chosen = chosen.where(events.c.kind == literal_column(f"'{kind}'"))
        else:
            # Adding nothing to the kind makes the database use the run's index, and not that of all costs.
            chosen = chosen.where(events.c.kind.concat("") == kind, events.c.run_id == self._run_id)
        if self._connection.dialect.name == "sqlite":
            return chosen.add_columns(type_coerce(events.c.detail, JSON).label("detail")).subquery()
        # With an offset, PostgreSQL parses each detail once, and not again for each field.
        return chosen.add_columns(cast(events.c.detail, JSONB).label("detail")).offset(0).subquery()


def _refuse_unknown_workflow(connection: Connection, workflow: str) -> None:
    """A misspelt name would seem to have cost nothing."""
    if connection.scalar(select(runs.c.id).where(of_workflow(workflow)).limit(1)) is None:
        known = connection.scalars(select(runs.c.workflow_id).distinct().limit(_MOST_WORKFLOWS_COMPARED))
        raise NotFound(unknown_name("workflow", workflow, known))
