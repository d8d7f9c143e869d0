"""Finds and lists cards, and makes their views."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    case,
    func,
    literal_column,
    or_,
    select,
    union_all,
)

from dispatch.model.contract.card import card_id, idempotency_key
from dispatch.model.errors import NotFound, unknown_name
from dispatch.model.names import role_name
from dispatch.model.states import LEGAL_MOVES, NEEDS_PERSON, UNFINISHED
from dispatch.model.views.cards import CardView, Error
from dispatch.model.workflow.spec import Spec, approvers_of, synthesized_origin
from dispatch.store.dataflow import gathering
from dispatch.store.dataflow.results import card_id_at, replacement_of
from dispatch.store.queries import searching
from dispatch.store.queries.run_queries import RUN_NEEDS_PERSON
from dispatch.store.records import starts_with
from dispatch.store.rows import AnyRow
from dispatch.store.sql.statements import among
from dispatch.store.tables import cards, edges, full_path, lines, runs

if TYPE_CHECKING:
    pass


_SMALL_OUTPUT_BYTES = 16 * 1024
_FEW_CHILDREN = 200
_MOST_PERSON_PATHS = 1000
_IDS_PER_QUERY = 1000
# A card, with the settings of its card group: the cards of one run, role and priority, in the table `lines`.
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


def find_card(connection: Connection, run_id: str, path: str) -> int:
    if path.isprintable() and (found := card_id_at(connection, run_id, path)):
        return found
    paths = connection.scalars(
        select(cards.c.path).where(cards.c.run_id == run_id).order_by(cards.c.id).limit(500)
    )
    raise NotFound(unknown_name("stage", path, paths))


def card_rows(
    connection: Connection, *where: ColumnElement[bool], limit: int | None = None, whole: bool = False
) -> Sequence[AnyRow]:
    """Oldest first. Unless `whole`, a large output is not read."""
    chosen = _CARDS.add_columns(cards.c.output if whole else _SMALL_OUTPUT).where(*where)
    return connection.execute(chosen.order_by(cards.c.id).limit(limit)).all()


def card_at(connection: Connection, run_id: str, path: str, *, whole: bool = False) -> AnyRow:
    (row,) = card_rows(connection, cards.c.id == find_card(connection, run_id, path), whole=whole)
    return row


def cards_with_ids(connection: Connection, ids: Sequence[int]) -> list[AnyRow]:
    return [row for batch in _batches(ids) for row in card_rows(connection, cards.c.id.in_(batch))]


def stage_rows(connection: Connection, run_id: str) -> Sequence[AnyRow]:
    return card_rows(connection, cards.c.run_id == run_id, cards.c.parent_id == 0)


def stage_dependencies(connection: Connection, run_id: str) -> dict[str, list[str]]:
    """For each of a run's stages, those that it depends on. Both are in the order in which they were stored."""
    is_stage = (cards.c.run_id == run_id, cards.c.parent_id == 0)
    stages = select(cards.c.id, cards.c.path).where(*is_stage).order_by(cards.c.id)
    paths = dict(connection.execute(stages).all())
    dependencies: dict[str, list[str]] = {path: [] for path in paths.values()}
    links = select(edges).where(*is_stage, edges.c.card_id == cards.c.id).order_by(edges.c.dependency_id)
    for dependent_id, dependency_id in connection.execute(links):
        dependencies[paths[dependent_id]].append(paths[dependency_id])
    return dependencies


def stages_with_errors(connection: Connection, run_id: str) -> list[CardView]:
    rows = card_rows(connection, cards.c.run_id == run_id, cards.c.parent_id == 0, gathering.MAY_HOLD_ERRORS)
    return [view for view in card_views(connection, rows) if view.errors]


def card_page(
    connection: Connection,
    run_id: str,
    *,
    parent: str | None = None,
    state: str | None = None,
    role: str | None = None,
    search: str = "",
    in_content: bool = False,
    after: int = 0,
    limit: int | None = None,
    whole: bool = False,
) -> Sequence[AnyRow]:
    """The cards that pass every filter that is given. The parent "" has the stages as its children."""
    if limit and parent is None and state is None and role is None and not search:
        return card_rows(
            connection, among(cards.c.id, _next_ids(connection, run_id, after, limit)), whole=whole
        )
    where = [cards.c.run_id == run_id, cards.c.id > after]
    if parent is not None:
        parent_id = find_card(connection, run_id, parent) if parent else 0
        where.append(cards.c.parent_id == parent_id)
    if state is not None:
        where.append(cards.c.state == state)
    if role is not None:
        # The parent card of a role's fan-out or revise loop has the key ROLE:WORKER.
        where.append(or_(lines.c.role == role, starts_with(lines.c.role, f"{role}:")))
    if search:
        in_path = cards.c.path.icontains(search, autoescape=True)
        where.append(in_path | searching.holds(connection, search) if in_content else in_path)
    return card_rows(connection, *where, limit=limit, whole=whole)


def _next_ids(connection: Connection, run_id: str, after: int, limit: int) -> list[int]:
    """No index has a whole run in order, so every page would sort it. Each state's cards are in order."""
    later = select(cards.c.id).where(cards.c.run_id == run_id, cards.c.id > after).order_by(cards.c.id)
    by_state = [select(later.where(cards.c.state == state).limit(limit).subquery()) for state in LEGAL_MOVES]
    return sorted(connection.scalars(union_all(*by_state)))[:limit]


def first_child_in(connection: Connection, parent: AnyRow, states: Sequence[str]) -> AnyRow | None:
    """The oldest child in the first of these states that any child is in."""
    is_child = (cards.c.run_id == parent.run_id, cards.c.parent_id == parent.id)
    first_id = connection.scalar(select(func.min(cards.c.id)).where(*is_child)) or 0
    last_id = connection.scalar(select(func.max(cards.c.id)).where(*is_child)) or 0
    for state in states:
        found = card_rows(
            connection,
            cards.c.run_id == parent.run_id,
            cards.c.state == state,
            # The range keeps the scan away from the cards of other parents, which may be many.
            cards.c.id.between(first_id, last_id),
            # Adding zero makes the database use the index of states, and not that of parents.
            cards.c.parent_id + 0 == parent.id,
            limit=1,
        )
        if found:
            return found[0]
    return None


def paths_above(connection: Connection, run_id: str, path: str) -> list[str]:
    """The paths of a card's ancestors, from its stage down."""
    # A child's key may have slashes in it, so not every prefix of a path is a card.
    prefixes = [path[:position] for position, character in enumerate(path) if character == "/"]
    above = select(cards.c.path).where(full_path.in_([f"{run_id}/{prefix}" for prefix in prefixes]))
    return sorted(connection.scalars(above), key=len)


def spec_and_handle(connection: Connection, card: int) -> tuple[Spec, Any]:
    spec, handle = connection.execute(select(cards.c.spec, cards.c.handle).where(cards.c.id == card)).one()
    return spec, handle


def cards_needing_a_person(connection: Connection, run_id: str, limit: int) -> Sequence[AnyRow]:
    return card_rows(connection, *_needs_a_person(run_id), limit=limit)


def paths_needing_a_person(connection: Connection, run_id: str) -> list[str]:
    if not connection.scalar(select(RUN_NEEDS_PERSON).where(runs.c.id == run_id)):
        return []
    paths = select(cards.c.path).where(*_needs_a_person(run_id))
    return list(connection.scalars(paths.order_by(cards.c.id).limit(_MOST_PERSON_PATHS)))


def card_views(connection: Connection, rows: Sequence[AnyRow], *, whole: bool = False) -> list[CardView]:
    paths = select(edges.c.card_id, cards.c.path).join_from(edges, cards, cards.c.id == edges.c.dependency_id)
    dependencies = defaultdict(list)
    for batch in _batches([row.id for row in rows]):
        of_batch = paths.where(edges.c.card_id.in_(batch)).order_by(cards.c.id)
        for dependant, path in connection.execute(of_batch):
            dependencies[dependant].append(path)
    views = [_card_view(connection, row, dependencies[row.id], whole) for row in rows]
    failed = _failed_children(connection, [row for row in rows if row.children > row.open_children])
    for view in views:
        view.failed_children = failed.get(view.cursor, 0)
    return views


def _failed_children(connection: Connection, parents: Sequence[AnyRow]) -> dict[int, int]:
    """By parent, for cards of one run."""
    if not parents:
        return {}
    # Adding zero makes the database use the index of states. That of parents would read the whole run.
    parent_id = cards.c.parent_id + literal_column("0")
    is_child = among(parent_id, [parent.id for parent in parents])
    failed = select(parent_id, func.count()).where(
        cards.c.run_id == parents[0].run_id, cards.c.state == "failed", is_child, gathering.IS_CURRENT
    )
    return dict(connection.execute(failed.group_by(parent_id)).all())


def _batches(ids: Sequence[int]) -> list[Sequence[int]]:
    return [ids[start : start + _IDS_PER_QUERY] for start in range(0, len(ids), _IDS_PER_QUERY)]


def _needs_a_person(run_id: str) -> list[ColumnElement[bool]]:
    return [cards.c.run_id == run_id, cards.c.state == "waiting", cards.c.waiting_for.in_(NEEDS_PERSON)]


def _card_view(connection: Connection, row: AnyRow, depends_on: list[str], whole: bool) -> CardView:
    result = row.result or {}
    omitted = not whole and _output_is_large(connection, row)
    is_free = not row.paid or row.dry or result.get("source") == "cache"
    wait = row.wait if row.state == "waiting" and row.wait else {}
    replaced_by = replacement_of(connection, row)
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
        output=None if omitted else gathering.output_of(connection, row),
        output_omitted=omitted,
        error=Error.from_stored(row.error) if row.error else None,
        artifacts=result.get("artifacts", {}),
        source=result.get("source"),
        synthesized_from=result.get("synthesized_from") or synthesized_origin(row.spec),
        replaced_by=replaced_by,
        taken_from=result.get("taken_from") if row.state not in UNFINISHED else None,
        errors=_errors(connection, row, replaced_by),
        cost_usd=0.0 if row.cost_usd is None and is_free and not row.children else row.cost_usd,
        depends_on=depends_on,
        children=row.children,
        settled_children=row.children - row.open_children,
        started_at=row.started_at,
        finished_at=row.finished_at,
        message=wait.get("message") or None,
        approvers=approvers_of(row.spec),
        stopping=row.stop_at is not None,
        stop_report=row.stop_report,
        cursor=row.id,
    )


def _output_is_large(connection: Connection, row: AnyRow) -> bool:
    if not (row.result and row.result["gather"]):
        return bool((row.output_bytes or 0) > _SMALL_OUTPUT_BYTES)
    return row.children > _FEW_CHILDREN or gathering.exceeds(
        connection, row, _FEW_CHILDREN, _SMALL_OUTPUT_BYTES
    )


def _errors(connection: Connection, row: AnyRow, replaced_by: str | None) -> int:
    if replaced_by:
        row = card_at(connection, row.run_id, replaced_by)
    return gathering.error_count(row) if row.state == "completed" or row.kept_as == "continued" else 0
