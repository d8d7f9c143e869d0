"""`dispatch retry --refresh`: giving a run today's files."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import and_, select, update

from dispatch.model.errors import Refused
from dispatch.model.plan import INHERITED, STAND_INS, Plan
from dispatch.model.role import Role
from dispatch.model.states import SUCCEEDED
from dispatch.store import creation
from dispatch.store.ledger import SELECT_CARDS, Ledger
from dispatch.store.rows import CardRow
from dispatch.store.tables import cards, edges, lines, runs


def refresh(ledger: Ledger, run_id: str, plan: Plan, blobs: Mapping[str, bytes]) -> None:
    """Take a new plan's roles, and its settings for cards that have no result and no attempt under way."""
    stages = {
        card.path: card
        for card in ledger.find(SELECT_CARDS.where(cards.c.run_id == run_id, cards.c.parent_id == 0))
    }
    if plan.stages:
        _refuse_other_graph(ledger, run_id, stages, plan)
    roles = ledger.connection.scalar(select(runs.c.roles).where(runs.c.id == run_id))
    for key, role in plan.roles.items():
        if key in roles:
            _replace_role(ledger, run_id, key, roles[key], role)
        roles[key] = role.model_dump(mode="json")
    ledger.connection.execute(update(runs).where(runs.c.id == run_id).values(roles=roles))
    for stage in plan.stages:
        if (card := stages[stage.id]).state not in SUCCEEDED and card.step == "begin":
            if card.children and plan.roles[stage.role].worker in STAND_INS:
                _pass_on(ledger, card, stage.spec, plan, blobs)
            ledger.change(card, **creation.card_settings(stage.spec, plan.roles[stage.role]))
    ledger.run_event(run_id, "refreshed")


def _pass_on(
    ledger: Ledger, parent: CardRow, spec: dict[str, Any], plan: Plan, blobs: Mapping[str, bytes]
) -> None:
    """Give a stage's children what has changed of all they took from it."""
    if (old := ledger.connection.scalar(select(cards.c.spec).where(cards.c.id == parent.id))) == spec:
        return
    listed = spec.get("stage", {})
    items = (
        list(map(json.loads, blobs[listed["rows"]].splitlines())) if "rows" in listed else listed.get("items")
    )
    moved = Refused(
        f'the items of "{parent.path}" are fewer now, or one that is done has changed. Submit a new run.'
    )
    if items is not None and len(items) < parent.children:
        raise moved
    ledger.flush()
    children = SELECT_CARDS.add_columns(cards.c.spec).where(
        cards.c.run_id == parent.run_id, cards.c.parent_id == parent.id
    )
    for index, row in enumerate(ledger.connection.execute(children.order_by(cards.c.id)).all()):
        if row.state in SUCCEEDED or row.step != "begin":
            if items is not None and items[index] != row.spec.get("item"):
                raise moved
            continue
        inherited = [name for name in INHERITED if row.spec.get(name) == old.get(name)]
        fresh = {name: value for name, value in row.spec.items() if name not in inherited}
        fresh |= {name: spec[name] for name in inherited if name in spec}
        fresh |= {} if items is None else {"item": items[index]}
        child = ledger.adopt(row)
        ledger.change(child, **creation.card_settings(fresh, plan.roles[ledger.line(child.line_id).role]))


def _replace_role(ledger: Ledger, run_id: str, key: str, old: dict[str, Any], role: Role) -> None:
    if (old["worker"], old["mode"]) != (role.worker, role.mode):
        raise Refused(f'role "{role.name}" now has another worker or mode. Submit a new run.')
    ours = and_(lines.c.run_id == run_id, lines.c.role == key)
    ledger.connection.execute(update(lines).where(ours).values(creation.line_settings(run_id, key, role)))
    # The new code may report what the old did not.
    if (highest_costs := ledger.run(run_id).highest_costs).get(key) is None:
        highest_costs.pop(key, None)
    if old["config"].get("deadline_ms") != role.config.get("deadline_ms"):
        idle = and_(
            cards.c.run_id == run_id,
            cards.c.line_id.in_(select(lines.c.id).where(ours)),
            cards.c.step == "begin",
        )
        ledger.change_all(idle, deadline_seconds=creation.card_settings({}, role)["deadline_seconds"])


def _refuse_other_graph(ledger: Ledger, run_id: str, stages: dict[str, CardRow], plan: Plan) -> None:
    paths = {card.id: path for path, card in stages.items()}
    role_of = dict(
        ledger.connection.execute(select(lines.c.id, lines.c.role).where(lines.c.run_id == run_id)).all()
    )
    of_stages = edges.c.card_id.in_(
        select(cards.c.id).where(cards.c.run_id == run_id, cards.c.parent_id == 0)
    )
    links = {
        (paths[card], paths[dependency])
        for card, dependency in ledger.connection.execute(select(edges).where(of_stages))
    }
    same_roles = {stage.id: stage.role for stage in plan.stages} == {
        path: role_of[card.line_id] for path, card in stages.items()
    }
    if not same_roles or links != {(stage.id, each) for stage in plan.stages for each in stage.depends_on}:
        raise Refused("the workflow's stages, roles or dependencies have changed. Submit a new run.")
