"""Choosing cards for a node, and leasing them."""

import itertools
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sqlalchemy import bindparam

from dispatch.model.plan import Spec
from dispatch.store.moves.admission import Admission, Holds
from dispatch.store.rows import CardGroup, CardRow, ClaimAs, Lease
from dispatch.store.statements import PreparedStatement
from dispatch.store.tables import cards
from dispatch.store.transaction import SELECT_CARDS, Transaction

_WITH_CALL_DATA = SELECT_CARDS.add_columns(
    cards.c.spec, cards.c.handle, cards.c.checkpoint, cards.c.signal
).where(cards.c.line_id == bindparam("line_id"))
_READY = PreparedStatement(
    _WITH_CALL_DATA.where(cards.c.claim_as == bindparam("claim_as"))
    .order_by(cards.c.ready_at, cards.c.id)
    .limit(bindparam("number"))
)
_TO_STOP = PreparedStatement(
    _WITH_CALL_DATA.where(cards.c.stop_at <= bindparam("now"), cards.c.lease.is_(None)).limit(
        bindparam("number")
    )
)

_turns = itertools.count(1)


@dataclass
class ClaimingNode:
    """A node, as far as choosing cards goes."""

    lease_seconds: float
    can_run: Callable[[CardGroup], bool]
    # How many of a group's polls one call can answer.
    polls_per_call: Callable[[CardGroup], int] = lambda group: 1
    # When each run last got a slot here, so that runs take turns.
    last_served: dict[str, int] = field(default_factory=dict)


@dataclass
class Claims:
    stops: list[Lease]
    polls: list[list[Lease]]
    cards: list[Lease]
    # Queues with cards that could have started had there been more slots.
    left_over: set[str]


class _CallData(NamedTuple):
    """The columns that `_WITH_CALL_DATA` adds, which a Lease carries."""

    spec: Spec
    handle: Any = None
    checkpoint: Any = None
    signal: dict[str, Any] | None = None


def claim(
    transaction: Transaction, node: ClaimingNode, *, slots: int, poll_calls: int = 0, stop_calls: int = 0
) -> Claims:
    groups = [group for group in transaction.active_groups() if _has_work(group) and node.can_run(group)]
    groups.sort(key=lambda group: (-group.priority, group.id))
    stops = _claim_stops(transaction, node, groups, stop_calls)
    groups = [group for group in groups if not transaction.run(group.run_id).is_moving]
    polls = _claim_polls(transaction, node, groups, poll_calls)
    unpaused = [group for group in groups if not group.paused]
    leases, left_over = _fill_slots(transaction, node, unpaused, slots)
    return Claims(stops, polls, leases, left_over)


def _claim_stops(
    transaction: Transaction, node: ClaimingNode, groups: list[CardGroup], calls: int
) -> list[Lease]:
    stops: list[Lease] = []
    for group in groups:
        if group.to_stop and len(stops) < calls:
            found = _read(transaction, _TO_STOP, group, now=transaction.now, number=calls - len(stops))
            stops += [_lease(transaction, node, card, "stop", data) for card, data in found]
    return stops


def _claim_polls(
    transaction: Transaction, node: ClaimingNode, groups: list[CardGroup], calls: int
) -> list[list[Lease]]:
    """The leases for each call. The calls are shared among the groups that have polls due."""
    polls: list[list[Lease]] = []
    while len(polls) < calls:
        due = [group for group in groups if group.to_poll]
        if not due:
            break
        group = min(due, key=lambda group: group.running)
        per_call = node.polls_per_call(group)
        share = max(1, (calls - len(polls)) // len(due))
        count = min(group.to_poll, per_call * share)
        leases = _start(transaction, node, group, "to_poll", [Holds()] * count)
        polls += [leases[start : start + per_call] for start in range(0, len(leases), per_call)]
    return polls


def _has_work(group: CardGroup) -> bool:
    return bool(group.to_admit or group.to_resume or group.to_poll or group.to_stop)


def _fill_slots(
    transaction: Transaction, node: ClaimingNode, groups: list[CardGroup], slots: int
) -> tuple[list[Lease], set[str]]:
    """Choose a card for each slot in turn. Returns their leases, and the queues that had more to give."""
    admission = Admission(transaction)
    running: Counter[str] = Counter()
    for group in transaction.active_groups():
        running[group.run_id] += group.running
    chosen: dict[CardGroup, dict[ClaimAs, list[Holds]]] = {group: defaultdict(list) for group in groups}

    def to_resume(group: CardGroup) -> int:
        return group.to_resume - len(chosen[group]["to_resume"])

    def available(group: CardGroup) -> int:
        to_admit = group.to_admit - len(chosen[group]["to_admit"])
        if not to_admit:
            return to_resume(group)
        return to_resume(group) + min(to_admit, admission.room(group))

    def precedence(group: CardGroup) -> tuple[int, ...]:
        """The highest priority goes first, then the run with the fewest running cards, then runs take turns."""
        in_group = group.running + sum(map(len, chosen[group].values()))
        return -group.priority, running[group.run_id], node.last_served.get(group.run_id, 0), in_group

    candidates = groups
    for _ in range(slots):
        candidates = [group for group in candidates if available(group)]
        if not candidates:
            break
        group = min(candidates, key=precedence)
        if to_resume(group):
            chosen[group]["to_resume"].append({})
        else:
            chosen[group]["to_admit"].append(admission.admit(group))
        running[group.run_id] += 1
        node.last_served[group.run_id] = next(_turns)

    left_over = {group.queue for group in candidates if available(group)}
    leases = []
    for group in groups:
        for claim_as, holds in chosen[group].items():
            if holds:
                leases += _start(transaction, node, group, claim_as, holds)
    admission.close(groups)
    for run_id in node.last_served.keys() - running.keys():
        del node.last_served[run_id]
    return leases, left_over


def _start(
    transaction: Transaction, node: ClaimingNode, group: CardGroup, claim_as: ClaimAs, holds: list[Holds]
) -> list[Lease]:
    """Lease the group's oldest ready cards, one for each entry of `holds`."""
    leases = []
    found = _read(transaction, _READY, group, claim_as=claim_as, number=len(holds))
    for (card, data), held in zip(found, holds, strict=True):
        kind = "polled" if claim_as == "to_poll" else "resumed"
        if card.step == "begin":
            kind = "started"
            _begin_attempt(transaction, card)
            data = _CallData(data.spec)
        if claim_as == "to_admit" and card.deadline_seconds:
            transaction.change(card, deadline_at=transaction.now + card.deadline_seconds)
        transaction.move(card, "running", kind, has_news=False, **held)
        leases.append(_lease(transaction, node, card, "poll" if card.step == "poll" else "submit", data))
    return leases


def _begin_attempt(transaction: Transaction, card: CardRow) -> None:
    if card.attempt:
        leftovers = ["handle", "checkpoint", "signal", "wait", "error", "external_id", "attempt_cost_usd"]
        transaction.change(card, attempt_has_unknown_cost=False, **dict.fromkeys(leftovers))
    transaction.change(card, attempt=card.attempt + 1, step="submit", started_at=transaction.now)


def _read(
    transaction: Transaction, statement: PreparedStatement, group: CardGroup, **parameters: Any
) -> list[tuple[CardRow, _CallData]]:
    transaction.flush()
    rows = statement.rows(transaction.connection, line_id=group.id, **parameters)
    return [(transaction.adopt(row), _CallData(*row[-4:])) for row in rows]


def _lease(
    transaction: Transaction,
    node: ClaimingNode,
    card: CardRow,
    call: Literal["submit", "poll", "stop"],
    data: _CallData,
) -> Lease:
    token = secrets.token_hex(8)
    transaction.change(card, lease=token, lease_until=transaction.now + node.lease_seconds)
    group = transaction.group(card.line_id)
    mode = "dry-run" if card.dry else group.mode
    return Lease(token, call, card.id, card.run_id, card.path, card.attempt, mode, group, *data)
