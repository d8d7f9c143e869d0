"""Adding cards: a run's stages, and a parent's children."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Table, func, insert, select

from dispatch.model import bounds
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.plan import Plan, Stage
from dispatch.model.role import Role
from dispatch.model.spec import WRAPPER_WORKERS, Spec, part_of
from dispatch.model.states import SUCCEEDED, UNSUCCESSFUL, State
from dispatch.store.rows import GROUP_COUNTERS, CardRow
from dispatch.store.sql import locks
from dispatch.store.sql.batches import insert_rows
from dispatch.store.sql.statements import among
from dispatch.store.tables import cards, edges, full_path, id_sequences, lines, runs
from dispatch.store.transaction import SELECT_CARDS, Transaction

_FRESH_CARD = {
    "step": "begin",
    "children": 0,
    "open_children": 0,
    "attempt": 0,
    "retries_used": 0,
    "losses": 0,
    "stop_tries": 0,
    "wake_on_any": False,
    "has_news": False,
    "attempt_has_unknown_cost": False,
}


def create_run(
    transaction: Transaction, run_id: str, plan: Plan, key: str | None, budget_usd: float | None
) -> str:
    """Store the run and return its id, or the id of the run that already has this key."""
    if key is not None:
        locks.take(transaction.connection, [locks.of_key(key)])
        if existing := transaction.connection.scalar(select(runs.c.id).where(runs.c.key == key)):
            return str(existing)
    run = {
        "id": run_id,
        "key": key,
        "workflow_id": plan.workflow_id,
        "goal": plan.goal,
        "status": "running",
        "counts": {},
        "roles": {name: role.model_dump(mode="json") for name, role in plan.roles.items()},
        "origin": plan.origin.model_dump(),
        "budget_usd": budget_usd,
        "cost_usd": 0,
        "unknown_cost_attempts": 0,
        "highest_costs": {},
        "created_at": transaction.now,
    }
    transaction.connection.execute(insert(runs), run)
    transaction.run_event(run_id, "run_submitted")
    _add_cards(transaction, run_id, None, plan.stages, plan.roles, {})
    return run_id


def spawn(transaction: Transaction, parent: CardRow, children: Sequence[Stage]) -> int:
    """Add those children whose keys are new, and return how many that was."""
    existing = _existing_siblings(transaction, parent, children)
    new = _new_children(children, existing)
    _inherit_from_parent(transaction, parent, children)
    if not new:
        return 0
    _mark_after_synthesized(transaction, new.values(), existing)
    if sum(transaction.run(parent.run_id).counts.values()) + len(new) > bounds.CARDS_PER_RUN:
        raise BadInput(f"the run would pass the limit of {bounds.CARDS_PER_RUN:,} cards")
    roles = _roles_for(transaction, parent.run_id, new.values())
    transaction.event(parent, "spawned", {"children": len(new)})
    opened = _add_cards(transaction, parent.run_id, parent, list(new.values()), roles, existing)
    transaction.change(parent, children=parent.children + len(new), losses=0)
    transaction.count_children(parent, opened, has_news=opened < len(new))
    return len(new)


def stage_of(connection: Connection, card_id: int) -> Stage:
    """A stored card without its dependencies, for a child that is made like it."""
    chosen = select(cards.c.path, cards.c.spec, lines.c.role, lines.c.priority).where(
        cards.c.id == card_id, lines.c.id == cards.c.line_id
    )
    row = connection.execute(chosen).one()
    return Stage(id=row.path, role=row.role, depends_on=[], priority=row.priority, spec=row.spec)


def group_settings(run_id: str, key: str, role: Role) -> dict[str, Any]:
    return {
        "role_digest": role.digest,
        "worker": role.worker,
        "queue": role.queue,
        "mode": role.mode,
        "paid": role.paid,
        "stoppable": role.stoppable,
        "limit_name": role.limits.name or f"{run_id}/{key}",
        "concurrency": role.limits.concurrency,
        "per_minute": role.limits.per_minute,
        "cost_per_card_usd": role.cost_per_card_usd,
    }


def card_settings(spec: Spec, role: Role) -> dict[str, Any]:
    """The columns of a card that follow from its spec."""
    deadline_ms = spec.get("deadline_ms") or role.config.get("deadline_ms")
    if role.worker in WRAPPER_WORKERS:
        deadline_ms = None
    return {
        "spec": spec,
        "retries": spec.get("retries", 0),
        "backoff_seconds": spec.get("backoff_ms", 1000) / 1000,
        "deadline_seconds": deadline_ms / 1000 if deadline_ms else None,
    }


def new_ids(transaction: Transaction, table: Table, count: int) -> Sequence[int]:
    """Free ids for cards or card groups, ascending but perhaps with gaps. Insert them before asking again."""
    if transaction.connection.dialect.name == "postgresql":
        drawn = select(id_sequences[table].next_value()).select_from(func.generate_series(1, count))
        return sorted(transaction.connection.scalars(drawn))
    last = transaction.connection.scalar(select(func.max(table.c.id))) or 0
    return range(last + 1, last + 1 + count)


def _existing_siblings(
    transaction: Transaction, parent: CardRow, children: Sequence[Stage]
) -> dict[str, CardRow]:
    """By key, the stored cards that are among these children or that they come after."""
    paths = {
        f"{parent.run_id}/{parent.path}/{key}" for child in children for key in (child.id, *child.depends_on)
    }
    found = transaction.find(SELECT_CARDS.where(among(full_path, paths)))
    if taken := [card.path for card in found if card.parent_id != parent.id]:
        raise BadInput(f'the path "{taken[0]}" already belongs to another parent\'s child')
    return {card.path.removeprefix(f"{parent.path}/"): card for card in found}


def _new_children(children: Sequence[Stage], existing: Collection[str]) -> dict[str, Stage]:
    new: dict[str, Stage] = {}
    for child in children:
        if child.id in existing or child.id in new:
            continue
        if missing := [key for key in child.depends_on if key not in existing and key not in new]:
            raise BadInput(f'the child "{child.id}" comes after "{missing[0]}", which has not been spawned')
        new[child.id] = child
    return new


def _roles_for(transaction: Transaction, run_id: str, children: Collection[Stage]) -> dict[str, Role]:
    """The run's roles, which must include each child's."""
    stored = transaction.connection.scalar(select(runs.c.roles).where(runs.c.id == run_id))
    for child in children:
        if child.role not in stored:
            known = [name for name in stored if ":" not in name]
            raise BadInput(
                f"{unknown_name('role', child.role, known)} A parent declares its roles in preflight."
            )
    return {name: Role.model_validate(role) for name, role in stored.items()}


def _inherit_from_parent(transaction: Transaction, parent: CardRow, children: Sequence[Stage]) -> None:
    """Add to the children's specs what they take over from their parent, and note which are new tries."""
    spec = transaction.spec(parent)
    own_tries = dict(spec.get("own_tries", {}))
    for child in children:
        if tries := spec.get("tries", {}) | own_tries:
            child.spec["tries"] = tries
        if replaced := child.spec.get("replaces"):
            own_tries[replaced] = f"{parent.path}/{child.id}"
        else:
            child.spec.update(part_of(spec, ("loops", "synthesized_from")))
    if own_tries != spec.get("own_tries", {}):
        transaction.change(parent, spec=spec | {"own_tries": own_tries})


def _mark_after_synthesized(
    transaction: Transaction, new: Collection[Stage], existing: Mapping[str, CardRow]
) -> None:
    """A sibling that has already completed could not tell the children that come after it."""
    depended_on = {key for child in new for key in child.depends_on} & existing.keys()
    done = {existing[key].id: key for key in depended_on if existing[key].state in SUCCEEDED}
    if not done:
        return
    found = transaction.connection.execute(select(cards.c.id, cards.c.result).where(cards.c.id.in_(done)))
    origins = {done[card_id]: result.get("synthesized_from") for card_id, result in found}
    for child in new:
        for key in child.depends_on:
            if origins.get(key):
                child.spec.setdefault("synthesized_from", origins[key])


def _add_cards(
    transaction: Transaction,
    run_id: str,
    parent: CardRow | None,
    stages: Sequence[Stage],
    roles: Mapping[str, Role],
    existing: Mapping[str, CardRow],
) -> int:
    """Insert cards and their edges; returns how many are unfinished."""
    group_ids = _group_ids(transaction, run_id, {(stage.role, stage.priority) for stage in stages}, roles)
    numbers = new_ids(transaction, cards, len(stages))
    ids = {stage.id: number for stage, number in zip(stages, numbers, strict=True)}
    ids |= {key: card.id for key, card in existing.items()}
    states: dict[str, State] = {key: card.state for key, card in existing.items()}
    depended_on = {key for stage in stages for key in stage.depends_on}
    inherits_dry = parent is not None and (parent.dry or transaction.group(parent.line_id).mode == "dry-run")
    rows = []
    for stage in stages:
        before = [states.get(key, "todo") for key in stage.depends_on]
        unmet = sum(state not in SUCCEEDED for state in before)
        state = _first_state(before)
        states[stage.id] = state
        rows.append(
            {
                **_FRESH_CARD,
                **card_settings(stage.spec, roles[stage.role]),
                "id": ids[stage.id],
                "run_id": run_id,
                "line_id": group_ids[stage.role, stage.priority],
                "parent_id": parent.id if parent else 0,
                "path": f"{parent.path}/{stage.id}" if parent else stage.id,
                "state": state,
                "claim_as": "to_admit" if state == "ready" else None,
                "ready_at": transaction.now if state == "ready" else None,
                "dry": inherits_dry or "planned" in before,
                "unmet_dependencies": unmet,
                "has_dependents": stage.id in depended_on,
            }
        )
    insert_rows(transaction.connection, cards, rows)
    links = [
        {"card_id": ids[stage.id], "dependency_id": ids[key]} for stage in stages for key in stage.depends_on
    ]
    insert_rows(transaction.connection, edges, links)
    for key in depended_on & existing.keys():
        transaction.change(existing[key], has_dependents=True)
    tallies = Counter((row["line_id"], row["state"], row["claim_as"]) for row in rows)
    for (group_id, state, claim_as), number in tallies.items():
        transaction.count(group_id, state, None, claim_as, number)
    return sum(row["state"] != "blocked" for row in rows)


def _first_state(dependencies: Collection[State]) -> State:
    if any(state in UNSUCCESSFUL for state in dependencies):
        return "blocked"
    return "ready" if all(state in SUCCEEDED for state in dependencies) else "todo"


def _group_ids(
    transaction: Transaction, run_id: str, wanted: set[tuple[str, int]], roles: Mapping[str, Role]
) -> dict[tuple[str, int], int]:
    """By role and priority, the ids of the run's card groups. Those that are wanted and missing are added."""
    present = transaction.connection.execute(
        select(lines.c.role, lines.c.priority, lines.c.id).where(lines.c.run_id == run_id)
    )
    ids = {(role, priority): group_id for role, priority, group_id in present}
    for key, priority in sorted(wanted - ids.keys()):
        transaction.require_run(run_id)
        (ids[key, priority],) = new_ids(transaction, lines, 1)
        group = {
            "id": ids[key, priority],
            "run_id": run_id,
            "role": key,
            "priority": priority,
            "active": False,
            "submitted_at": transaction.run(run_id).created_at,
        }
        transaction.connection.execute(
            insert(lines), group | dict.fromkeys(GROUP_COUNTERS, 0) | group_settings(run_id, key, roles[key])
        )
    return ids
