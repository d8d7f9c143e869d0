"""Adding cards: a run's stages, and a parent's children."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, func, insert, select

from dispatch.model import bounds
from dispatch.model.contract.role import Role
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.states import SUCCEEDED, UNSUCCESSFUL, State
from dispatch.model.workflow import groups
from dispatch.model.workflow.plan import Plan, Stage
from dispatch.model.workflow.spec import WRAPPER_WORKERS, Spec, part_of
from dispatch.store.moves import lifecycle, redoing
from dispatch.store.row_queries import SELECT_CARDS
from dispatch.store.rows import IDLE_GROUP, CardRow
from dispatch.store.sql import locks
from dispatch.store.sql.batches import insert_rows
from dispatch.store.sql.statements import among
from dispatch.store.tables import cards, edges, full_path, id_sequences, lines, runs
from dispatch.store.transaction import Transaction

_FRESH_CARD = {
    "step": "begin",
    "waiting_for": None,
    "started_at": None,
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


class _Parent(NamedTuple):
    # 0 for a run's stages.
    id: int
    # What its children's paths start with.
    prefix: str
    is_dry: bool


def create_run(
    transaction: Transaction, run_id: str, plan: Plan, key: str | None, budget_usd: float | None
) -> str:
    """Store the run and return its id, or the id of the run that already has this key."""
    if key is not None:
        locks.take(transaction.connection, [locks.of_key(key)])
        if existing := transaction.connection.scalar(select(runs.c.id).where(runs.c.key == key)):
            return str(existing)
    add_run(transaction, run_id, plan, key, budget_usd)
    add_stages(transaction, run_id, plan, {})
    return run_id


def add_run(
    transaction: Transaction, run_id: str, plan: Plan, key: str | None, budget_usd: float | None
) -> None:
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
        "submitted_by": plan.submitted_by,
    }
    detail: dict[str, Any] = {"by": plan.submitted_by} if plan.submitted_by else {}
    if registered := plan.origin.registered:
        run |= {"registered_as": registered.name, "version": registered.version}
        detail |= {"workflow": registered.name, "version": str(registered.version)}
    transaction.connection.execute(insert(runs), run)
    transaction.run_event(run_id, "run_submitted", detail or None)


def add_stages(transaction: Transaction, run_id: str, plan: Plan, finished: Mapping[str, CardRow]) -> None:
    """Those of the plan's stages that are not among the `finished` ones, which a rerun has taken over."""
    new = [stage for stage in plan.stages if stage.id not in finished]
    _mark_after_synthesized(transaction, new, finished)
    _Insertion(transaction, run_id, plan.roles, new).add_stages(finished)
    links = [
        {"card_id": finished[stage.id].id, "dependency_id": finished[name].id}
        for stage in plan.stages
        if stage.id in finished
        for name in stage.depends_on
    ]
    insert_rows(transaction.connection, edges, links)
    depended_on = {name for stage in plan.stages for name in stage.depends_on}
    for name, card in finished.items():
        transaction.change(card, has_dependents=name in depended_on)


def spawn(transaction: Transaction, parent: CardRow, children: Sequence[Stage]) -> int:
    """Add those children whose keys are new, and return how many that was."""
    stored = _existing_siblings(transaction, parent, children)
    outdated = {key: card for key, card in stored.items() if card.kept_as == "outdated"}
    existing = {key: card for key, card in stored.items() if key not in outdated}
    new = _new_children(children, existing)
    _inherit_from_parent(transaction, parent, children)
    if not new:
        return 0
    _mark_after_synthesized(transaction, new.values(), existing)
    added = sum(1 + len(child.children) for key, child in new.items() if key not in outdated)
    if sum(transaction.run(parent.run_id).counts.values()) + added > bounds.CARDS_PER_RUN:
        raise BadInput(f"the run would pass the limit of {bounds.CARDS_PER_RUN:,} cards")
    roles = _roles_for(transaction, parent.run_id, new.values())
    transaction.event(parent, "spawned", {"children": len(new)})
    insertion = _Insertion(transaction, parent.run_id, roles, list(new.values()))
    opened = insertion.add_children(parent, existing, outdated)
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
        "has_open_condition": "when" in spec,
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
            child.spec.update(part_of(spec, ["earlier_run", "may_be_redone"]))
        else:
            _inherit(child.spec, spec)
        for inner in child.children:
            inner.spec.update(part_of(child.spec, ["tries"]))
            _inherit(inner.spec, child.spec)
    if own_tries != spec.get("own_tries", {}):
        transaction.change(parent, spec=spec | {"own_tries": own_tries})


def _inherit(spec: Spec, parent: Spec) -> None:
    spec.update(part_of(parent, ("synthesized_from", "may_be_redone")))
    if "earlier_run" in parent and spec.get("name") not in parent["earlier_run"]["redone"]:
        spec["earlier_run"] = parent["earlier_run"]
    if "loops" in parent:
        spec["loops"] = [*parent["loops"], *spec.get("loops", [])]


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


class _Insertion:
    """Stores some siblings with their edges, and the stages of those that are groups."""

    def __init__(
        self, transaction: Transaction, run_id: str, roles: Mapping[str, Role], stages: Sequence[Stage]
    ) -> None:
        self._transaction = transaction
        self._run_id = run_id
        self._roles = roles
        self._stages = stages
        every = [each for stage in stages for each in (stage, *stage.children)]
        self._group_ids = _group_ids(
            transaction, run_id, {(each.role, each.priority) for each in every}, roles
        )
        self._free_ids = iter(new_ids(transaction, cards, len(every)))
        self._rows: list[dict[str, Any]] = []
        self._links: list[dict[str, int]] = []

    def add_stages(self, existing: Mapping[str, CardRow]) -> None:
        self._add_rows(self._stages, _Parent(0, "", is_dry=False), existing, {})
        self._insert()

    def add_children(
        self, parent: CardRow, existing: Mapping[str, CardRow], outdated: Mapping[str, CardRow]
    ) -> int:
        """Returns how many are unfinished."""
        above = _Parent(parent.id, f"{parent.path}/", lifecycle.is_dry(self._transaction, parent))
        rows = self._add_rows(self._stages, above, existing, outdated)
        self._insert()
        return sum(row["state"] != "blocked" for row in rows)

    def _add_rows(
        self,
        stages: Sequence[Stage],
        parent: _Parent,
        existing: Mapping[str, CardRow],
        outdated: Mapping[str, CardRow],
    ) -> list[dict[str, Any]]:
        ids = {key: card.id for key, card in (*existing.items(), *outdated.items())}
        ids |= {stage.id: next(self._free_ids) for stage in stages if stage.id not in outdated}
        states = {key: _state_for_dependents(card) for key, card in existing.items()}
        depended_on = {key for stage in stages for key in stage.depends_on}
        rows = []
        for stage in stages:
            row = self._row(stage, parent, [states.get(key, "todo") for key in stage.depends_on])
            row |= {"id": ids[stage.id], "has_dependents": stage.id in depended_on}
            rows.append(row)
            states[stage.id] = row["state"]
            self._links += [{"card_id": row["id"], "dependency_id": ids[key]} for key in stage.depends_on]
            if stage.id in outdated:
                redoing.revive(self._transaction, outdated[stage.id], row)
                continue
            self._rows.append(row)
            if stage.children:
                self._begin_group(stage, row)
        for key in depended_on & existing.keys():
            self._transaction.change(existing[key], has_dependents=True)
        return rows

    def _row(self, stage: Stage, parent: _Parent, dependencies: Collection[State]) -> dict[str, Any]:
        state = _first_state(dependencies)
        is_queued = state == "ready" or (state == "todo" and "scope" in stage.spec)
        return {
            **_FRESH_CARD,
            **card_settings(stage.spec, self._roles[stage.role]),
            "run_id": self._run_id,
            "line_id": self._group_ids[stage.role, stage.priority],
            "parent_id": parent.id,
            "path": parent.prefix + stage.id,
            "state": state,
            "claim_as": lifecycle.first_claim("when" in stage.spec) if state == "ready" else None,
            "ready_at": self._transaction.now if is_queued else None,
            "dry": parent.is_dry or "planned" in dependencies,
            "unmet_dependencies": sum(each not in SUCCEEDED for each in dependencies),
        }

    def _begin_group(self, stage: Stage, row: dict[str, Any]) -> None:
        """The card starts out as its first call would leave it, which saves each item a transaction."""
        row |= {
            "spec": groups.without_stages(stage.spec),
            "state": "waiting",
            "waiting_for": "children",
            "claim_as": None,
            "ready_at": None,
            "step": "poll",
            "attempt": 1,
            "started_at": self._transaction.now,
            "children": len(stage.children),
            "open_children": len(stage.children),
        }
        for kind, detail in (("started", None), ("waiting", {"for": "children"})):
            self._transaction.run_event(self._run_id, kind, detail, row["id"], attempt=1)
        is_dry = row["dry"] or self._roles[stage.role].mode == "dry-run"
        self._add_rows(stage.children, _Parent(row["id"], f"{row['path']}/", is_dry), {}, {})

    def _insert(self) -> None:
        insert_rows(self._transaction.connection, cards, self._rows)
        insert_rows(self._transaction.connection, edges, self._links)
        kinds = (itemgetter("line_id", "state", "waiting_for", "claim_as")(row) for row in self._rows)
        for (group_id, state, waiting_for, claim_as), number in Counter(kinds).items():
            self._transaction.count(group_id, state, waiting_for, claim_as, number)


def _state_for_dependents(card: CardRow) -> State:
    if not card.lets_dependents_start:
        return card.state
    return "planned" if card.state == "planned" or card.dry else "completed"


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
            "submitted_at": transaction.run(run_id).created_at,
        }
        transaction.connection.execute(
            insert(lines), group | IDLE_GROUP | group_settings(run_id, key, roles[key])
        )
    return ids
