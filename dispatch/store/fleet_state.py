"""Nodes, queues and limits: who is there, what is paused, and what is backing up."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, get_args

from sqlalchemy import Connection, delete, func, not_, select, text

from dispatch.model.views.fleet import LimitView, NodeView, QueueView
from dispatch.store.queries.statistics import finished_since
from dispatch.store.row_queries import SELECT_GROUPS
from dispatch.store.rows import CardGroup, ClaimAs
from dispatch.store.sql import locks, statements
from dispatch.store.sql.database import upsert
from dispatch.store.tables import cards, lines, nodes, pauses, runs, schedules
from dispatch.store.transaction import Transaction

_ACTIVE_SCHEDULE = select(schedules.c.id).where(not_(schedules.c.paused)).limit(1)


def report_node(transaction: Transaction, node: NodeView, seconds: float) -> None:
    values: dict[str, Any] = {"alive_until": transaction.now + seconds, "report": node.model_dump()}
    row = upsert(transaction.connection, nodes).values(id=node.id, **values)
    transaction.connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=values))
    dead = select(nodes.c.id).where(nodes.c.alive_until < transaction.now).with_for_update(skip_locked=True)
    transaction.connection.execute(delete(nodes).where(nodes.c.id.in_(dead.correlate(None))))


def remove_node(transaction: Transaction, node_id: str) -> None:
    transaction.connection.execute(delete(nodes).where(nodes.c.id == node_id))


def live_nodes(connection: Connection, now: float) -> list[NodeView]:
    reports = connection.scalars(select(nodes.c.report).where(nodes.c.alive_until > now).order_by(nodes.c.id))
    return [NodeView.from_stored(report) for report in reports]


def set_paused(transaction: Transaction, queue: str, paused: bool) -> None:
    locks.take(transaction.connection, [locks.PAUSES])
    if paused:
        transaction.connection.execute(
            upsert(transaction.connection, pauses).values(queue=queue).on_conflict_do_nothing()
        )
    else:
        transaction.connection.execute(delete(pauses).where(pauses.c.queue == queue))


def paused_queues(connection: Connection) -> set[str]:
    return set(connection.scalars(select(pauses.c.queue)))


def has_active_schedule(connection: Connection) -> bool:
    return connection.scalar(_ACTIVE_SCHEDULE) is not None


def active_groups(connection: Connection) -> list[CardGroup]:
    return [CardGroup(*row) for row in connection.execute(SELECT_GROUPS.where(text("active")))]


def active_groups_by_run(connection: Connection, run_ids: list[str]) -> dict[str, list[CardGroup]]:
    found = defaultdict(list)
    for row in connection.execute(
        SELECT_GROUPS.where(text("active"), statements.among(lines.c.run_id, run_ids))
    ):
        group = CardGroup(*row)
        found[group.run_id].append(group)
    return found


def runs_with_work(connection: Connection, among: list[str]) -> set[str]:
    """Those that are running, and those with outside work left to stop."""
    is_running = runs.c.finished_at.is_(None) & (runs.c.status == "running")
    is_active = select(lines.c.id).where(lines.c.run_id == runs.c.id, lines.c.active).exists()
    return set(connection.scalars(select(runs.c.id).where(runs.c.id.in_(among), is_running | is_active)))


def queue_views(connection: Connection, now: float, also: Collection[str] = ()) -> list[QueueView]:
    """The queues that are in use, and those in `also`."""
    present = live_nodes(connection, now)
    paused = paused_queues(connection)
    by_queue = defaultdict(list)
    for group in active_groups(connection):
        by_queue[group.queue].append(group)
    finished = finished_since(connection, now - 60)
    unfinished_runs = select(runs.c.id).where(runs.c.finished_at.is_(None))
    names = {"default", *also, *paused, *by_queue, *finished}
    names |= {queue for node in present for queue in node.queues}
    names |= set(connection.scalars(select(lines.c.queue).where(lines.c.run_id.in_(unfinished_runs))))
    oldest_ready = _oldest_ready(connection)
    views = []
    for name in sorted(names):
        serving = [node for node in present if node.serves(name)]
        oldest = oldest_ready.get(name)
        views.append(
            QueueView(
                name=name,
                paused=name in paused,
                depth=sum(group.to_admit + group.to_resume + group.to_poll for group in by_queue[name]),
                running=sum(group.running for group in by_queue[name]),
                oldest_ready_seconds=None if oldest is None else round(max(now - oldest, 0), 3),
                slots=sum(node.slots for node in serving),
                nodes=len(serving),
                versions=list({node.versions_text: node.versions for node in serving}.values()),
                finished_last_minute=finished[name],
            )
        )
    return views


def limit_views(connection: Connection, now: float) -> list[LimitView]:
    in_use = dict(
        connection.execute(
            select(cards.c.permit, func.count()).where(cards.c.permit.is_not(None)).group_by(cards.c.permit)
        ).all()
    )
    views = {
        group.limit_name: LimitView(
            name=group.limit_name,
            concurrency=group.concurrency,
            per_minute=group.per_minute,
            in_use=in_use.get(group.limit_name, 0),
            backed_off_seconds=max((group.held_until or 0) - now, 0),
        )
        for group in active_groups(connection)
        if group.concurrency or group.per_minute or (group.held_until or 0) > now
    }
    return list(views.values())


def _oldest_ready(connection: Connection) -> dict[str, float]:
    """By queue, when the card that has waited longest became ready."""
    oldest: dict[str, float] = {}
    for claim_as in get_args(ClaimAs):
        of_group = select(func.min(cards.c.ready_at)).where(
            cards.c.line_id == lines.c.id, cards.c.claim_as == claim_as
        )
        by_queue = select(lines.c.queue, func.min(of_group.scalar_subquery())).group_by(lines.c.queue)
        for queue, ready_at in connection.execute(by_queue.where(text("active"), lines.c[claim_as] > 0)):
            oldest[queue] = min(ready_at, oldest.get(queue, ready_at))
    return oldest
