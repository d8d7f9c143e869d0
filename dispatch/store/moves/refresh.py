"""`dispatch retry --refresh`: giving a run today's files."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from sqlalchemy import and_, or_, select, update

from dispatch.model.errors import Refused
from dispatch.model.plan import (
    ADDED_AT_RUN_TIME,
    INHERITED,
    WRAPPER_WORKERS,
    Plan,
    Spec,
    Stage,
    part_of,
    role_name,
    spec_for_tries,
)
from dispatch.model.role import Role
from dispatch.model.states import SUCCEEDED
from dispatch.store.moves import creation
from dispatch.store.records import starts_with
from dispatch.store.rows import CardRow
from dispatch.store.tables import cards, edges, lines, runs
from dispatch.store.transaction import SELECT_CARDS, Transaction

# What a user calls the parts of a spec.
_WRITTEN_AS = {
    "takes": "inputs",
    "takes_folders": "folders",
    "takes_stage": "for_each",
    "items": "for_each",
    "rows": "for_each",
    "path": "output",
    "after": "depends_on",
    "retries": "retry",
    "backoff_ms": "retry",
}


@dataclass
class Edits:
    """The differences between a run and today's files, in words."""

    applied: list[str] = field(default_factory=list)
    not_applied: list[str] = field(default_factory=list)


def refresh(transaction: Transaction, run_id: str, plan: Plan, blobs: Mapping[str, bytes]) -> Edits:
    """Take a new plan's roles, and its settings for cards that have no result and no attempt under way."""
    return _Refresh(transaction, run_id, plan, blobs).apply()


def stage_edits(old: Spec, new: Spec) -> list[str]:
    """The keys of a stage that differ between its stored spec and today's."""

    def flattened(spec: Spec) -> dict[str, Any]:
        flat = {key: value for key, value in spec.items() if key not in ("loops", "stage")}
        params = {key: value for key, value in spec.get("params", {}).items() if key != "instruction"}
        return flat | {"params": params, **spec.get("stage", {})}

    changed = _changed_keys(flattened(spec_for_tries(old)), flattened(new))
    return list(dict.fromkeys(_WRITTEN_AS.get(key, key) for key in changed))


def role_edits(old: Role, new: Role) -> list[str]:
    def flattened(role: Role) -> dict[str, Any]:
        settings = role.model_dump(mode="json", exclude={"config", "snapshot", "secrets", "traits"})
        config = {f"config.{key}": value for key, value in role.config.items()}
        return settings | config | {"files": role.snapshot.reference if role.snapshot else None}

    return _changed_keys(flattened(old), flattened(new))


class _Refresh:
    def __init__(self, transaction: Transaction, run_id: str, plan: Plan, blobs: Mapping[str, bytes]) -> None:
        self._transaction = transaction
        self._run_id = run_id
        self._plan = plan
        self._blobs = blobs
        self._edits = Edits()
        stages = transaction.find(SELECT_CARDS.where(cards.c.run_id == run_id, cards.c.parent_id == 0))
        self._stages = {card.path: card for card in stages}

    def apply(self) -> Edits:
        if self._plan.stages:
            _refuse_other_graph(self._transaction, self._run_id, self._stages, self._plan)
        self._update_roles()
        for stage in self._plan.stages:
            self._update_stage(stage)
        if not self._edits.not_applied:
            # The run is what today's files ask for, so they may be submitted with its key.
            ours = update(runs).where(runs.c.id == self._run_id)
            self._transaction.connection.execute(ours.values(origin=self._plan.origin.model_dump()))
        self._transaction.run_event(self._run_id, "refreshed", vars(self._edits))
        return self._edits

    def _update_roles(self) -> None:
        ours = runs.c.id == self._run_id
        roles = self._transaction.connection.scalar(select(runs.c.roles).where(ours))
        finished = self._roles_without_work()
        for key, role in self._plan.roles.items():
            if key in roles:
                _replace_role(self._transaction, self._run_id, key, roles[key], role)
                # A wrapper's role repeats the edits of the role that it wraps, so only that one's are noted.
                if key == role.name and (changed := role_edits(Role.model_validate(roles[key]), role)):
                    why_not = "its cards have completed" if key in finished else None
                    self._note(f'role "{key}"', changed, why_not)
            roles[key] = role.model_dump(mode="json")
        self._transaction.connection.execute(update(runs).where(ours).values(roles=roles))

    def _roles_without_work(self) -> set[str | None]:
        """The roles of stages, if no card of theirs is left or can still be spawned."""
        done: set[str | None] = set()
        open_roles: set[str | None] = set()
        for card in self._stages.values():
            name = role_name(self._transaction.group(card.line_id).role)
            if card.state not in SUCCEEDED or self._open_revisers(self._transaction.spec(card)):
                open_roles.add(name)
            else:
                done.add(name)
        with_open_cards = select(lines.c.role).where(
            lines.c.id.in_(
                select(cards.c.line_id).where(cards.c.run_id == self._run_id, cards.c.state.not_in(SUCCEEDED))
            )
        )
        return done - open_roles - set(self._transaction.connection.scalars(with_open_cards))

    def _update_stage(self, stage: Stage) -> None:
        card = self._stages[stage.id]
        what = f'stage "{stage.id}"'
        if stage.priority != self._transaction.group(card.line_id).priority:
            self._note(what, ["priority"], "it is fixed at submit")
        old = self._transaction.spec(card)
        if not (changed := stage_edits(old, stage.spec)):
            return
        if old.get("loops", []) not in ([], stage.spec.get("loops")):
            raise Refused(f'the revise around "{stage.id}" has changed. Submit a new run.')
        if _can_change(card):
            self._set_spec(card, old, stage.spec | part_of(old, ADDED_AT_RUN_TIME))
            self._note(what, changed)
        elif card.state not in SUCCEEDED:
            self._note(what, changed, "it is under way; cancel it first")
        elif "for_each" in changed and self._open_revisers(old):
            self._note(what, changed, "its further tries must have the items of the first")
        elif revisers := self._open_revisers(old):
            self._transaction.change(card, spec=old | {"for_later_tries": stage.spec})
            self._update_tries(stage, spec_for_tries(old), revisers)
            self._note(f"{what}, for its further tries", changed)
        else:
            self._note(what, changed, "it has completed")

    def _open_revisers(self, spec: Spec) -> list[str]:
        return [name for name in spec.get("loops", []) if self._stages[name].state not in SUCCEEDED]

    def _update_tries(self, stage: Stage, old: Spec, revisers: list[str]) -> None:
        below = or_(*(starts_with(cards.c.path, f"{name}/") for name in revisers))
        for card, spec in self._cards_with_specs(below, cards.c.state.not_in(SUCCEEDED)):
            if spec.get("replaces") == stage.id and _can_change(card):
                self._set_spec(
                    card, spec, _carried_over(spec, old, stage.spec, old.keys() | stage.spec.keys())
                )

    def _set_spec(self, card: CardRow, old: Spec, new: Spec) -> None:
        role = self._plan.roles[self._transaction.group(card.line_id).role]
        if card.children and role.worker in WRAPPER_WORKERS:
            self._update_children(card, old, new)
        self._transaction.change(card, **creation.card_settings(new, role))

    def _update_children(self, parent: CardRow, old: Spec, new: Spec) -> None:
        """Apply a wrapper's edits to the children that took their settings from it: its items or its checks."""
        settings = new.get("stage", {})
        items = settings.get("items")
        if "rows" in settings:
            items = [json.loads(row) for row in self._blobs[settings["rows"]].splitlines()]
        items_changed = Refused(
            f'the items of "{parent.path}" are fewer now, or one that is done has changed. Submit a new run.'
        )
        if items is not None and len(items) < parent.children:
            raise items_changed
        for index, (child, spec) in enumerate(self._cards_with_specs(cards.c.parent_id == parent.id)):
            if "revise" in settings and "checks" not in spec.get("stage", {}):
                continue
            if _can_change(child):
                fresh = _carried_over(spec, old, new, INHERITED)
                if items is not None:
                    fresh["item"] = items[index]
                self._set_spec(child, spec, fresh)
            elif items is not None and items[index] != spec.get("item"):
                raise items_changed

    def _cards_with_specs(self, *where: Any) -> list[tuple[CardRow, Spec]]:
        self._transaction.flush()
        chosen = SELECT_CARDS.add_columns(cards.c.spec).where(cards.c.run_id == self._run_id, *where)
        rows = self._transaction.connection.execute(chosen.order_by(cards.c.id)).all()
        return [(self._transaction.adopt(row), row.spec) for row in rows]

    def _note(self, what: str, changed: list[str], why_not: str | None = None) -> None:
        edit = f"{what}: {', '.join(changed)}"
        if why_not:
            self._edits.not_applied.append(f"{edit} ({why_not})")
        else:
            self._edits.applied.append(edit)


def _can_change(card: CardRow) -> bool:
    return card.state not in SUCCEEDED and card.step == "begin"


def _changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        key
        for key in sorted(old.keys() | new.keys())
        if (key in old, old.get(key)) != (key in new, new.get(key))
    ]


def _carried_over(copy: Spec, old: Spec, new: Spec, keys: Iterable[str]) -> Spec:
    """A copy of `old` with the changes from `old` to `new`. Where the copy has a value of its own, that stays."""
    return cast(Spec, _merge_changes(copy, old, new, keys))


def _merge_changes(
    copy: Mapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any], keys: Iterable[str]
) -> dict[str, Any]:
    fresh = dict(copy)
    for key in set(keys).intersection(_changed_keys(old, new)):
        if copy.get(key) == old.get(key):
            fresh.pop(key, None)
            if key in new:
                fresh[key] = new[key]
        elif all(isinstance(each.get(key, {}), dict) for each in (copy, old, new)):
            before, after = old.get(key, {}), new.get(key, {})
            fresh[key] = _merge_changes(copy.get(key, {}), before, after, before.keys() | after.keys())
    return fresh


def _replace_role(transaction: Transaction, run_id: str, key: str, old: dict[str, Any], role: Role) -> None:
    if (old["worker"], old["mode"]) != (role.worker, role.mode):
        raise Refused(f'role "{role.name}" now has another worker or mode. Submit a new run.')
    ours = and_(lines.c.run_id == run_id, lines.c.role == key)
    transaction.connection.execute(
        update(lines).where(ours).values(creation.group_settings(run_id, key, role))
    )
    if old["config"].get("deadline_ms") != role.config.get("deadline_ms"):
        idle = and_(
            cards.c.run_id == run_id,
            cards.c.line_id.in_(select(lines.c.id).where(ours)),
            cards.c.step == "begin",
        )
        transaction.change_all(idle, deadline_seconds=creation.card_settings({}, role)["deadline_seconds"])


def _refuse_other_graph(
    transaction: Transaction, run_id: str, stages: dict[str, CardRow], plan: Plan
) -> None:
    paths = {card.id: path for path, card in stages.items()}
    role_of = dict(
        transaction.connection.execute(select(lines.c.id, lines.c.role).where(lines.c.run_id == run_id)).all()
    )
    of_stages = edges.c.card_id.in_(
        select(cards.c.id).where(cards.c.run_id == run_id, cards.c.parent_id == 0)
    )
    links = {
        (paths[card], paths[dependency])
        for card, dependency in transaction.connection.execute(select(edges).where(of_stages))
    }
    stored_roles = {path: role_of[card.line_id] for path, card in stages.items()}
    new_roles = {stage.id: stage.role for stage in plan.stages}
    new_links = {(stage.id, each) for stage in plan.stages for each in stage.depends_on}
    if stored_roles != new_roles or links != new_links:
        raise Refused("the workflow's stages, roles or dependencies have changed. Submit a new run.")
