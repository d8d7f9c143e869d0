"""Why a card is not moving, and the command that would move it."""

import shlex
from collections.abc import Callable
from functools import cached_property

from sqlalchemy import Connection, func, select

from dispatch.model.role import site_key
from dispatch.model.states import SUCCEEDED
from dispatch.model.views import CardView, LimitView, NodeView
from dispatch.store import fleet_state, queries
from dispatch.store.rows import AnyRow
from dispatch.store.tables import cards

Explanation = tuple[str | None, str | None]


class Explainer:
    def __init__(self, connection: Connection, now: float, is_starting: Callable[[str], bool]) -> None:
        self._connection = connection
        self._now = now
        self._is_starting = is_starting

    def explained(self, rows: list[AnyRow], *, whole: bool = False) -> list[CardView]:
        views = queries.card_views(self._connection, rows, whole=whole)
        states = {row.path: row.state for row in rows}
        for row, view in zip(rows, views, strict=True):
            view.why, view.next_command = self._explain(
                row, [each for each in view.depends_on if states.get(each) not in SUCCEEDED]
            )
            # Whoever is asked must know, wherever the question is shown.
            if view.synthesized_from and row.waiting_for in ("approval", "evidence"):
                view.why = f"[after the synthesized result of {view.synthesized_from}] {view.why}"
        return views

    def _explain(self, row: AnyRow, unmet: list[str]) -> Explanation:
        match row.state:
            case "todo":
                return f"waits for {_some(unmet)}", None
            case "blocked":
                return f"a dependency did not complete: {_some(unmet)}", _command("retry", row.run_id)
            case "ready":
                return self._why_ready(row)
            case "waiting":
                return self._why_waiting(row)
            case "running" if row.lease_until <= self._now:
                return "its node is gone; the next node to look will resume it", self._without_node(row)[1]
            case "failed" | "cancelled" if row.stop_at is not None:
                without_node, command = self._without_node(row)
                return (
                    f"its outside work is not yet stopped: {without_node or row.stop_report or 'stopping'}",
                    command,
                )
            case "failed":
                return None, _command("retry", row.run_id, row.path)
        return None, None

    def _why_waiting(self, row: AnyRow) -> Explanation:
        wait = row.wait or {}
        match row.waiting_for:
            case "approval":
                why = f"needs a person's approval: {wait.get('message') or ''}".removesuffix(": ")
                return why, _command("approve", row.run_id, row.path)
            case "evidence":
                return wait.get("message") or "needs evidence from a person", _command(
                    "complete", row.run_id, row.path
                ) + " --evidence FILE"
            case "budget":
                return wait.get("message"), _command("retry", row.run_id) + (
                    " --refresh" if wait.get("cost_unknown") else " --budget-usd N"
                )
            case "children":
                return self._why_children(row)
        if (explanation := self._without_node(row))[0]:
            return explanation
        if row.waiting_for == "external":
            return f"running outside: {wait.get('message') or 'not finished yet'}", None
        if row.stop_at is not None or row.lease:
            return f"the last attempt must stop first: {row.stop_report or 'stopping'}", None
        return f"retries in {max(row.due_at - self._now, 0):.0f} s", None

    def _why_children(self, row: AnyRow) -> Explanation:
        progress = f"{row.children - row.open_children:,} of {row.children:,} children settled"
        # Within the children's own ids, so that another parent's many cards are not walked past.
        children = (cards.c.run_id == row.run_id, cards.c.parent_id == row.id)
        first, last = (
            self._connection.scalar(select(end(cards.c.id)).where(*children)) or 0
            for end in (func.min, func.max)
        )
        for state in ("waiting", "ready"):
            below = (
                cards.c.run_id == row.run_id,
                cards.c.state == state,
                cards.c.id.between(first, last),
                cards.c.parent_id + 0 == row.id,
            )
            for child in queries.card_rows(self._connection, *below, limit=1):
                why, command = self._explain(child, [])
                return f"{progress}; {child.path.removeprefix(row.path + '/')}: {why}", command
        return progress, None

    def _why_ready(self, row: AnyRow) -> Explanation:
        if row.queue in self._paused and row.claim_as != "to_poll":
            return f'queue "{row.queue}" is paused', _command("resume", row.queue)
        if (explanation := self._without_node(row))[0]:
            return explanation
        if row.claim_as == "to_admit" and (limit := self._limits.get(row.limit_name)):
            if limit.backed_off_seconds:
                return f"the fleet is backing off for {limit.backed_off_seconds:.0f} s", None
            if row.concurrency and limit.in_use >= row.concurrency:
                return f"its limit of {row.concurrency} at once is reached", None
            if row.per_minute:
                return f"paced at {row.per_minute:g} a minute", None
        serving = [node for node in self._nodes if node.serves(row.queue)]
        if row.claim_as != "to_poll" and all(node.busy >= node.slots for node in serving):
            return f'every slot on queue "{row.queue}" is busy', _command("scale", f"{row.queue}=N")
        if self._now - max(row.ready_at, min(node.started_at for node in serving)) > 10:
            return (
                "a slot is free, so it waits for reserved budget or for the broker",
                "dispatch doctor",
            )
        return "about to start", None

    def _without_node(self, row: AnyRow) -> Explanation:
        serving = [node for node in self._nodes if node.serves(row.queue)]
        if not serving and self._is_starting(row.queue):
            return "a local node is starting", None
        if not serving:
            return f'no node on queue "{row.queue}"', _command("worker", "--queues", row.queue)
        key = site_key(row.run_id, row.role_digest)
        if all(key in node.unfit for node in serving):
            # The local fleet gets a run's variables from its submit or its latest retry.
            is_local = self._is_starting(row.queue)
            command = _command("retry", row.run_id) if is_local else _command("worker", "--queues", row.queue)
            return f"no node can run it: on {serving[0].host}, {serving[0].unfit[key]}", command
        return None, None

    @cached_property
    def _nodes(self) -> list[NodeView]:
        return fleet_state.live_nodes(self._connection, self._now)

    @cached_property
    def _paused(self) -> set[str]:
        return fleet_state.paused_queues(self._connection)

    @cached_property
    def _limits(self) -> dict[str, LimitView]:
        return {limit.name: limit for limit in fleet_state.limit_views(self._connection, self._now)}


def _command(*words: str) -> str:
    return shlex.join(["dispatch", *words])


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
