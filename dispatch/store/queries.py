"""Reading runs, cards, events and logs for people."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, Text, bindparam, case, func, or_, select, type_coerce

from dispatch.model.card import card_id, idempotency_key
from dispatch.model.errors import BadInput, NotFound, unknown_name
from dispatch.model.plan import Origin, role_name, synthesized_origin
from dispatch.model.role import Role
from dispatch.model.states import LEGAL_MOVES, NEEDS_PERSON
from dispatch.model.views import CardView, Event, LogChunk, RunSummary
from dispatch.store.prepared import Prepared
from dispatch.store.records import starts_with
from dispatch.store.results import card_id_at, output_of, replacement_of
from dispatch.store.rows import AnyRow, AnySelect
from dispatch.store.tables import cards, edges, events, lines, logs, runs

_SMALL_OUTPUT_BYTES = 16 * 1024
_FEW_CHILDREN = 200
_MOST_PERSON_PATHS = 1000

_RUNS = select(*(column for column in runs.c if column.name not in ("roles", "origin")))
_STATUS = Prepared(select(runs.c.status).where(runs.c.id == bindparam("id")))
_CARDS = select(
    *(column for column in cards.c if column.name not in ("output", "handle", "checkpoint")),
    *lines.c[
        "role",
        "priority",
        "worker",
        "queue",
        "mode",
        "paid",
        "role_digest",
        "limit_name",
        "concurrency",
        "per_minute",
    ],
    func.length(cards.c.output).label("output_bytes"),
).join_from(cards, lines, lines.c.id == cards.c.line_id)
_SMALL_OUTPUT = case((func.length(cards.c.output) <= _SMALL_OUTPUT_BYTES, cards.c.output)).label("output")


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


def find_card(connection: Connection, run_id: str, path: str) -> int:
    if path.isprintable() and (found := card_id_at(connection, run_id, path)):
        return found
    paths = connection.scalars(
        select(cards.c.path).where(cards.c.run_id == run_id).order_by(cards.c.id).limit(500)
    )
    raise NotFound(unknown_name("stage", path, paths))


def run_with_key(connection: Connection, key: str) -> str | None:
    found: str | None = connection.scalar(select(runs.c.id).where(runs.c.key == key))
    return found


def run_summary(connection: Connection, run_id: str) -> RunSummary:
    if (row := connection.execute(_RUNS.where(runs.c.id == run_id)).first()) is None:
        raise NotFound(f"the run {run_id} is no longer in the store")
    return _summary(row)


def list_runs(
    connection: Connection, status: str | None, search: str, before: float | None, limit: int
) -> list[RunSummary]:
    page = _RUNS.order_by(runs.c.created_at.desc()).limit(limit)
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
            (type_coerce(runs.c.goal, Text), spelt),
        ]
        page = page.where(or_(*(column.icontains(words, autoescape=True) for column, words in places)))
    return [_summary(row) for row in connection.execute(page)]


def roles_of(connection: Connection, run_id: str) -> dict[str, Role]:
    stored = connection.scalar(select(runs.c.roles).where(runs.c.id == run_id)) or {}
    return {key: Role.model_validate(role) for key, role in stored.items()}


def origin_of(connection: Connection, run_id: str) -> Origin:
    return Origin.model_validate(connection.scalar(select(runs.c.origin).where(runs.c.id == run_id)))


def card_rows(
    connection: Connection, *where: ColumnElement[bool], limit: int | None = None, whole: bool = False
) -> Sequence[AnyRow]:
    chosen = _CARDS.add_columns(cards.c.output if whole else _SMALL_OUTPUT).where(*where)
    return connection.execute(chosen.order_by(cards.c.id).limit(limit)).all()


def card_views(connection: Connection, rows: Sequence[AnyRow], *, whole: bool = False) -> list[CardView]:
    dependencies = defaultdict(list)
    for start in range(0, len(rows), 1000):
        links = select(edges.c.card_id, cards.c.path).join_from(
            edges, cards, cards.c.id == edges.c.dependency_id
        )
        for owner, path in connection.execute(
            links.where(edges.c.card_id.in_([row.id for row in rows[start : start + 1000]])).order_by(
                cards.c.id
            )
        ):
            dependencies[owner].append(path)
    return [_card_view(connection, row, dependencies[row.id], whole) for row in rows]


def waiting_for_people(run_id: str) -> list[ColumnElement[bool]]:
    return [cards.c.run_id == run_id, cards.c.state == "waiting", cards.c.waiting_for.in_(NEEDS_PERSON)]


def paths_needing_a_person(connection: Connection, run_id: str) -> list[str]:
    counts = connection.scalar(select(runs.c.counts).where(runs.c.id == run_id))
    if not counts.keys() & NEEDS_PERSON:
        return []
    return list(
        connection.scalars(
            select(cards.c.path)
            .where(*waiting_for_people(run_id))
            .order_by(cards.c.id)
            .limit(_MOST_PERSON_PATHS)
        )
    )


def runs_needing_a_person(connection: Connection) -> list[str]:
    unfinished = (
        select(runs.c.id, runs.c.counts).where(runs.c.finished_at.is_(None)).order_by(runs.c.created_at)
    )
    return [run_id for run_id, counts in connection.execute(unfinished) if counts.keys() & NEEDS_PERSON]


def is_running(connection: Connection, run_id: str) -> bool:
    return _STATUS.rows(connection, id=run_id) == [("running",)]


def event_page(
    connection: Connection, run_id: str, card: int | None, after: int, limit: int, *, story: bool = False
) -> list[Event]:
    """With `story`, the latest events without the routine polls, of which a long wait has thousands."""
    page = (
        select(events, cards.c.path)
        .outerjoin(cards, cards.c.id == events.c.card_id)
        .where(events.c.id > after)
    )
    page = page.where(events.c.run_id == run_id if card is None else events.c.card_id == card)
    if story:
        page = page.where(events.c.kind.not_in(["poll_due", "polled", "still_waiting"]))
    rows = _page(connection, page, events.c.id, limit, story)
    return [
        Event(
            id=row.id,
            run_id=run_id,
            stage=row.path,
            at=row.at,
            kind=row.kind,
            attempt=row.attempt,
            node=row.node,
            detail=row.detail or {},
        )
        for row in rows
    ]


def log_page(connection: Connection, run_id: str, card: int | None, after: int, limit: int) -> list[LogChunk]:
    page = select(logs, cards.c.path).join(cards, cards.c.id == logs.c.card_id).where(logs.c.id > after)
    page = page.where(logs.c.run_id == run_id if card is None else logs.c.card_id == card)
    return [
        LogChunk(id=row.id, stage=row.path, attempt=row.attempt, text=row.text)
        for row in _page(connection, page, logs.c.id, limit, False)
    ]


def _page(
    connection: Connection, page: AnySelect, order: ColumnElement[int], limit: int, newest: bool
) -> Sequence[AnyRow]:
    rows = connection.execute(page.order_by(order.desc() if newest else order).limit(limit)).all()
    return rows[::-1] if newest else rows


def _summary(row: AnyRow) -> RunSummary:
    counts: Counter[str] = Counter()
    for column, number in row.counts.items():
        counts[column if column in LEGAL_MOVES else "waiting"] += number
    return RunSummary(
        run_id=row.id,
        workflow_id=row.workflow_id,
        goal=row.goal,
        status=row.status,
        counts={state: counts[state] for state in LEGAL_MOVES if counts[state]},
        cost_usd=None if row.unknown_cost_attempts and not row.cost_usd else round(row.cost_usd, 10),
        unknown_cost_attempts=row.unknown_cost_attempts,
        budget_usd=row.budget_usd,
        created_at=row.created_at,
        finished_at=row.finished_at,
    )


def _card_view(connection: Connection, row: AnyRow, depends_on: list[str], whole: bool) -> CardView:
    result = row.result or {}
    omitted = not whole and _output_is_large(connection, row)
    is_free = not row.paid or row.dry or result.get("source") == "cache"
    return CardView(
        id=card_id(row.run_id, row.path),
        stage=row.path,
        role=role_name(row.role),
        worker=row.worker,
        queue=row.queue,
        mode="dry-run" if row.dry else row.mode,
        state=row.state,
        waiting_for=row.waiting_for,
        attempt=row.attempt,
        idempotency_key=idempotency_key(row.run_id, row.path, row.attempt),
        instruction=row.spec.get("instruction", ""),
        external_id=row.external_id,
        summary=result.get("summary"),
        output=None if omitted else output_of(connection, row),
        output_omitted=omitted,
        error=row.error,
        artifacts=result.get("artifacts", {}),
        source=result.get("source"),
        synthesized_from=result.get("synthesized_from") or synthesized_origin(row.spec),
        replaced_by=replacement_of(connection, row),
        cost_usd=0.0 if row.cost_usd is None and is_free and not row.children else row.cost_usd,
        depends_on=depends_on,
        children=row.children,
        settled_children=row.children - row.open_children,
        started_at=row.started_at,
        finished_at=row.finished_at,
        message=(row.wait or {}).get("message") or None if row.state == "waiting" else None,
        stopping=row.stop_at is not None,
        stop_report=row.stop_report,
        cursor=row.id,
    )


def _output_is_large(connection: Connection, row: AnyRow) -> bool:
    if not (row.result and row.result["gather"]):
        return bool((row.output_bytes or 0) > _SMALL_OUTPUT_BYTES)
    if row.children > _FEW_CHILDREN:
        return True
    total = select(func.sum(func.length(cards.c.output))).where(
        cards.c.run_id == row.run_id, cards.c.parent_id == row.id
    )
    return bool((connection.scalar(total) or 0) > _SMALL_OUTPUT_BYTES)
