"""What a parent's children add up to: the output of a fan-out or a group, and the failures that it went on without.

Neither is stored, so a parent may have any number of children, and a retried child's result is in it at once.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Text, func, or_, select, type_coerce

from dispatch.store.rows import AnyRow
from dispatch.store.sql.statements import among
from dispatch.store.tables import cards, full_path

IS_CURRENT = cards.c.kept_as.is_distinct_from("outdated")

_PARENTS_PER_QUERY = 1000
_OUTPUTS = select(*cards.c["id", "run_id", "parent_id", "path", "state", "kept_as", "result", "output"])
_ERRORS = select(*cards.c["id", "run_id", "path", "state", "kept_as", "result", "error", "spec"])
_RESULT_TEXT = type_coerce(cards.c.result, Text)
MAY_HOLD_ERRORS = or_(
    cards.c.state.in_(["failed", "cancelled"]),
    _RESULT_TEXT.contains('"errors":'),
    _RESULT_TEXT.contains('"accepted":'),
)


def output_of(connection: Connection, row: AnyRow) -> Any:
    """The output in a row of cards. A fan-out's or a group's is assembled from its children's."""
    return _outputs_of(connection, [row])[0]


def exceeds(connection: Connection, row: AnyRow, most_cards: int, most_bytes: int) -> bool:
    """Whether assembling a card's output would read more than this."""
    parents = [row.id]
    while parents:
        sizes = select(cards.c.id, cards.c.result, func.length(cards.c.output).label("size"))
        below = sizes.where(cards.c.run_id == row.run_id, among(cards.c.parent_id, parents))
        children = connection.execute(below.limit(most_cards + 1)).all()
        most_cards -= len(children)
        most_bytes -= sum(child.size or 0 for child in children)
        if most_cards < 0 or most_bytes < 0:
            return True
        parents = [child.id for child in children if _gathers(child)]
    return False


def errors_at(connection: Connection, run_id: str, path: str) -> list[dict[str, Any]]:
    """`STAGE.errors`: the failures at and below a card that the run has gone on without."""
    row = connection.execute(_ERRORS.where(full_path == f"{run_id}/{path}")).one()
    return list(_errors_of(connection, row))


def count_errors_below(connection: Connection, run_id: str, parent_id: int) -> int:
    return sum(error_count(child) for child in _children_with_errors(connection, run_id, parent_id))


def error_count(row: AnyRow) -> int:
    """For a card whose parent went on, or may."""
    if row.state in ("failed", "cancelled"):
        return 1
    return int((row.result or {}).get("errors", 0))


def _errors_of(connection: Connection, row: AnyRow) -> Iterator[dict[str, Any]]:
    if row.state in ("failed", "cancelled"):
        yield {"card": row.path, **row.error, "item": row.spec.get("item")}
    elif error_count(row):
        for child in _children_with_errors(connection, row.run_id, row.id):
            yield from _errors_of(connection, child)


def _children_with_errors(connection: Connection, run_id: str, parent_id: int) -> Iterator[AnyRow]:
    below = _ERRORS.where(cards.c.run_id == run_id, cards.c.parent_id == parent_id, IS_CURRENT)
    for child in connection.execute(below.where(MAY_HOLD_ERRORS).order_by(cards.c.id)).all():
        yield _accepted(connection, child, _ERRORS)


def _outputs_of(connection: Connection, rows: Sequence[AnyRow]) -> list[Any]:
    """Level by level, so that many groups cost a few queries and not one each."""
    gathered: dict[int, Any] = {}
    parents = [row for row in rows if _gathers(row)]
    for start in range(0, len(parents), _PARENTS_PER_QUERY):
        gathered |= _gathered(connection, parents[start : start + _PARENTS_PER_QUERY])
    return [gathered[row.id] if row.id in gathered else json.loads(row.output or "null") for row in rows]


def _gathered(connection: Connection, parents: Sequence[AnyRow]) -> dict[int, Any]:
    outputs: dict[int, Any] = {row.id: {} if row.result["gather"] == "by_id" else [] for row in parents}
    below = _OUTPUTS.where(cards.c.run_id == parents[0].run_id, among(cards.c.parent_id, outputs), IS_CURRENT)
    children = connection.execute(below.order_by(cards.c.parent_id, cards.c.id)).all()
    standing = [_accepted(connection, child, _OUTPUTS) for child in children]
    for child, row, output in zip(children, standing, _outputs_of(connection, standing), strict=True):
        value = None if row.kept_as == "continued" or row.state == "cancelled" else output
        if isinstance(outputs[child.parent_id], dict):
            outputs[child.parent_id][child.path.rpartition("/")[2]] = value
        else:
            outputs[child.parent_id].append(value)
    return outputs


def _gathers(row: AnyRow) -> bool:
    return bool(row.result and row.result["gather"])


def _accepted(connection: Connection, row: AnyRow, columns: Any) -> AnyRow:
    """The row itself or, for a stage that was revised, that of the try which was accepted."""
    while verdicts := (row.result or {}).get("accepted"):
        _, path = verdicts[-1]
        row = connection.execute(columns.where(full_path == f"{row.run_id}/{path}")).one()
    return row
