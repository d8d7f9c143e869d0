"""Why a card is not moving, and the command that would move it."""

import shlex
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

from dispatch import disks
from dispatch.board.waker import Waker, may_be_alive
from dispatch.model.errors import listed
from dispatch.model.names import role_name, run_role_key
from dispatch.model.states import SUCCEEDED
from dispatch.model.views.cards import CardView, Error
from dispatch.model.views.fleet import Holdup, LimitView, NodeView
from dispatch.model.views.runs import RunSummary, Stall
from dispatch.model.wording.plurals import counted
from dispatch.model.workflow.spec import approvers_of
from dispatch.store import budgets, fleet_state
from dispatch.store.queries import card_queries, forecasts, run_queries
from dispatch.store.queries.questions import after_synthesized, answer_command, later_try
from dispatch.store.rows import AnyRow, CardGroup
from dispatch.store.sql.database import Connection

_SHOWN_PATHS = 5
_BUDGET_IS_RESERVED = "running cards have reserved the rest of the run's budget"


class Explanation(NamedTuple):
    why: str | None = None
    command: str | None = None


class Explainer:
    def __init__(self, connection: Connection, now: float, waker: Waker) -> None:
        self._connection = connection
        self._now = now
        self._waker = waker
        self._has_moved = cache(partial(run_queries.has_moved, connection))
        self._is_budget_reserved = cache(partial(budgets.is_reserved, connection))
        self._next_children: dict[int, AnyRow | None] = {}

    def explained(self, rows: Sequence[AnyRow], *, whole: bool = False) -> list[CardView]:
        """The cards' views, with `why` and `next_command` filled in."""
        views = card_queries.card_views(self._connection, rows, whole=whole)
        met = {row.path for row in rows if row.state in SUCCEEDED or row.kept_as == "continued"}
        for row, view in zip(rows, views, strict=True):
            if row.state not in SUCCEEDED and self._has_moved(row.run_id):
                view.why = "its run has moved to another store"
                continue
            unmet = [path for path in view.depends_on if path not in met]
            view.why, view.next_command = self._explain(row, unmet)
            if row.waiting_for == "children" and (child := self._next_child(row)) and child.error:
                view.child_error = Error.from_stored(child.error)
            if row.kept_as == "outdated":
                view.why, view.next_command = "left over from inputs that have been replaced", None
            elif view.errors and not row.stop_at:
                view.why, view.next_command = _went_on(view), _command("retry", row.run_id, "--errors")
            # A person must know that they are asked about a mock's result, wherever the question is shown.
            if view.synthesized_from and row.waiting_for in ("approval", "evidence"):
                view.why = after_synthesized(view.synthesized_from, str(view.why))
        return views

    def explain_runs(self, runs: Sequence[RunSummary]) -> None:
        """Fill in `forecast` for dry runs, and `stalled` for those that are running in name only."""
        for run in runs:
            run.forecast = forecasts.of_run(self._connection, run)
        running = {run.run_id: run for run in runs if run.status == "running"}
        if not running:
            return
        groups = fleet_state.active_groups_by_run(self._connection, list(running))
        for run_id, run in running.items():
            why, command = self._why_stalled(run_id, groups.get(run_id, []))
            # What has no command to cure it, such as a node that is starting, passes by itself.
            if why and command:
                run.stalled = Stall(why=why, next_command=command)

    def holdups(self) -> list[Holdup]:
        """Why ready cards do not start, and which wait for a budget. Those held up alike are counted together."""
        found: dict[tuple[str, str, str | None], Holdup] = {}
        for group in fleet_state.active_groups(self._connection):
            if holdup := self._holdup_of(group):
                first = found.setdefault((holdup.queue, holdup.why, holdup.run_id), holdup)
                if first is not holdup:
                    first.cards += holdup.cards
        spent = [
            Holdup(
                queue=queue,
                cause="budget",
                why="the run's budget does not cover another card",
                cards=number,
                next_command=_command("retry", run_id, "--budget-usd", "N"),
                run_id=run_id,
            )
            for queue, run_id, number in budgets.held_by_queue(self._connection)
        ]
        return sorted([*found.values(), *spent], key=lambda holdup: (holdup.queue, -holdup.cards))

    def _holdup_of(self, group: CardGroup) -> Holdup | None:
        need_slots = group.to_admit + group.to_resume
        holdup = partial(Holdup, queue=group.queue, cards=need_slots)
        if need_slots and group.paused:
            why, command = _paused(group.queue)
            return holdup(cause="paused", why=str(why), next_command=command)
        serving = self._nodes_on(group.queue)
        why, command = self._why_no_node(group)
        if why and (ready := need_slots + group.to_poll):
            if serving:
                return holdup(
                    cause="cannot run", why=why, cards=ready, next_command=command, run_id=group.run_id
                )
            return holdup(cause="no node", why=why, cards=ready, next_command=command)
        if not need_slots:
            return None
        is_full = self._are_slots_full(group)
        # A rate is always in force, so it is to blame only while a slot is free.
        why = self._why_limited(group) if group.to_admit else None
        if why and not (is_full and self._is_only_paced(group)):
            owner = group.run_id if group.has_own_limit else None
            subject = f'role "{role_name(group.role)}"' if owner else f'limit "{group.limit_name}"'
            return holdup(cause="limit", why=f"{subject}: {why}", run_id=owner)
        if group.to_admit and self._is_budget_reserved(group.id):
            return holdup(cause="budget", why=_BUDGET_IS_RESERVED, run_id=group.run_id)
        if is_full:
            why, command = _slots_are_full(group.queue)
            return holdup(cause="slots", why=str(why), next_command=command)
        return None

    def _are_slots_full(self, row: AnyRow | CardGroup) -> bool:
        """On the nodes that can run its role."""
        key = run_role_key(row.run_id, row.role_digest)
        return all(node.busy >= node.slots for node in self._nodes_on(row.queue) if key not in node.unfit)

    def _is_only_paced(self, group: CardGroup) -> bool:
        limit = self._limits[group.limit_name]
        return not limit.backed_off_seconds and not (group.concurrency and limit.in_use >= group.concurrency)

    def _why_stalled(self, run_id: str, groups: list[CardGroup]) -> Explanation:
        obstacles = [self._why_group_is_stuck(group) for group in groups]
        if not all(obstacle.command for obstacle in obstacles):
            return Explanation()
        are_all_paused = bool(groups) and all(map(_is_held_by_pause, groups))
        if not self._nodes and not are_all_paused and self._would_start and not self._local_failure:
            return Explanation("no node is running", _command("poll", run_id, "--wait"))
        if obstacles:
            return obstacles[0]
        # Its cards wait for a time to come, which any node notices.
        return Explanation() if self._nodes else self._why_unserved("default")

    def _why_group_is_stuck(self, group: CardGroup) -> Explanation:
        if group.running and any(node.has_queue(group.queue) for node in self._nodes):
            return Explanation()
        if _is_held_by_pause(group):
            return _paused(group.queue)
        return self._why_no_node(group)

    def _explain(self, row: AnyRow, unmet: list[str]) -> Explanation:
        match row.state:
            case "todo":
                return Explanation(f"waits for {listed(unmet, _SHOWN_PATHS)}")
            case "blocked":
                return Explanation(
                    f"a dependency did not complete: {listed(unmet, _SHOWN_PATHS)}",
                    _command("retry", row.run_id),
                )
            case "ready":
                return self._why_ready(row)
            case "waiting":
                return self._why_waiting(row)
            case "running" if row.lease_until <= self._now:
                why = "its node is gone; the next node to look will resume it"
                return Explanation(why, self._why_no_node(row).command)
            case "running" if self._has_lost_its_node(row):
                why = f"its node is gone; it can resume when its lease ends, in {row.lease_until - self._now:.0f} s"
                return Explanation(why, self._why_no_node(row).command)
            case "failed" | "cancelled" if row.stop_at is not None:
                no_node = self._why_no_node(row)
                if cause := no_node.why or row.stop_report:
                    return Explanation(f"its outside work is not yet stopped: {cause}", no_node.command)
                return Explanation("its outside work is being stopped")
            case "failed":
                return Explanation(command=_command("retry", row.run_id, row.path))
        return Explanation()

    def _why_waiting(self, row: AnyRow) -> Explanation:
        wait = row.wait or {}
        message = wait.get("message")
        match row.waiting_for:
            case "approval":
                approvers = " or ".join(approvers_of(row.spec))
                needed = f"needs the approval of {approvers}" if approvers else "needs a person's approval"
                if path := later_try(row):
                    needed += f" for {path}"
                why = f"{needed}: {message}" if message else needed
                return Explanation(why, answer_command(row))
            case "evidence":
                return Explanation(message or "needs evidence from a person", answer_command(row))
            case "budget":
                return Explanation(message, answer_command(row))
            case "children":
                return self._why_children(row)
        no_node = self._why_no_node(row)
        if no_node.why:
            return no_node
        if row.waiting_for == "external":
            return Explanation(f"running outside: {message or 'not finished yet'}")
        if row.stop_at is not None or row.lease:
            return Explanation(f"the last attempt must stop first: {row.stop_report or 'stopping'}")
        return Explanation(f"retries in {max(row.due_at - self._now, 0):.0f} s")

    def _why_children(self, row: AnyRow) -> Explanation:
        progress = f"{row.children - row.open_children:,} of {row.children:,} children settled"
        child = self._next_child(row)
        if child is None:
            return Explanation(progress)
        why, command = self._explain(child, [])
        key = child.path.removeprefix(f"{row.path}/")
        # In an outage, this is the cause. What holds the next attempt back is only its effect.
        if child.error:
            why = f"its last attempt failed with {child.error['code']}: {child.error['message']}; {why}"
        return Explanation(f"{progress}; {key}: {why}", command)

    def _next_child(self, row: AnyRow) -> AnyRow | None:
        if row.id not in self._next_children:
            found = card_queries.first_child_in(self._connection, row, ("waiting", "ready"))
            self._next_children[row.id] = found
        return self._next_children[row.id]

    def _why_ready(self, row: AnyRow) -> Explanation:
        # A poll needs no slot, and goes on while its queue is paused.
        needs_slot = row.claim_as != "to_poll"
        if needs_slot and row.queue in self._paused:
            return _paused(row.queue)
        no_node = self._why_no_node(row)
        if no_node.why:
            return no_node
        if row.claim_as == "to_admit" and (why := self._why_limited(row)):
            return Explanation(why)
        if needs_slot and self._are_slots_full(row):
            return _slots_are_full(row.queue)
        if row.claim_as == "to_admit" and self._is_budget_reserved(row.line_id):
            return Explanation(_BUDGET_IS_RESERVED)
        return Explanation("about to start")

    def _why_limited(self, row: AnyRow | CardGroup) -> str | None:
        if row.limit_name not in self._limits:
            return None
        limit = self._limits[row.limit_name]
        if limit.backed_off_seconds:
            return f"the fleet is backing off for {limit.backed_off_seconds:.0f} s"
        if row.concurrency and limit.in_use >= row.concurrency:
            return f"its limit of {row.concurrency} at once is reached"
        if row.per_minute:
            return f"paced at {row.per_minute:g} a minute"
        return None

    def _has_lost_its_node(self, row: AnyRow) -> bool:
        """Whether a node of its queue is known to be dead, and all others started after its lease was last renewed."""
        if not any(node.has_queue(row.queue) for node in self._dead_nodes):
            return False
        others = [node for node in self._nodes if node.has_queue(row.queue)]
        return all(node.started_at > row.lease_until - node.lease_seconds for node in others)

    def _why_unserved(self, queue: str) -> Explanation:
        is_starting = self._waker.is_starting(queue)
        if (is_starting or self._would_start) and self._local_failure:
            return Explanation(f"the local node cannot work: {self._local_failure}", _command("doctor"))
        if is_starting:
            return Explanation("a local node is starting")
        return Explanation(f'no node on queue "{queue}"', _command("worker", "--queues", queue))

    def _why_no_node(self, row: AnyRow | CardGroup) -> Explanation:
        """Empty if some node can run the card, or the group's cards."""
        serving = self._nodes_on(row.queue)
        if not serving:
            return self._why_unserved(row.queue)
        key = run_role_key(row.run_id, row.role_digest)
        if all(key in node.unfit for node in serving):
            problem = serving[0].unfit[key]
            why = f"no node can run it: on {serving[0].host}, {problem}"
            return Explanation(why, self._command_for_unfit(row, problem))
        return Explanation()

    def _command_for_unfit(self, row: AnyRow | CardGroup, problem: str) -> str:
        if not self._waker.is_starting(row.queue):
            return _command("worker", "--queues", row.queue)
        if disks.FULL in problem:
            # The node goes on by itself once there is room.
            return _command("poll", row.run_id, "--wait")
        # The local fleet gets a run's variables from its submit or its latest retry.
        return _command("retry", row.run_id)

    def _nodes_on(self, queue: str) -> list[NodeView]:
        return [node for node in self._nodes if node.serves(queue)]

    @cached_property
    def _listed_nodes(self) -> list[NodeView]:
        return fleet_state.live_nodes(self._connection, self._now)

    @cached_property
    def _dead_nodes(self) -> list[NodeView]:
        # One that was started by hand may be in a container with this machine's name, but process ids of its own.
        return [node for node in self._listed_nodes if node.is_local and not may_be_alive(node)]

    @cached_property
    def _nodes(self) -> list[NodeView]:
        return [node for node in self._listed_nodes if node not in self._dead_nodes]

    @cached_property
    def _would_start(self) -> bool:
        return self._waker.would_start()

    @cached_property
    def _local_failure(self) -> str | None:
        return self._waker.why_failing()

    @cached_property
    def _paused(self) -> set[str]:
        return fleet_state.paused_queues(self._connection)

    @cached_property
    def _limits(self) -> dict[str, LimitView]:
        return {limit.name: limit for limit in fleet_state.limit_views(self._connection, self._now)}


def _went_on(card: CardView) -> str:
    if card.state == "failed":
        return "the run went on without it"
    return f"went on after {counted(card.errors, 'error')}, of {card.children:,} children"


def _is_held_by_pause(group: CardGroup) -> bool:
    return group.paused and not (group.running or group.to_poll or group.to_stop)


def _paused(queue: str) -> Explanation:
    return Explanation(f'queue "{queue}" is paused', _command("resume", queue))


def _slots_are_full(queue: str) -> Explanation:
    return Explanation(f'every slot on queue "{queue}" is busy', _command("scale", f"{queue}=N"))


def _command(*words: str) -> str:
    return shlex.join(["dispatch", *words])
