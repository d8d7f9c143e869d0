"""Reading cards' results, for the cards that take them as input and for their parents."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, select

from dispatch.model import bounds
from dispatch.model.contract.card import Result
from dispatch.model.names import role_name
from dispatch.model.states import SUCCEEDED
from dispatch.model.workflow.spec import Spec, tries_seen_by
from dispatch.store.dataflow.gathering import IS_CURRENT, output_of
from dispatch.store.records import starts_with
from dispatch.store.rows import AnyRow
from dispatch.store.sql.statements import CompiledStatement, among_parameter
from dispatch.store.tables import cards, full_path, lines, runs

# By RUN/PATH. Each use makes a Result of its own, since a worker may change what it is handed.
SmallResults = dict[str, Callable[[], Result]]

_PAGE = 500
_RESULTS = select(
    *cards.c["id", "run_id", "path", "state", "kept_as", "attempt", "result", "output", "error", "cost_usd"],
    lines.c.role,
).join_from(cards, lines, lines.c.id == cards.c.line_id)
_RESULT_AT = CompiledStatement(_RESULTS.where(full_path == bindparam("full_path"), IS_CURRENT))
_CHILD_COUNTS = CompiledStatement(
    select(cards.c.parent_id, cards.c.state, func.count())
    .where(cards.c.run_id == bindparam("run_id"), among_parameter(cards.c.parent_id, "ids"), IS_CURRENT)
    .group_by(cards.c.parent_id, cards.c.state)
)
_SMALL_RESULTS = CompiledStatement(
    _RESULTS.where(
        among_parameter(full_path, "full_paths"),
        IS_CURRENT,
        func.length(cards.c.result) + func.coalesce(func.length(cards.c.output), 0) < 16_000,
    )
)
_RESULT_COLUMNS = _RESULTS.selected_columns.keys()


def results_at(
    connection: Connection, run_id: str, paths: Collection[str], seen_by: Spec | None = None
) -> dict[str, Result]:
    """A revised stage gives the try that stands for it: to the card with the spec `seen_by`, or to an outsider."""
    rows = [row for path in paths for row in _rows_at(connection, run_id, path)]
    return {row.path: _standing_result(connection, row, row.path.rpartition("/")[2], seen_by) for row in rows}


def own_result(connection: Connection, run_id: str, path: str) -> Result:
    """What this very card returned, even if a later try has replaced it."""
    row = connection.execute(_RESULTS.where(full_path == f"{run_id}/{path}")).one()
    return _result(connection, row, path.rpartition("/")[2])


def results_below(
    connection: Connection,
    run_id: str,
    parent: str | None,
    prefix: str,
    state: str | None,
    after: int,
    seen_by: Spec | None = None,
) -> list[tuple[int, Result]]:
    """A page of a card's children, or of the stages, each with the cursor that follows it."""
    parent_id = card_id_at(connection, run_id, parent) if parent else 0
    above = f"{parent}/" if parent else ""
    page = _RESULTS.where(
        cards.c.run_id == run_id, cards.c.parent_id == parent_id, cards.c.id > after, IS_CURRENT
    )
    if prefix:
        page = page.where(starts_with(cards.c.path, above + prefix))
    if state:
        page = page.where(cards.c.state == state)
    # Outputs may be large, so a page is cut by size as well as by count.
    sizes = page.with_only_columns(cards.c.id, func.length(cards.c.output)).order_by(cards.c.id).limit(_PAGE)
    last = after
    total = 0
    for card_id, size in connection.execute(sizes).all():
        last = card_id
        total += size or 0
        if total > bounds.OUTPUT_BYTES:
            break
    rows = connection.execute(page.where(cards.c.id <= last).order_by(cards.c.id)).all()
    return [
        (row.id, _standing_result(connection, row, row.path.removeprefix(above), seen_by)) for row in rows
    ]


def last_result(connection: Connection, card_id: int, input_hash: str) -> Result | None:
    """What a card that is being redone returned before, if it was then asked the same."""
    row = connection.execute(_RESULTS.where(cards.c.id == card_id)).one()
    return _result(connection, row, "") if (row.result or {}).get("input_hash") == input_hash else None


def cached_result(
    connection: Connection, cache_keys: Collection[str], *, with_findings: bool
) -> tuple[str, Result] | None:
    """The newest result under any of the keys, with its key."""
    is_usable = cards.c.state == "completed"
    if with_findings:
        # A parent may have failed or been cancelled for these very failures, whose cause is then likely mended.
        parent = cards.alias()
        still_stands = exists().where(
            parent.c.id == cards.c.parent_id, parent.c.state.not_in(("failed", "cancelled"))
        )
        is_usable |= (cards.c.state == "failed") & (cards.c.kept_as == "result") & still_stands
    # A card without a run is part of an import or a prune that is half done, so its children may be missing.
    has_run = exists().where(runs.c.id == cards.c.run_id)
    found = _RESULTS.add_columns(cards.c.cache_key).where(
        cards.c.cache_key.in_(cache_keys), is_usable, has_run
    )
    row = connection.execute(found.order_by(cards.c.id.desc()).limit(1)).first()
    return (row.cache_key, _result(connection, row, "")) if row else None


def child_counts(
    connection: Connection, run_id: str, parent_ids: Collection[int]
) -> dict[int, dict[str, int]]:
    """For each parent, its children by state."""
    counts: dict[int, dict[str, int]] = {parent_id: {} for parent_id in parent_ids}
    for parent_id, state, number in _CHILD_COUNTS.rows(connection, run_id=run_id, ids=parent_ids):
        counts[parent_id][state] = number
    return counts


def small_results(connection: Connection, full_paths: Collection[str]) -> SmallResults:
    """Those of the cards that have succeeded with a small result, for which no other card need be read."""
    rows = map(_named, _SMALL_RESULTS.rows(connection, full_paths=full_paths) if full_paths else ())
    return {
        f"{row.run_id}/{row.path}": partial(_result, connection, row, row.path.rpartition("/")[2])
        for row in rows
        if row.state in SUCCEEDED and not (row.result["gather"] or row.result.get("accepted"))
    }


def card_id_at(connection: Connection, run_id: str, path: str) -> int | None:
    found: int | None = connection.scalar(select(cards.c.id).where(full_path == f"{run_id}/{path}"))
    return found


def _rows_at(connection: Connection, run_id: str, path: str) -> list[Any]:
    return list(map(_named, _RESULT_AT.rows(connection, full_path=f"{run_id}/{path}")))


def _named(row: Sequence[Any]) -> Any:
    return SimpleNamespace(**dict(zip(_RESULT_COLUMNS, row, strict=True)))


def replacement_of(connection: Connection, row: AnyRow, seen_by: Spec | None = None) -> str | None:
    """The path of the try that stands for a card. A try of an outer loop may be replaced by one of an inner."""
    reader = seen_by or Spec()
    loops = reader.get("loops", ())
    standing = None
    later = tries_seen_by(reader).get(row.path) or accepted_try(row.result, loops)
    while later:
        standing = later
        result = select(cards.c.result).where(full_path == f"{row.run_id}/{standing}")
        later = accepted_try(connection.scalar(result), loops)
    return standing


def _standing_result(connection: Connection, row: AnyRow, key: str, seen_by: Spec | None) -> Result:
    if (path := replacement_of(connection, row, seen_by)) is None:
        return _result(connection, row, key)
    (standing,) = _rows_at(connection, row.run_id, path)
    return replace(_result(connection, standing, key), path=row.path, replaced_by=path)


def _result(connection: Connection, row: AnyRow, key: str) -> Result:
    result = row.result or {}
    return Result(
        key=key,
        path=row.path,
        role=role_name(row.role),
        state=row.state,
        attempt=row.attempt,
        summary=result.get("summary", ""),
        output=output_of(connection, row),
        artifacts=result.get("artifacts", {}),
        error=row.error,
        cost_usd=row.cost_usd,
        source=result.get("source", "run"),
        synthesized_from=result.get("synthesized_from"),
        continued=row.kept_as == "continued",
    )


def has_nothing_to_wait_for(connection: Connection, parent_id: int) -> bool:
    """Whether no child of a running parent is unfinished, or has settled since the parent was claimed."""
    open_children, has_news = connection.execute(
        select(cards.c.open_children, cards.c.has_news).where(cards.c.id == parent_id)
    ).one()
    return not open_children and not has_news


def accepted_try(result: Mapping[str, Any] | None, within_loops: Collection[str] = ()) -> str | None:
    """The path of the try that replaced a result. A card within a loop came before that loop's verdict."""
    for reviser, path in reversed((result or {}).get("accepted", [])):
        if reviser not in within_loops:
            return str(path)
    return None
