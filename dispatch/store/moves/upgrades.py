"""Giving a run that an earlier release stored what today's specs hold, before any more of it is done.

Without it, live work would follow a made-up result, and a rejected try would reach later stages.
"""

from typing import Any, Unpack

from sqlalchemy import select, update

from dispatch.model.states import SUCCEEDED
from dispatch.model.workflow.graph import StageGraph
from dispatch.model.workflow.spec import SPEC_VERSION, Spec, synthesized_origin
from dispatch.store.moves import lifecycle, revisions
from dispatch.store.queries import card_queries, run_queries
from dispatch.store.row_queries import SELECT_CARDS
from dispatch.store.rows import CardRow
from dispatch.store.store import Store
from dispatch.store.tables import cards, runs
from dispatch.store.transaction import Transaction


def upgrade_run(store: Store, run_id: str) -> None:
    """Does nothing to a run that is up to date, or gone."""
    origin_of_run = select(runs.c.origin).where(runs.c.id == run_id)
    with store.read() as connection:
        if not _is_outdated(connection.scalar(origin_of_run)):
            return
    with store.write(run_id) as transaction:
        # Another node may have been first.
        origin = transaction.connection.scalar(origin_of_run)
        if not _is_outdated(origin):
            return
        _link_loops(transaction, run_id)
        if any(role.mode == "mock" for role in run_queries.roles_of(transaction.connection, run_id).values()):
            _mark_synthesized(transaction, run_id)
        upgraded = origin | {"spec_version": SPEC_VERSION}
        transaction.connection.execute(update(runs).where(runs.c.id == run_id).values(origin=upgraded))


def _is_outdated(origin: dict[str, Any] | None) -> bool:
    return origin is not None and "spec_version" not in origin


def _link_loops(transaction: Transaction, run_id: str) -> None:
    found = transaction.find(
        SELECT_CARDS.where(cards.c.run_id == run_id, cards.c.parent_id == 0).order_by(cards.c.id)
    )
    stages = {card.path: card for card in found}
    graph = StageGraph(card_queries.stage_dependencies(transaction.connection, run_id))
    revisers = [card for card in found if "revise" in transaction.spec(card).get("stage", {})]
    for reviser in revisers:
        spec = transaction.spec(reviser)
        revise = spec["stage"]["revise"]
        if between := graph.between(revise["stage"], reviser.path):
            _add_to_stage(transaction, reviser, revise=revise | {"between": between})
        for name in graph.loop(revise["stage"], reviser.path):
            loops = transaction.spec(stages[name]).get("loops", [])
            _add_to_spec(transaction, stages[name], loops=[*loops, reviser.path])
    # Of two that revise one stage, the later has the last word.
    for reviser in sorted(revisers, key=lambda card: graph.order.index(card.path)):
        _link_tries(transaction, reviser)


def _link_tries(transaction: Transaction, reviser: CardRow) -> None:
    """Its children are check-1, try-2, check-2 and so on. A gate has only the tries."""
    spec = transaction.spec(reviser)
    revised = latest = spec["stage"]["revise"]["stage"]
    below = SELECT_CARDS.where(cards.c.run_id == reviser.run_id, cards.c.parent_id == reviser.id)
    for child in transaction.find(below.order_by(cards.c.id)):
        if child.path.startswith(f"{reviser.path}/try-"):
            _add_to_stage(transaction, child, revises=latest)
            _add_to_spec(transaction, child, replaces=revised)
            latest = child.path
        else:
            _add_to_stage(transaction, child, checks=latest)
            _add_to_spec(transaction, child, loops=spec["loops"], tries={revised: latest})
    if latest != revised:
        _add_to_spec(transaction, reviser, own_tries={revised: latest})
        if reviser.state == "completed":
            revisions.accept_tries(transaction, reviser, transaction.spec(reviser))


def _mark_synthesized(transaction: Transaction, run_id: str) -> None:
    """Pass the marks on as they would have been, in the order in which the cards ended."""
    transaction.flush()
    ours = SELECT_CARDS.add_columns(cards.c.result).where(cards.c.run_id == run_id)
    ended = ours.where(cards.c.state == "completed").order_by(cards.c.finished_at)
    for row in transaction.connection.execute(ended).all():
        card = transaction.adopt(row)
        own_origin = card.path if row.result.get("source") == "synthesized" else None
        if origin := synthesized_origin(transaction.spec(card)) or own_origin:
            transaction.change(card, result=row.result | {"synthesized_from": origin})
            lifecycle.mark_synthesized(transaction, card, origin)
    # A parent's id is lower than its children's, so a mark reaches every depth.
    children = SELECT_CARDS.where(
        cards.c.run_id == run_id, cards.c.parent_id != 0, cards.c.state.not_in(SUCCEEDED)
    )
    for child in transaction.find(children.order_by(cards.c.id)):
        if origin := transaction.spec(transaction.card(child.parent_id)).get("synthesized_from"):
            _add_to_spec(transaction, child, synthesized_from=origin)


def _add_to_spec(transaction: Transaction, card: CardRow, **more: Unpack[Spec]) -> None:
    transaction.change(card, spec=transaction.spec(card) | more)


def _add_to_stage(transaction: Transaction, card: CardRow, **more: Any) -> None:
    _add_to_spec(transaction, card, stage=transaction.spec(card).get("stage", {}) | more)
