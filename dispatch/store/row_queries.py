"""The SELECTs that give the rows in rows.py."""

from dataclasses import fields
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, exists, select

from dispatch.store.rows import AnySelect, CardGroup, CardRow, RunRow
from dispatch.store.sql import locks
from dispatch.store.sql.statements import CompiledStatement, among_parameter
from dispatch.store.tables import bulk_moves, cards, edges, lines, paces, pauses, runs


def _columns_of(row_type: type, table: Table) -> list[Column[Any]]:
    return [table.c[each.name] for each in fields(row_type) if each.name in table.c]


CARD_COLUMNS = _columns_of(CardRow, cards)
SELECT_CARDS = select(*CARD_COLUMNS)
# Parents go last, because the nodes that run their children wait for them.
CARD_LOCK_ORDER = (cards.c.children > 0, cards.c.id)
SELECT_RUNS: AnySelect = select(*_columns_of(RunRow, runs), exists().where(bulk_moves.c.run_id == runs.c.id))
SELECT_GROUPS: AnySelect = select(
    *_columns_of(CardGroup, lines), pauses.c.queue.is_not(None), paces.c.held_until
).select_from(
    lines.join(runs, runs.c.id == lines.c.run_id)
    .outerjoin(pauses, pauses.c.queue == lines.c.queue)
    .outerjoin(paces, paces.c.name == lines.c.limit_name)
)
SELECT_GROUPS_AND_RUNS = SELECT_GROUPS.add_columns(*SELECT_RUNS.selected_columns)

# Each row ends with the id of the card that it depends on.
SELECT_DEPENDENTS = (
    SELECT_CARDS.add_columns(edges.c.dependency_id)
    .join_from(edges, cards, edges.c.card_id == cards.c.id)
    .where(among_parameter(edges.c.dependency_id, "ids"))
)


class GroupQuery:
    """Some card groups, chosen by a condition on `lines`."""

    def __init__(self, chosen: ColumnElement[bool]) -> None:
        self.read = CompiledStatement(SELECT_GROUPS_AND_RUNS.where(chosen))
        self.share_runs = CompiledStatement(
            select(lines.c.run_id, locks.try_to_share_run(lines.c.run_id)).where(chosen)
        )
