"""`dispatch retry`: reopening what did not complete.

One pass moves cards back to todo. A second works out which of them, and of their dependents, are blocked, held by a
dependency or ready.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

from sqlalchemy import Connection, and_, case, select

from dispatch.model.errors import Refused
from dispatch.model.states import KEPT_FAILURES, RETRIED, SUCCEEDED, UNFINISHED, UNSUCCESSFUL, State
from dispatch.store.moves import bulk, lifecycle, redoing
from dispatch.store.moves.bulk import ChildrenPass, Outline, Pass
from dispatch.store.rows import CardRow
from dispatch.store.sql.statements import among
from dispatch.store.tables import cards, edges
from dispatch.store.transaction import Transaction

_IDLE_STATES = ("blocked", "todo", "ready", "waiting")


@dataclass
class Forecast:
    """What a retry would reopen. A big one needs to know this in its first transaction."""

    cards: int = 0
    # Those among them that had not failed and are reopened for their children's sake, by id.
    parents: dict[int, Outline] = field(default_factory=dict)


def retry(transaction: Transaction, run_id: str, card: CardRow | None, *, errors: bool) -> int:
    """Reopen the failed and cancelled cards of a run, or at and below one card. The run must have no stored move.

    Returns how many moved in this transaction.
    """
    run = transaction.run(run_id)
    todo_before = run.counts.get("todo", 0)
    if card is not None and card.kept_as == "outdated":
        raise Refused(f'"{card.path}" is left over from inputs that have been replaced')
    if card is not None and card.state in RETRIED:
        transaction.move(card, "todo", "retried", **redoing.REOPENED)
        redoing.reopen_dependents(transaction, [card])
        _reopen_ancestors(transaction, Counter([card.parent_id]))
    bulk.start(transaction, Reopen(run_id=run_id, parents=[card.id if card else 0], errors=errors))
    reopened = run.counts.get("todo", 0) - todo_before
    if reopened or run.is_moving:
        # A run that this transaction finishes again must get its status anew.
        run.finished_at = None
        bulk.start(transaction, Requeue(run_id=run_id, parents=[0], path=_path_to(transaction, card)))
    return reopened


def forecast(connection: Connection, run_id: str, card_id: int | None, *, errors: bool) -> Forecast:
    """This only reads, so it holds nobody up however large the run is."""
    result = Forecast()
    # The cards that may be above a reopened one, and are not yet known to be.
    above: dict[int, Outline] = {}

    def count_ancestors(parent_id: int) -> None:
        while parent := above.pop(parent_id, None):
            if parent.state not in UNFINISHED:
                result.cards += 1
                result.parents[parent.id] = parent
            parent_id = parent.parent_id

    next_id = card_id
    while next_id:
        above[next_id] = bulk.outline_of(connection, next_id)
        next_id = above[next_id].parent_id
    if card_id and above[card_id].state in RETRIED:
        count_ancestors(card_id)
    passes = [Reopen(run_id=run_id, parents=[card_id or 0], errors=errors)]
    while passes:
        current = passes.pop()
        children, rest = current.read_page(connection)
        wanted = current.wanted(children)
        for child in wanted:
            if child.state in RETRIED:
                result.cards += 1
                count_ancestors(child.parent_id)
            elif child.children:
                above[child.id] = child
        passes += rest + current.below(child.id for child in wanted if child.children)
    return result


def set_budget(transaction: Transaction, run_id: str, budget_usd: float, by: str) -> None:
    transaction.run(run_id).budget_usd = budget_usd
    transaction.run_event(run_id, "budget_set", {"usd": budget_usd, "by": by})


def release_budget_waits(transaction: Transaction, run_id: str) -> int:
    """Put cards that wait for the budget before admission again. Returns how many there are."""
    # A role whose cost stayed unknown gets one more attempt, which may report it.
    run = transaction.run(run_id)
    run.highest_costs = {role: usd for role, usd in run.highest_costs.items() if usd is not None}
    waiting = run.counts.get("budget", 0)
    if waiting:
        bulk.start(transaction, ReleaseBudgetWaits(run_id=run_id))
    return waiting


@dataclass(frozen=True, kw_only=True)
class Reopen(ChildrenPass):
    errors: bool

    def do_page(self, transaction: Transaction) -> Sequence[Pass]:
        children, rest = self.take_page(transaction)
        wanted = self.wanted(children)
        ended = [child for child in wanted if child.state in RETRIED]
        bulk.move_cards(transaction, ended, "todo", "retried", **redoing.REOPENED)
        continued = transaction.cards(child.id for child in ended if child.kept_as == "continued")
        redoing.reopen_dependents(transaction, continued.values())
        _reopen_ancestors(transaction, Counter(child.parent_id for child in ended))
        return self.below(child.id for child in wanted if child.children) + rest

    def wanted(self, children: list[Outline]) -> list[Outline]:
        reasons = (None, *KEPT_FAILURES) if self.errors else (None,)
        return [child for child in children if child.kept_as in reasons]


@dataclass(frozen=True, kw_only=True)
class Requeue(ChildrenPass):
    # For the retry of one card: the ids from this level down to that card. Nothing was reopened below other cards.
    path: list[int]

    def do_page(self, transaction: Transaction) -> Sequence[Pass]:
        if self.path and not transaction.card(self.path[0]).has_dependents:
            transaction.flush()
            bulk.count_page(transaction, 1)
            children, rest = [bulk.outline_of(transaction.connection, self.path[0])], list[Requeue]()
        else:
            children, rest = self.take_page(transaction)
        blocked = _requeue(transaction, children)
        parents = [child.id for child in children if child.open_children]
        if self.path:
            parents = [each for each in parents if each == self.path[0]]
        following: list[Pass] = [*replace(self, path=self.path[1:]).below(parents)]
        if blocked_parents := [child.id for child in blocked if child.open_children]:
            following.append(CancelBelowBlocked(run_id=self.run_id, parents=blocked_parents))
        return following + rest


@dataclass(frozen=True, kw_only=True)
class CancelBelowBlocked(Pass):
    """A parent that is blocked again takes its reopened children with it."""

    parents: list[int]

    def do_page(self, transaction: Transaction) -> Sequence[Pass]:
        lifecycle.cancel_below_blocked(transaction, transaction.card(self.parents[0]))
        return [replace(self, parents=self.parents[1:])] if self.parents[1:] else []


@dataclass(frozen=True, kw_only=True)
class ReleaseBudgetWaits(Pass):
    # The id of the last waiting card that has been looked at.
    after: int = 0

    def do_page(self, transaction: Transaction) -> Sequence[Pass]:
        transaction.flush()
        waiting = bulk.comes_after(transaction.connection, cards.c.state, "waiting", self.after)
        page = select(cards.c.id).where(cards.c.run_id == self.run_id, waiting)
        page = page.order_by(cards.c.state, cards.c.id).limit(bulk.CHUNK_CARDS)
        ids = transaction.connection.scalars(page).all()
        bulk.count_page(transaction, len(ids))
        for_budget = and_(among(cards.c.id, ids), cards.c.waiting_for == "budget")
        transaction.move_all(for_budget, "ready", claim_as="to_admit", wait=None)
        if len(ids) == bulk.CHUNK_CARDS and transaction.run(self.run_id).counts.get("budget"):
            return [replace(self, after=ids[-1])]
        return []


def _path_to(transaction: Transaction, card: CardRow | None) -> list[int]:
    if card is None:
        return []
    parent = transaction.card(card.parent_id) if card.parent_id else None
    return [*_path_to(transaction, parent), card.id]


def _reopen_ancestors(transaction: Transaction, reopened: Counter[int]) -> None:
    """`reopened` says how many children of each parent are open again."""
    while reopened:
        parents = lifecycle.count_open_children(transaction, reopened)
        finished = [parent for parent in parents if parent.state not in UNFINISHED]
        for parent in finished:
            transaction.move(parent, "todo", "retried", **redoing.REOPENED)
        redoing.reopen_dependents(transaction, finished)
        reopened = Counter(parent.parent_id for parent in finished)


def _requeue(transaction: Transaction, siblings: list[Outline]) -> list[Outline]:
    """Put those that have not begun in the state that their dependencies call for. Returns the newly blocked."""
    idle = {
        card.id: card
        for card in siblings
        if card.step == "begin" and card.state in _IDLE_STATES and card.kept_as != "outdated"
    }
    unmet = _unmet_dependencies(transaction, idle)
    unblocked = [card for card in idle.values() if card.state == "blocked" and card.id in unmet]
    held = [card for card in idle.values() if card.state in ("ready", "waiting") and unmet.get(card.id) != 0]
    bulk.move_cards(transaction, unblocked + held, "todo", finished_at=None)

    todo = [card for card in idle.values() if card.state == "todo"] + unblocked + held
    blocked = [card for card in todo if card.id not in unmet]
    bulk.move_cards(transaction, blocked, "blocked", finished_at=transaction.now)
    free = [card for card in todo if unmet.get(card.id) == 0]
    at_rest = [card for card in free if card.lease is None and card.stop_at is None]
    bulk.move_cards(transaction, at_rest, "ready", claim_as="to_admit", unmet_dependencies=0)
    still_ending = [card.id for card in free if card.lease is not None or card.stop_at is not None]
    for card in transaction.cards(still_ending).values():
        transaction.change(card, unmet_dependencies=0)
        lifecycle.make_ready(transaction, card)
    for card in transaction.cards(card.id for card in todo if unmet.get(card.id)).values():
        transaction.change(card, unmet_dependencies=unmet[card.id])

    opened = Counter(dict.fromkeys((card.parent_id for card in siblings), 0))
    opened.update(card.parent_id for card in unblocked)
    opened.subtract(card.parent_id for card in blocked)
    _update_waits(transaction, lifecycle.count_open_children(transaction, opened))
    return blocked


def _unmet_dependencies(transaction: Transaction, ids: Collection[int]) -> dict[int, int]:
    """By card, how many of its dependencies have yet to succeed. Cards that must be blocked are left out."""
    if not ids:
        return {}
    # A subquery is always a look-up by id, whereas a join may be planned to start from all cards.
    counts_as = case((cards.c.kept_as == "continued", "completed"), else_=cards.c.state)
    state_of_dependency = select(counts_as).where(cards.c.id == edges.c.dependency_id).scalar_subquery()
    links = select(edges.c.card_id, edges.c.dependency_id, state_of_dependency)
    dependencies: dict[int, list[int]] = defaultdict(list)
    states: dict[int, State] = {}
    for card_id, dependency_id, state in transaction.connection.execute(
        links.where(among(edges.c.card_id, ids))
    ).all():
        dependencies[card_id].append(dependency_id)
        states[dependency_id] = state
    unmet = dict.fromkeys(ids, 0)
    # A child depends only on earlier children, so those outside this page are already up to date.
    for card_id in TopologicalSorter(dependencies).static_order():
        if card_id not in dependencies:
            continue
        before = [states[each] for each in dependencies[card_id]]
        if any(state in UNSUCCESSFUL for state in before):
            states[card_id] = "blocked"
            del unmet[card_id]
        else:
            states[card_id] = "todo"
            unmet[card_id] = sum(state not in SUCCEEDED for state in before)
    return unmet


def _update_waits(transaction: Transaction, parents: list[CardRow]) -> None:
    """Parents that were woken because all their children had settled must wait again, and the other way round."""
    woken = [
        parent.id
        for parent in parents
        if parent.claim_as == "to_poll" and parent.step == "poll"
        if parent.open_children and not parent.wake_on_any
    ]
    if woken:
        by_children = and_(among(cards.c.id, woken), cards.c.wait.is_(None))
        transaction.move_all(by_children, "waiting", detail={"for": "children"}, waiting_for="children")
    for parent in parents:
        lifecycle.wake_if_children_are_due(transaction, parent)
