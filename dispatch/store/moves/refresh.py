"""`dispatch retry --refresh`: giving a run today's files."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, and_, select, update

from dispatch.model.contract.role import Role
from dispatch.model.errors import Refused
from dispatch.model.names import role_name
from dispatch.model.states import SUCCEEDED
from dispatch.model.workflow import groups
from dispatch.model.workflow.edits import (
    approvals_in,
    carried_over,
    role_edits,
    shape_of,
    source_of_items,
    stage_edits,
)
from dispatch.model.workflow.plan import Plan, Stage
from dispatch.model.workflow.spec import (
    ADDED_AT_RUN_TIME,
    WRAPPER_WORKERS,
    Spec,
    part_of,
    spec_for_tries,
)
from dispatch.store.moves import bulk, creation, lifecycle, redoing
from dispatch.store.moves.retries import Forecast
from dispatch.store.queries import card_queries, run_queries
from dispatch.store.row_queries import SELECT_CARDS
from dispatch.store.rows import CardRow
from dispatch.store.sql.statements import among
from dispatch.store.tables import cards, lines, runs
from dispatch.store.transaction import Transaction


@dataclass
class Edits:
    """The differences between a run and today's files, in words."""

    applied: list[str] = field(default_factory=list)
    not_applied: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class OpenWork:
    """What will be left to do in a run once a retry has reopened its cards, which may take more chunks."""

    # The parents that may have completed, but will be reopened.
    reopened_ids: Collection[int]
    # The roles of all cards that have no result or will be reopened.
    roles: Collection[str]


def open_work(connection: Connection, run_id: str, forecast: Forecast) -> OpenWork:
    """This reads all of a run's cards, so call it outside a write."""
    without_result = select(cards.c.line_id).where(cards.c.run_id == run_id, cards.c.state.not_in(SUCCEEDED))
    groups = set(connection.scalars(without_result.distinct()))
    groups |= {parent.line_id for parent in forecast.parents.values()}
    roles = connection.scalars(select(lines.c.role).where(lines.c.id.in_(groups)))
    return OpenWork(forecast.parents.keys(), set(roles))


def refresh(
    transaction: Transaction, run_id: str, plan: Plan, read_blob: Callable[[str], bytes], work: OpenWork
) -> Edits:
    """Take a new plan's roles, and its settings for cards that have no result and no attempt under way."""
    return _Refresh(transaction, run_id, plan, read_blob, work).apply()


class _Refresh:
    def __init__(
        self,
        transaction: Transaction,
        run_id: str,
        plan: Plan,
        read_blob: Callable[[str], bytes],
        work: OpenWork,
    ) -> None:
        self._transaction = transaction
        self._run_id = run_id
        self._plan = plan
        self._read_blob = read_blob
        self._work = work
        self._edits = Edits()
        stages = transaction.find(SELECT_CARDS.where(cards.c.run_id == run_id, cards.c.parent_id == 0))
        self._stages = {card.path: card for card in stages}

    def apply(self) -> Edits:
        if self._plan.stages:
            self._refuse_other_graph()
        self._update_roles()
        for stage in self._plan.stages:
            self._update_stage(stage)
        if not self._edits.not_applied:
            # The run is what today's files ask for, so they may be submitted with its key.
            ours = update(runs).where(runs.c.id == self._run_id)
            rerun = run_queries.origin_of(self._transaction.connection, self._run_id).rerun
            origin = self._plan.origin.model_dump() | {"rerun": rerun}
            self._transaction.connection.execute(ours.values(origin=origin))
        if registered := self._plan.origin.registered:
            ours = update(runs).where(runs.c.id == self._run_id)
            self._transaction.connection.execute(ours.values(version=registered.version))
        self._transaction.run_event(self._run_id, "refreshed", vars(self._edits))
        return self._edits

    def _refuse_other_graph(self) -> None:
        dependencies = card_queries.stage_dependencies(self._transaction.connection, self._run_id)
        stored = {
            path: (self._transaction.group(card.line_id).role, set(dependencies[path]))
            for path, card in self._stages.items()
        }
        today = {stage.id: (stage.role, set(stage.depends_on)) for stage in self._plan.stages}
        if stored != today:
            raise Refused("the workflow's stages, roles or dependencies have changed. Submit a new run.")

    def _update_roles(self) -> None:
        ours = runs.c.id == self._run_id
        roles = self._transaction.connection.scalar(select(runs.c.roles).where(ours))
        finished = self._roles_without_work()
        new_deadlines = []
        for key, role in self._plan.roles.items():
            if key in roles:
                if key not in finished:
                    _refuse_fixed_edits(Role.model_validate(roles[key]), role)
                _replace_role(self._transaction, self._run_id, key, roles[key], role)
                if roles[key]["config"].get("deadline_ms") != role.config.get("deadline_ms"):
                    new_deadlines.append(key)
                # A wrapper's role repeats the edits of the role that it wraps, so only that one's are noted.
                if key == role.name and (changed := role_edits(Role.model_validate(roles[key]), role)):
                    why_not = "its cards have completed" if key in finished else None
                    self._note(f'role "{key}"', changed, why_not)
            roles[key] = role.model_dump(mode="json")
        self._transaction.connection.execute(update(runs).where(ours).values(roles=roles))
        if new_deadlines:
            bulk.start(
                self._transaction, UpdateDeadlines(run_id=self._run_id, parents=[0], roles=new_deadlines)
            )

    def _roles_without_work(self) -> set[str | None]:
        """The roles of stages, if no card of theirs is left or can still be spawned."""
        done: set[str | None] = set()
        open_roles: set[str | None] = set()
        for card in self._stages.values():
            name = role_name(self._transaction.group(card.line_id).role)
            if self._is_open(card) or self._open_revisers(self._transaction.spec(card)):
                open_roles.add(name)
            else:
                done.add(name)
        return done - open_roles - set(self._work.roles)

    def _update_stage(self, stage: Stage) -> None:
        card = self._stages[stage.id]
        what = f'stage "{stage.id}"'
        if stage.priority != self._transaction.group(card.line_id).priority:
            self._note(what, ["priority"], "it is fixed at submit")
        old = self._transaction.spec(card)
        if stage.spec.get("may_be_redone") and "may_be_redone" not in old:
            # An earlier stage has been given `on_failure`.
            old = old | {"may_be_redone": True}
            self._transaction.change(card, spec=old)
        if not (changed := stage_edits(old, stage.spec)):
            return
        if old.get("loops", []) not in ([], stage.spec.get("loops")):
            raise Refused(f'the revise around "{stage.id}" has changed. Submit a new run.')
        may_ask = self._is_open(card) or self._open_revisers(old)
        if may_ask and approvals_in(old) not in ([], approvals_in(stage.spec)):
            raise Refused(
                f'the approvers in "{stage.id}", or when they are asked, have changed. Submit a new run.'
            )
        if shape_of(old) != shape_of(stage.spec):
            raise Refused(
                f'the stages, roles or dependencies within "{stage.id}" have changed. Submit a new run.'
            )
        if self._can_change(card):
            self._set_spec(card, old, stage.spec | part_of(old, ADDED_AT_RUN_TIME))
            self._note(what, changed)
        elif self._is_open(card):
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
        return [name for name in spec.get("loops", []) if self._is_open(self._stages[name])]

    def _update_tries(self, stage: Stage, old: Spec, revisers: list[str]) -> None:
        for card, spec in self._tries_below([self._stages[name] for name in revisers]):
            if spec.get("replaces") == stage.id and self._can_change(card):
                self._set_spec(card, spec, carried_over(spec, old, stage.spec))

    def _tries_below(self, revisers: list[CardRow]) -> Iterator[tuple[CardRow, Spec]]:
        """The children of these cards and, as a try may be a loop of its own, of the revisers among those."""
        for reviser in revisers:
            for card, spec in self._children_with_specs(reviser):
                yield card, spec
                if "revise" in spec.get("stage", {}):
                    yield from self._tries_below([card])

    def _set_spec(self, card: CardRow, old: Spec, new: Spec) -> None:
        role = self._plan.roles[self._transaction.group(card.line_id).role]
        if card.children and role.worker in WRAPPER_WORKERS:
            self._update_children(card, old, new)
        self._transaction.change(card, **creation.card_settings(new, role))

    def _update_children(self, parent: CardRow, old: Spec, new: Spec) -> None:
        """Apply a wrapper's edits to the cards that took their settings from it: its items, checks or stages."""
        if source_of_items(old) != source_of_items(new):
            self._update_items(parent, new)
        before, after = _specs_below(old), _specs_below(new)
        edits = {name: [before[name], spec] for name, spec in after.items() if before[name] != spec}
        if edits:
            bulk.start(self._transaction, UpdateBelow(run_id=self._run_id, parents=[parent.id], edits=edits))

    def _update_items(self, parent: CardRow, new: Spec) -> None:
        """An item that has changed may refuse the whole retry, so all are compared in this one transaction."""
        settings = new.get("stage", {})
        items = _Rows(self._read_blob(settings["rows"])) if "rows" in settings else settings.get("items")
        items_changed = Refused(
            f'the items of "{parent.path}" are fewer now, or one that is done has changed. Submit a new run.'
        )
        if items is None or len(items) < parent.children:
            raise items_changed
        for index, (child, spec) in enumerate(self._children_with_specs(parent)):
            if index >= parent.children or items[index] == spec.get("item"):
                continue
            if not self._can_change(child):
                raise items_changed
            if "group" in spec:
                # Its stages that are done were done for another item.
                redoing.begin_anew(self._transaction, child)
                self._transaction.change(child, spec=spec | {"group": new["each"]["group"]})
                lifecycle.make_ready(self._transaction, child)
            self._transaction.change(child, spec=self._transaction.spec(child) | {"item": items[index]})

    def _children_with_specs(self, parent: CardRow) -> Iterator[tuple[CardRow, Spec]]:
        """Page by page, because PostgreSQL disconnects a writer that is silent for long."""
        pages = [bulk.Children(run_id=self._run_id, parents=[parent.id])]
        while pages:
            children, pages = pages[0].read_page(self._transaction.connection)
            yield from _with_specs(self._transaction, children)

    def _is_open(self, card: CardRow) -> bool:
        return card.state not in SUCCEEDED or card.id in self._work.reopened_ids

    def _can_change(self, card: CardRow) -> bool:
        return self._is_open(card) and card.step == "begin"

    def _note(self, what: str, changed: list[str], why_not: str | None = None) -> None:
        edit = f"{what}: {', '.join(changed)}"
        if why_not:
            self._edits.not_applied.append(f"{edit} ({why_not})")
        else:
            self._edits.applied.append(edit)


class _Rows:
    """The items in a blob of JSON lines, decoded as they are asked for."""

    def __init__(self, content: bytes) -> None:
        self._lines = content.splitlines()

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> Any:
        return json.loads(self._lines[index])


@dataclass(frozen=True, kw_only=True)
class UpdateBelow(bulk.ChildrenPass):
    """Applies a stage's edits to the cards below it that have no result and no attempt under way."""

    # By name, the old spec and the new.
    edits: dict[str, list[Spec]]

    def do_page(self, transaction: Transaction) -> Sequence[bulk.Pass]:
        children, rest = self.take_page(transaction)
        roles = run_queries.roles_of(transaction.connection, self.run_id)
        wrappers = []
        for card, spec in _with_specs(transaction, children):
            role = roles[transaction.group(card.line_id).role]
            name = spec.get("name", "")
            # A try with no name is one of another stage, which has edits of its own.
            if not name and "replaces" in spec:
                continue
            if card.state in SUCCEEDED:
                if name in self.edits and name and "loops" in spec:
                    later = self._edited(spec_for_tries(spec), name)
                    transaction.change(card, spec=spec | {"for_later_tries": later})
                continue
            if name and card.children and role.worker in WRAPPER_WORKERS:
                wrappers.append(card.id)
            if name in self.edits and (card.step == "begin" or "group" in spec):
                settings = creation.card_settings(self._edited(spec, name), role)
                # A group that is under way is past its condition.
                settings["has_open_condition"] &= card.step == "begin"
                transaction.change(card, **settings)
        return self.below(wrappers) + rest

    def _edited(self, spec: Spec, name: str) -> Spec:
        old, new = self.edits[name]
        return carried_over(spec, old, new)


@dataclass(frozen=True, kw_only=True)
class UpdateDeadlines(bulk.ChildrenPass):
    """Gives the cards of these roles that have no attempt under way their role's new deadline."""

    roles: list[str]

    def do_page(self, transaction: Transaction) -> Sequence[bulk.Pass]:
        children, rest = self.take_page(transaction)
        idle = [
            child
            for child in children
            if child.step == "begin" and transaction.group(child.line_id).role in self.roles
        ]
        roles = run_queries.roles_of(transaction.connection, self.run_id)
        for card, spec in _with_specs(transaction, idle):
            settings = creation.card_settings(spec, roles[transaction.group(card.line_id).role])
            transaction.change(card, deadline_seconds=settings["deadline_seconds"])
        return self.below(child.id for child in children if child.children) + rest


def _specs_below(spec: Spec) -> dict[str, Spec]:
    """By name, what the cards below a stage start from. The items or checks of a plain stage have no name."""
    return {each.get("name", ""): each for each in groups.specs_below(spec)}


def _with_specs(transaction: Transaction, chosen: Sequence[bulk.Outline]) -> list[tuple[CardRow, Spec]]:
    transaction.flush()
    with_specs = SELECT_CARDS.add_columns(cards.c.spec).where(among(cards.c.id, [card.id for card in chosen]))
    rows = transaction.connection.execute(with_specs.order_by(cards.c.id)).all()
    return [(transaction.adopt(row), row.spec) for row in rows]


def _refuse_fixed_edits(old: Role, new: Role) -> None:
    for key in old.traits.fixed_keys:
        if old.config.get(key) != new.config.get(key):
            what = key.replace("_", " ")
            raise Refused(f'role "{new.name}" cannot change its {what} in mid-run. Submit a new run.')


def _replace_role(transaction: Transaction, run_id: str, key: str, old: dict[str, Any], role: Role) -> None:
    if (old["worker"], old["mode"]) != (role.worker, role.mode):
        raise Refused(f'role "{role.name}" now has another worker or mode. Submit a new run.')
    ours = and_(lines.c.run_id == run_id, lines.c.role == key)
    transaction.connection.execute(
        update(lines).where(ours).values(creation.group_settings(run_id, key, role))
    )
