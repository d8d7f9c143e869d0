"""Choosing cards for a node, and leasing them."""

import itertools
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import bindparam

from dispatch.store.admission import Admission
from dispatch.store.ledger import SELECT_CARDS, Ledger
from dispatch.store.prepared import Prepared
from dispatch.store.rows import CardRow, ClaimAs, Lease, LineRow
from dispatch.store.tables import cards

_WITH_CALL_DATA = SELECT_CARDS.add_columns(
    cards.c.spec, cards.c.handle, cards.c.checkpoint, cards.c.signal
).where(cards.c.line_id == bindparam("line_id"))
_READY = Prepared(
    _WITH_CALL_DATA.where(cards.c.claim_as == bindparam("claim_as"))
    .order_by(cards.c.ready_at, cards.c.id)
    .limit(bindparam("number"))
)
_TO_STOP = Prepared(
    _WITH_CALL_DATA.where(cards.c.stop_at <= bindparam("now"), cards.c.lease.is_(None)).limit(
        bindparam("number")
    )
)

_turns = itertools.count(1)


@dataclass
class Claimant:
    """A node, as far as choosing cards goes."""

    lease_seconds: float
    takes: Callable[[LineRow], bool]
    # How many of a line's polls one call can answer.
    polls_per_call: Callable[[LineRow], int] = lambda line: 1
    # When each run last got a slot here, so that runs take turns.
    last_served: dict[str, int] = field(default_factory=dict)


@dataclass
class Claims:
    stops: list[Lease]
    polls: list[list[Lease]]
    cards: list[Lease]
    # Queues with cards that could have started had there been more slots.
    left_over: set[str]


def claim(
    ledger: Ledger, claimant: Claimant, *, slots: int, poll_calls: int = 0, stop_calls: int = 0
) -> Claims:
    lines = [line for line in ledger.active_lines() if _has_work(line) and claimant.takes(line)]
    lines.sort(key=lambda line: (-line.priority, line.id))
    stops: list[Lease] = []
    for line in lines:
        if line.to_stop and len(stops) < stop_calls:
            found = _read(ledger, _TO_STOP, line, now=ledger.now, number=stop_calls - len(stops))
            stops += [_lease(ledger, claimant, card, "stop", data) for card, data in found]
    polls: list[list[Lease]] = []
    while len(polls) < poll_calls and (due := [line for line in lines if line.to_poll]):
        line = min(due, key=lambda line: line.running)
        size = claimant.polls_per_call(line)
        calls = max(1, (poll_calls - len(polls)) // len(due))
        leases = _start(ledger, claimant, line, "to_poll", [{}] * min(line.to_poll, size * calls))
        polls += [leases[start : start + size] for start in range(0, len(leases), size)]
    return Claims(
        stops, polls, *_fill_slots(ledger, claimant, [line for line in lines if not line.paused], slots)
    )


def _has_work(line: LineRow) -> bool:
    return bool(line.to_admit or line.to_resume or line.to_poll or line.to_stop)


def _fill_slots(
    ledger: Ledger, claimant: Claimant, lines: list[LineRow], slots: int
) -> tuple[list[Lease], set[str]]:
    admission = Admission(ledger)
    running: Counter[str] = Counter()
    for line in ledger.active_lines():
        running[line.run_id] += line.running
    chosen: dict[LineRow, dict[ClaimAs, list[dict[str, Any]]]] = {line: defaultdict(list) for line in lines}

    def to_resume(line: LineRow) -> int:
        return line.to_resume - len(chosen[line]["to_resume"])

    def available(line: LineRow) -> int:
        to_admit = line.to_admit - len(chosen[line]["to_admit"])
        return to_resume(line) + (to_admit and min(to_admit, admission.room(line)))

    def precedence(line: LineRow) -> tuple[int, ...]:
        in_line = line.running + sum(map(len, chosen[line].values()))
        return -line.priority, running[line.run_id], claimant.last_served.get(line.run_id, 0), in_line

    candidates = lines
    for _ in range(slots):
        if not (candidates := [line for line in candidates if available(line)]):
            break
        line = min(candidates, key=precedence)
        if to_resume(line):
            chosen[line]["to_resume"].append({})
        else:
            chosen[line]["to_admit"].append(admission.admit(line))
        running[line.run_id] += 1
        claimant.last_served[line.run_id] = next(_turns)

    left_over = {line.queue for line in candidates if available(line)}
    leases = []
    for line in lines:
        for claim_as, holds in chosen[line].items():
            leases += _start(ledger, claimant, line, claim_as, holds) if holds else []
    admission.close(lines)
    for run_id in claimant.last_served.keys() - running.keys():
        del claimant.last_served[run_id]
    return leases, left_over


def _start(
    ledger: Ledger, claimant: Claimant, line: LineRow, claim_as: ClaimAs, holds: list[dict[str, Any]]
) -> list[Lease]:
    leases = []
    found = _read(ledger, _READY, line, claim_as=claim_as, number=len(holds))
    for (card, data), held in zip(found, holds, strict=True):
        kind = "polled" if claim_as == "to_poll" else "resumed"
        if card.step == "begin":
            kind = "started"
            _begin_attempt(ledger, card)
            data = (data[0], None, None, None)
        if claim_as == "to_admit" and card.deadline_seconds:
            ledger.change(card, deadline_at=ledger.now + card.deadline_seconds)
        ledger.move(card, "running", kind, has_news=False, **held)
        leases.append(_lease(ledger, claimant, card, "poll" if card.step == "poll" else "submit", data))
    return leases


def _begin_attempt(ledger: Ledger, card: CardRow) -> None:
    if card.attempt:
        leftovers = ["handle", "checkpoint", "signal", "wait", "error", "external_id", "attempt_cost_usd"]
        ledger.change(card, attempt_has_unknown_cost=False, **dict.fromkeys(leftovers))
    ledger.change(card, attempt=card.attempt + 1, step="submit", started_at=ledger.now)


def _read(
    ledger: Ledger, statement: Prepared, line: LineRow, **parameters: Any
) -> list[tuple[CardRow, tuple[Any, ...]]]:
    ledger.flush()
    rows = statement.rows(ledger.connection, line_id=line.id, **parameters)
    return [(ledger.adopt(row), row[-4:]) for row in rows]


def _lease(
    ledger: Ledger,
    claimant: Claimant,
    card: CardRow,
    call: Literal["submit", "poll", "stop"],
    data: tuple[Any, ...],
) -> Lease:
    token = secrets.token_hex(8)
    ledger.change(card, lease=token, lease_until=ledger.now + claimant.lease_seconds)
    line = ledger.line(card.line_id)
    mode = "dry-run" if card.dry else line.mode
    return Lease(token, call, card.id, card.run_id, card.path, card.attempt, mode, line, *data)
