"""Choosing cards for a node, and leasing them."""

import itertools
import math
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import bindparam

from dispatch.model.workflow.spec import Spec
from dispatch.store.moves.admission import Admission, Holds
from dispatch.store.row_queries import SELECT_CARDS
from dispatch.store.rows import CallKind, CardGroup, CardRow, ClaimAs, Lease
from dispatch.store.sql.round_trips import Answer
from dispatch.store.sql.statements import CompiledStatement, among_parameter
from dispatch.store.tables import cards
from dispatch.store.transaction import Transaction

_WITH_CALL_DATA = (
    SELECT_CARDS.add_columns(cards.c.spec, cards.c.handle, cards.c.checkpoint, cards.c.signal)
    .limit(bindparam("number"))
    .with_for_update(skip_locked=True)
)
_READY = CompiledStatement(
    _WITH_CALL_DATA.where(
        cards.c.line_id == bindparam("line_id"), cards.c.claim_as == bindparam("claim_as")
    ).order_by(cards.c.ready_at, cards.c.id)
)
_TO_STOP = CompiledStatement(
    _WITH_CALL_DATA.where(
        among_parameter(cards.c.line_id, "line_ids"),
        cards.c.stop_at <= bindparam("now"),
        cards.c.lease.is_(None),
    )
)

_turns = itertools.count(1)

# How many cards to take, by their group and what they are ready for.
_Choice = Counter[tuple[CardGroup, ClaimAs]]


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
    # Queues with cards that could have started had there been more slots.
    left_over: set[str]
    polls: list[list[Lease]] = field(default_factory=list)
    cards: list[Lease] = field(default_factory=list)


class _CallData(NamedTuple):
    """The columns that `_WITH_CALL_DATA` adds, which a Lease carries."""

    spec: Spec
    handle: Any = None
    checkpoint: Any = None
    signal: dict[str, Any] | None = None


def claim(
    transaction: Transaction, node: ClaimingNode, *, slots: int, poll_calls: int = 0, stop_calls: int = 0
) -> Claims:
    """Claim from the groups that the transaction has read. Cards that another node is claiming are passed over."""
    groups = [group for group in transaction.groups() if _has_work(group) and node.can_run(group)]
    groups.sort(key=lambda group: group.place)
    stopping = [group.id for group in groups if group.to_stop]
    groups = [group for group in groups if not transaction.run(group.run_id).is_moving]
    transaction.flush()
    chosen, left_over = _choose_for_slots(transaction, node, groups, slots)
    if transaction.may_claim_polls:
        chosen += _choose_polls(node, groups, poll_calls)

    # The choice was made without locks. The locks, what they guard and the cards now take one round trip.
    admitting = [group for group, claim_as in chosen if claim_as == "to_admit"]
    admission = Admission(transaction, admitting, lock=True)
    ready = {
        (group, claim_as): _READY.ask(
            transaction.connection, line_id=group.id, claim_as=claim_as, number=number
        )
        for (group, claim_as), number in chosen.items()
    }
    claims = Claims(stops=_claim_stops(transaction, node, stopping, stop_calls), left_over=left_over)
    for (group, claim_as), found in ready.items():
        leases = _start_all(transaction, node, found, admission if claim_as == "to_admit" else None)
        if claim_as == "to_poll":
            per_call = node.polls_per_call(group)
            claims.polls += [leases[start : start + per_call] for start in range(0, len(leases), per_call)]
        else:
            claims.cards += leases
    admission.save_paces()
    return claims


def _has_work(group: CardGroup) -> bool:
    return bool(group.to_admit or group.to_resume or group.to_poll or group.to_stop)


def _choose_for_slots(
    transaction: Transaction, node: ClaimingNode, groups: list[CardGroup], slots: int
) -> tuple[_Choice, set[str]]:
    """Choose a card for each slot in turn. Also returns the queues that had more to give."""
    candidates = [group for group in groups if group.waiting_for_slots]
    admission = Admission(transaction, candidates)
    running = {group.run_id: transaction.run(group.run_id).counts.get("running", 0) for group in groups}
    chosen: _Choice = Counter()
    # A run that is new here joins the end of the line. Otherwise a stream of new runs would pass those that have begun.
    for run_id in running:
        node.last_served.setdefault(run_id, next(_turns))

    def can_resume(group: CardGroup) -> bool:
        return group.to_resume > chosen[group, "to_resume"]

    def has_more(group: CardGroup) -> bool:
        return can_resume(group) or (group.to_admit > chosen[group, "to_admit"] and admission.room(group) > 0)

    def precedence(group: CardGroup) -> tuple[int, ...]:
        """The highest priority goes first, then the run with the fewest running cards, then runs take turns.

        Within a run, the shorter queue goes first, so that even one slot takes an item through all its stages.
        """
        in_group = group.running + chosen[group, "to_resume"] + chosen[group, "to_admit"]
        of_run = running[group.run_id], node.last_served[group.run_id]
        return -group.priority, *of_run, in_group, group.to_admit

    for _ in range(slots):
        candidates = list(filter(has_more, candidates))
        if not candidates:
            break
        group = min(candidates, key=precedence)
        if can_resume(group):
            chosen[group, "to_resume"] += 1
        else:
            admission.admit(group)
            chosen[group, "to_admit"] += 1
        running[group.run_id] += 1
        node.last_served[group.run_id] = next(_turns)

    for run_id in node.last_served.keys() - running.keys():
        del node.last_served[run_id]
    return chosen, {group.queue for group in candidates if has_more(group)}


def _choose_polls(node: ClaimingNode, groups: list[CardGroup], calls: int) -> _Choice:
    """The calls are shared among the groups that have polls due."""
    chosen: _Choice = Counter()
    while calls > 0 and (due := [group for group in groups if group.to_poll > chosen[group, "to_poll"]]):
        group = min(due, key=lambda group: group.running + chosen[group, "to_poll"])
        per_call = node.polls_per_call(group)
        share = max(1, calls // len(due))
        count = min(group.to_poll - chosen[group, "to_poll"], per_call * share)
        chosen[group, "to_poll"] += count
        calls -= math.ceil(count / per_call)
    return chosen


def _claim_stops(
    transaction: Transaction, node: ClaimingNode, group_ids: list[int], calls: int
) -> list[Lease]:
    if not group_ids or calls <= 0:
        return []
    rows = _TO_STOP.rows(transaction.connection, line_ids=group_ids, now=transaction.now, number=calls)
    return [
        _lease(transaction, node, transaction.adopt_locked(row), "stop", _CallData(*row[-4:])) for row in rows
    ]


def _start_all(
    transaction: Transaction, node: ClaimingNode, found: Answer, admission: Admission | None
) -> list[Lease]:
    """Lease the cards that were found, as far as `admission` has room for them."""
    leases = []
    for row in found():
        card = transaction.adopt_locked(row)
        group = transaction.group(card.line_id)
        if admission and not admission.room(group):
            break
        holds = admission.admit(group) if admission else Holds()
        leases.append(_start(transaction, node, card, _CallData(*row[-4:]), holds))
    return leases


def _start(
    transaction: Transaction, node: ClaimingNode, card: CardRow, data: _CallData, holds: Holds
) -> Lease:
    if card.has_open_condition:
        transaction.move(card, "running", "condition_due")
        return _lease(transaction, node, card, "condition", _CallData(data.spec))
    kind = "polled" if card.claim_as == "to_poll" else "resumed"
    if card.step == "begin":
        kind = "started"
        _begin_attempt(transaction, card)
        data = _CallData(data.spec)
    if card.claim_as == "to_admit" and card.deadline_seconds:
        transaction.change(card, deadline_at=transaction.now + card.deadline_seconds)
    transaction.move(card, "running", kind, has_news=False, **holds)
    return _lease(transaction, node, card, "poll" if card.step == "poll" else "submit", data)


def _begin_attempt(transaction: Transaction, card: CardRow) -> None:
    if card.attempt:
        leftovers = ["handle", "checkpoint", "signal", "wait", "error", "external_id", "attempt_cost_usd"]
        transaction.change(card, attempt_has_unknown_cost=False, **dict.fromkeys(leftovers))
    transaction.change(card, attempt=card.attempt + 1, step="submit", started_at=transaction.now)


def _lease(
    transaction: Transaction,
    node: ClaimingNode,
    card: CardRow,
    call: CallKind,
    data: _CallData,
) -> Lease:
    token = secrets.token_hex(8)
    transaction.change(card, lease=token, lease_until=transaction.now + node.lease_seconds)
    group = transaction.group(card.line_id)
    mode = "dry-run" if card.dry else group.mode
    return Lease(token, call, card.id, card.run_id, card.path, card.attempt, mode, group, *data)
