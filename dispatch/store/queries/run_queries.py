"""Finds and lists runs."""

import json
import re
from collections import Counter
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    bindparam,
    false,
    or_,
    select,
    type_coerce,
)

from dispatch.model.errors import BadInput, NotFound, unknown_name
from dispatch.model.states import LEGAL_MOVES, NEEDS_PERSON
from dispatch.model.times import Period
from dispatch.model.views.runs import RerunReport, RunSummary
from dispatch.model.wording.money import known_usd
from dispatch.store.records import starts_with
from dispatch.store.rows import AnyRow
from dispatch.store.sql.statements import CompiledStatement
from dispatch.store.tables import runs

if TYPE_CHECKING:
    from dispatch.model.contract.role import Role
    from dispatch.model.workflow.plan import Origin


def waits_for(*reasons: str) -> ColumnElement[bool]:
    """Runs with a card that waits for one of these. Those of a run that has moved wait in its new store."""
    # A run's counts name a reason only while a card waits for it.
    is_named = or_(*(type_coerce(runs.c.counts, Text).contains(f'"{reason}"') for reason in reasons))
    return is_named & (runs.c.status != "moved")


RUN_NEEDS_PERSON = waits_for(*NEEDS_PERSON)

_RUNS = select(*(column for column in runs.c if column.name not in ("roles", "origin")))
_STATUS = CompiledStatement(select(runs.c.status).where(runs.c.id == bindparam("id")))


def find_run(connection: Connection, name: str) -> str:
    """The id of the run with this id or unique prefix, or of the `last` one."""
    if name == "last":
        if newest := connection.scalar(select(runs.c.id).order_by(runs.c.created_at.desc()).limit(1)):
            return str(newest)
        raise NotFound("there are no runs yet. Start one with: dispatch submit WORKFLOW --map MAP")
    if not name.isascii() or not name.isprintable() or not name:
        raise NotFound(f"unknown run {name!r}")
    if connection.scalar(select(runs.c.id).where(runs.c.id == name)):
        return name
    matches = connection.scalars(
        select(runs.c.id)
        .where(or_(starts_with(runs.c.id, name), starts_with(runs.c.id, f"run_{name}")))
        .limit(6)
    ).all()
    if len(matches) > 1:
        raise BadInput(f'"{name}" is the start of several runs: {", ".join(matches)}')
    if not matches:
        recent = connection.scalars(select(runs.c.id).order_by(runs.c.created_at.desc()).limit(5))
        raise NotFound(unknown_name("run", name, recent))
    return str(matches[0])


def run_with_key(connection: Connection, key: str) -> str | None:
    found: str | None = connection.scalar(select(runs.c.id).where(runs.c.key == key))
    return found


def run_summary(connection: Connection, run_id: str) -> RunSummary:
    if (row := connection.execute(_RUNS.where(runs.c.id == run_id)).first()) is None:
        raise NotFound(f"the run {run_id} is no longer in the store")
    return _summary(row)


def list_runs(
    connection: Connection,
    *,
    status: str | None,
    workflow: str | None,
    search: str,
    submitted: Period,
    before: float | None,
    limit: int | None,
) -> list[RunSummary]:
    page = _RUNS.where(*within(runs.c.created_at, submitted)).order_by(runs.c.created_at.desc()).limit(limit)
    if workflow is not None:
        page = page.where(of_workflow(workflow))
    if status:
        page = page.where(runs.c.status == status)
    if before is not None:
        page = page.where(runs.c.created_at < before)
    if search:
        # The goal is stored as JSON, so it is searched for in that spelling.
        spelt = json.dumps(search)[1:-1]
        places = [
            (runs.c.id, spelt),
            (runs.c.workflow_id, search.replace("\0", "")),
            (runs.c.registered_as, spelt),
            (type_coerce(runs.c.goal, Text), spelt),
        ]
        page = page.where(or_(*(column.icontains(words, autoescape=True) for column, words in places)))
    return [_summary(row) for row in connection.execute(page)]


def within(moment: ColumnElement[float], period: Period) -> list[ColumnElement[bool]]:
    conditions = []
    if period.since is not None:
        conditions.append(moment >= period.since)
    if period.until is not None:
        conditions.append(moment < period.until)
    return conditions


def of_workflow(workflow: str) -> ColumnElement[bool]:
    # No stored name has a NUL or half a character, and the drivers would raise for them.
    if re.search("[\0\ud800-\udfff]", workflow):
        return false()
    return or_(runs.c.workflow_id == workflow, runs.c.registered_as == workflow)


def roles_of(connection: Connection, run_id: str) -> dict[str, "Role"]:
    # These models load pydantic, which most reads do not need.
    from dispatch.model.contract.role import Role

    stored = connection.scalar(select(runs.c.roles).where(runs.c.id == run_id)) or {}
    return {key: Role.model_validate(role) for key, role in stored.items()}


def origin_of(connection: Connection, run_id: str) -> "Origin":
    from dispatch.model.workflow.plan import Origin

    return Origin.model_validate(connection.scalar(select(runs.c.origin).where(runs.c.id == run_id)))


def rerun_of(connection: Connection, run_id: str) -> RerunReport | None:
    origin = connection.scalar(select(runs.c.origin).where(runs.c.id == run_id)) or {}
    return RerunReport.from_stored(origin["rerun"]) if origin.get("rerun") else None


def parameters_of(connection: Connection, run_id: str) -> dict[str, Any]:
    origin = connection.scalar(select(runs.c.origin).where(runs.c.id == run_id))
    return dict(origin.get("parameters", {}))


def runs_needing_a_person(connection: Connection, after: str | None, limit: int | None) -> list[str]:
    """Oldest first, from the one that follows the run `after`."""
    page = select(runs.c.id).where(RUN_NEEDS_PERSON).order_by(runs.c.created_at, runs.c.id).limit(limit)
    if after is not None:
        created_at = run_summary(connection, after).created_at
        # Runs may be submitted at the same moment, so the id breaks ties.
        page = page.where(
            runs.c.created_at >= created_at, or_(runs.c.created_at > created_at, runs.c.id > after)
        )
    return list(connection.scalars(page))


def has_moved(connection: Connection, run_id: str) -> bool:
    return _STATUS.rows(connection, id=run_id) == [("moved",)]


def is_running(connection: Connection, run_id: str) -> bool:
    return _STATUS.rows(connection, id=run_id) == [("running",)]


def _summary(row: AnyRow) -> RunSummary:
    counts: Counter[str] = Counter()
    for name, number in row.counts.items():
        # Waiting cards are counted under their reason for waiting.
        state = name if name in LEGAL_MOVES else "waiting"
        counts[state] += number
    return RunSummary(
        run_id=row.id,
        workflow_id=row.workflow_id,
        goal=row.goal,
        status=row.status,
        counts={state: counts[state] for state in LEGAL_MOVES if counts[state]},
        cost_usd=known_usd(row.cost_usd, has_unknown=row.unknown_cost_attempts > 0),
        unknown_cost_attempts=row.unknown_cost_attempts,
        budget_usd=row.budget_usd,
        created_at=row.created_at,
        finished_at=row.finished_at,
        submitted_by=row.submitted_by,
        registered_as=row.registered_as,
        version=row.version,
    )
