"""Turning a parent's `Child`ren into cards, in fenced chunks."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from dispatch.fleet.calls.call import Call
from dispatch.model import bounds
from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.contract.outcomes import Child, Take
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.security.scrub import holds_secret
from dispatch.model.values import to_json
from dispatch.model.workflow import groups
from dispatch.model.workflow.plan import Stage
from dispatch.model.workflow.spec import InnerStage, Spec, Takes, part_of, spec_for_tries
from dispatch.model.workflow.takes import PARTS, WHOLE
from dispatch.store.moves import creation, leases
from dispatch.store.queries import card_queries
from dispatch.store.shared_results import share
from dispatch.store.transaction import Transaction

_FIRST_CHUNK_CARDS = 250
_CHUNK_CARDS = 1000
_CHUNK_BYTES = 4 * bounds.MB


def spawn(call: Call, children: Iterable[Child]) -> int:
    """Store the children that are new, and return how many that was."""

    def add(transaction: Transaction, chunk: list[Stage]) -> int:
        return creation.spawn(transaction, leases.running_card(transaction, call.lease), chunk)

    return sum(call.write(partial(add, chunk=chunk)) for chunk in _chunks(_StageBuilder(call), children))


def _chunks(builder: "_StageBuilder", children: Iterable[Child]) -> Iterator[list[Stage]]:
    # The first chunks are small, so that slots have work while the rest is stored.
    wanted = _FIRST_CHUNK_CARDS
    chunk: list[Stage] = []
    cards = size = 0
    for child in children:
        stage = builder.build(child)
        chunk.append(stage)
        cards += 1 + len(stage.children)
        size += len(to_json(stage.spec, f'the input of the child "{child.key}"'))
        if cards >= wanted or size >= _CHUNK_BYTES:
            yield chunk
            wanted = min(2 * wanted, _CHUNK_CARDS)
            chunk = []
            cards = size = 0
    if chunk:
        yield chunk


class _StageBuilder:
    """Turns each Child of one parent into what the store takes."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._parent = call.lease.path
        self._templates: dict[str, Stage] = {}
        self._inner_stages = {each["id"]: each for each in groups.inner_stages(call.lease.spec)}
        # Those that the store has been told to keep results of.
        self._other_runs: set[str] = set()

    def build(self, child: Child) -> Stage:
        self._check(child)
        if child.inner:
            stage = _inner_stage(self._call.lease.spec, self._inner_stages[child.key], self._parent)
            self._add_values(stage.spec, child)
            return stage
        role, spec = self._inherited(child)
        self._add_values(spec, child)
        _add_settings(spec, child)
        given = [*child.inputs.values(), *child.folders.values()]
        taken_from = [value.card for value in given if isinstance(value, Take) and not value.run_id]
        depends_on = list(dict.fromkeys([*child.after, *taken_from]))
        path = f"{self._parent}/{child.key}"
        spec = groups.at_path(spec, path)
        children = []
        if "group" in spec and not depends_on and _needs_no_first_call(spec):
            children = [_inner_stage(spec, each, path) for each in spec["group"]["stages"]]
        priority = self._priority(child)
        return Stage(
            id=child.key, role=role, depends_on=depends_on, priority=priority, spec=spec, children=children
        )

    def _check(self, child: Child) -> None:
        path = f"{self._parent}/{child.key}"
        if not (
            is_safe_relative_path(child.key) and child.key.isprintable() and len(path) <= bounds.PATH_CHARS
        ):
            raise BadInput(
                f"{child.key!r:.100} cannot be a child's key: it must read as a short relative path"
            )
        if variable := self._call.scrubber.find_in(child.item):
            raise BadInput(f'the item of "{path}" {holds_secret(variable)}')

    def _inherited(self, child: Child) -> tuple[str, Spec]:
        """The child's role, and the spec that it starts from."""
        like = child.replaces or child.like
        if like is None:
            return child.role or self._call.lease.group.role, {}
        template = self._template(like)
        mark = part_of(template.spec, ["synthesized_from"])
        if child.role is None:
            return template.role, spec_for_tries(template.spec) | mark
        return child.role, groups.spec_like(template.spec) | mark

    def _priority(self, child: Child) -> int:
        if child.priority is not None:
            return child.priority
        if child.replaces:
            return self._template(child.replaces).priority
        return self._call.lease.group.priority

    def _template(self, path: str) -> Stage:
        """The card that a child is like, or replaces."""
        if path not in self._templates:
            run_id = self._call.lease.run_id
            self._templates[path] = self._call.read(
                lambda connection: creation.stage_of(
                    connection, card_queries.find_card(connection, run_id, path)
                )
            )
        return self._templates[path]

    def _add_values(self, spec: Spec, child: Child) -> None:
        scrubber = self._call.scrubber
        if child.instruction:
            spec["instruction"] = scrubber.text(child.instruction)
        if child.params:
            spec["params"] = spec.get("params", {}) | scrubber.data(dict(child.params))
        if child.inputs:
            spec["inputs"], spec["takes"] = self._overlaid(
                child.inputs, spec.get("inputs", {}), spec.get("takes", {})
            )
        if child.folders:
            spec["folders"], spec["takes_folders"] = self._overlaid(
                child.folders, spec.get("folders", {}), spec.get("takes_folders", {})
            )
        if child.stage:
            spec["stage"] = spec.get("stage", {}) | dict(child.stage)
        if child.item is not None:
            spec["item"] = child.item

    def _overlaid(
        self, given: Mapping[str, Any], literals: dict[str, Any], takes: Takes
    ) -> tuple[dict[str, Any], Takes]:
        """Inherited literals and takes, with the child's own in place of those of the same name."""
        literals = {name: value for name, value in literals.items() if name not in given}
        takes = {name: source for name, source in takes.items() if name not in given}
        own_literals = {}
        for name, value in given.items():
            if isinstance(value, Take):
                takes[name] = self._source_of(value)
            else:
                own_literals[name] = value
        return literals | self._call.scrubber.data(own_literals), takes

    def _source_of(self, take: Take) -> list[str]:
        first = take.part.partition(".")[0]
        if first not in PARTS and take.part != WHOLE:
            raise BadInput(unknown_name("part of a result", first, PARTS))
        if not take.run_id:
            return [f"{self._parent}/{take.card}", take.part]
        if take.run_id not in self._other_runs:
            call = self._call
            call.retry_while_store_is_down(partial(share, call.node.store, take.run_id, call.lease.run_id))
            self._other_runs.add(take.run_id)
        return [take.card, take.part, take.run_id]


def _inner_stage(group: Spec, stage: InnerStage, group_path: str) -> Stage:
    path = f"{group_path}/{stage['id']}"
    if len(path) > bounds.PATH_CHARS:
        raise BadInput(f'the path "{path:.100}..." is past the limit of {bounds.PATH_CHARS} characters')
    spec = groups.at_path(groups.inner_spec(group, stage), path)
    return Stage(
        id=stage["id"],
        role=stage["role"],
        depends_on=stage["depends_on"],
        priority=stage["priority"],
        spec=spec,
    )


def _needs_no_first_call(group: Spec) -> bool:
    """Whether all that the group's worker would do at first is to spawn its stages as they are."""
    return "when" not in group and "feedback" not in group.get("inputs", {})


def _add_settings(spec: Spec, child: Child) -> None:
    if child.retries is not None:
        spec["retries"] = child.retries
    if child.backoff_ms is not None:
        spec["backoff_ms"] = child.backoff_ms
    if child.result_codes:
        spec["result_codes"] = list(child.result_codes)
    if child.stop_codes:
        spec["stop_codes"] = list(child.stop_codes)
    if child.cache_key:
        spec["cache_key"] = child.cache_key
        spec["reuse"] = child.reuse
    if child.key_covers_item:
        spec["key_covers_item"] = True
    if child.replaces:
        spec["replaces"] = child.replaces
