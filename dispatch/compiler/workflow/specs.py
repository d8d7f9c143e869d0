"""Turns checked stages into the specs of their cards."""

import heapq
import json
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, cast

from dispatch.compiler.bundle import Bundle
from dispatch.compiler.roles import coordinator_role
from dispatch.compiler.workflow.drafts import Scope, StageDraft
from dispatch.compiler.workflow.stage_files import NAMES_NO_LOCATION
from dispatch.model.contract.role import Role
from dispatch.model.errors import BadInput, Problem
from dispatch.model.names import role_key
from dispatch.model.states import Mode
from dispatch.model.workflow.plan import Stage
from dispatch.model.workflow.spec import Group, InnerStage, Spec
from dispatch.snapshots.folders import pack_bytes
from dispatch.validation import spell_place

# Every read of a card decodes its spec, so what is longer than this is stored as a blob.
_ITEMS_IN_SPEC = 100
_PARAMETER_CHARS_IN_SPEC = 500


class SpecWriter:
    """Adds to `roles` those of the coordinators that the stages need."""

    def __init__(self, goal: str, roles: dict[str, Role], mode: Mode | None, bundle: Bundle) -> None:
        self._goal = goal
        self._roles = roles
        self._mode = mode
        self._bundle = bundle
        self._parameters: dict[Scope, Spec] = {}

    def stage(self, draft: StageDraft) -> Stage:
        # The round trip leaves plain JSON values, without what they remember of their files.
        return Stage(**json.loads(json.dumps(self._stage(draft))))

    def _stage(self, draft: StageDraft) -> InnerStage:
        written = (each for each in draft.with_outer() if "priority" in each.document.model_fields_set)
        return InnerStage(
            id=draft.document.id,
            role=self._role_key(draft),
            depends_on=[name.rpartition("/")[2] for name in draft.depends_on],
            priority=next(written, draft).document.priority,
            spec=self._spec(draft),
        )

    def _role_key(self, draft: StageDraft) -> str:
        """The key in `roles` of the role that runs the stage's own card."""
        stage = draft.document
        if draft.inner:
            return self._role_of_group(draft, "for-each" if draft.fans_out else "group")
        if stage.type != "task":
            return self._coordinator("gate" if stage.type == "human_gate" else "report", None)
        assert stage.role is not None
        if draft.fans_out or stage.revise:
            return self._coordinator("revise" if stage.revise else "for-each", self._roles[stage.role])
        return stage.role

    def _coordinator(self, worker: str, serving: Role | None) -> str:
        key = role_key(serving.name if serving else None, worker)
        if key not in self._roles:
            self._roles[key] = coordinator_role(worker, serving, self._mode)
        return key

    def _role_of_group(self, draft: StageDraft, worker: str) -> str:
        """A group is as real as the most real of its roles."""
        modes = {self._roles[each.document.role].mode for each in draft.with_inner() if each.document.role}
        by_reality: tuple[Mode, ...] = ("live", "mock", "dry-run")
        mode = next((each for each in by_reality if each in modes), self._mode or "live")
        key = role_key(None, f"{worker}:{mode}")
        if key not in self._roles:
            self._roles[key] = coordinator_role(worker, None, mode)
        return key

    def _spec(self, draft: StageDraft) -> Spec:
        document, file = draft.document, draft.scope.file.label
        bundle = self._bundle
        self._refuse_remote_locations(draft)
        params = dict(document.params)
        if params.get("instruction"):
            params["instruction"] = bundle.instruction(params["instruction"], file, draft.place)
        bundle.vet_settings(params, file, (*draft.place, "params"))
        bundle.vet_data(draft.inputs, file, (*draft.place, "inputs"))
        bundle.vet_data([document.when, document.result], file, draft.place)
        whole: Spec = {
            "instruction": bundle.instruction(draft.instruction(self._goal), file, draft.place),
            "params": params,
            "inputs": draft.inputs,
            "folders": {name: self._folder(draft, name) for name in draft.folders},
            "stage": self._settings(draft),
            "takes": draft.takes,
            "takes_folders": draft.takes_folders,
            "takes_stage": draft.takes_stage,
            "loops": draft.loops,
            "retries": document.retry.max,
            "deadline_ms": document.deadline_ms or 0,
            "may_be_redone": draft.may_be_redone,
            **self._parameters_of(draft),
        }
        spec = cast(Spec, {name: value for name, value in whole.items() if value})
        if document.retry.max:
            spec["backoff_ms"] = document.retry.backoff_ms
        self._add_structure(spec, draft)
        return spec

    def _refuse_remote_locations(self, draft: StageDraft) -> None:
        role = draft.document.role
        for name in self._roles[role].traits.location_inputs if role else ():
            if name in draft.remote_inputs:
                place = spell_place((*draft.place, "inputs", name))
                raise BadInput(Problem(NAMES_NO_LOCATION, draft.scope.file.label, place))

    def _folder(self, draft: StageDraft, name: str) -> str:
        folder, files = draft.folders[name]
        if isinstance(folder, Path):
            return files.pack_folder(folder, self._bundle)
        return files.pin(folder, self._bundle, draft.scope.file.label, (*draft.place, "folders", name))

    def _settings(self, draft: StageDraft) -> dict[str, Any]:
        file = draft.scope.file.label
        settings = dict(draft.stage)
        rows = draft.rows
        if len(settings.get("items", ())) > _ITEMS_IN_SPEC:
            rows = "".join(f"{json.dumps(item)}\n" for item in settings.pop("items")).encode()
        if rows is not None:
            settings["rows"] = self._bundle.pack_rows(rows, file, (*draft.place, "for_each"))
        self._bundle.vet_data(settings, file, draft.place)
        if draft.fans_out and draft.document.on_failure == "continue":
            settings["on_failure"] = "continue"
        if draft.fans_out and draft.inner:
            settings["item_role"] = self._role_of_group(draft, "group")
        return settings

    def _add_structure(self, spec: Spec, draft: StageDraft) -> None:
        """With `for_each`, a group, `on_failure` and a `when` about the item are for each item's card."""
        each: Spec = {}
        own = each if draft.fans_out else spec
        if draft.when:
            (own if "item" in draft.when["takes"] else spec)["when"] = draft.when
        if draft.document.on_failure == "continue":
            own["continues"] = True
        if draft.inner:
            own["group"] = self._group(draft, draft.inner)
            own["stage"] = {
                "stages": [inner["id"] for inner in own["group"]["stages"]],
                "tasks": [
                    name for name, inner in draft.inner.stages.items() if inner.document.type == "task"
                ],
            }
            if any(inner.may_have_errors for inner in draft.inner.stages.values()):
                own["may_have_errors"] = True
        if draft.fans_out and draft.may_have_errors:
            spec["may_have_errors"] = True
        if each:
            spec["each"] = each
        if each or draft.inner or draft.scope.owner:
            spec["name"] = draft.name
        if draft.inner and not draft.fans_out and not draft.scope.owner:
            spec["scope"] = {draft.name: draft.name}

    def _group(self, draft: StageDraft, inner: Scope) -> Group:
        group = Group(name=draft.name, stages=[self._stage(each) for each in _in_order(inner)])
        if draft.result:
            group["result"] = draft.result
        return group

    def _parameters_of(self, draft: StageDraft) -> Spec:
        if draft.scope not in self._parameters:
            self._parameters[draft.scope] = self._known_parameters(draft.scope)
        taken = draft.scope.taken_parameters()
        return self._parameters[draft.scope] | {
            "takes_parameters": {name: draft.take(each) for name, each in taken.items()},
            "parameter_schemas": {name: each.schema for name, each in taken.items() if each.schema},
        }

    def _known_parameters(self, scope: Scope) -> Spec:
        known = scope.known_parameters()
        self._bundle.vet_settings(known, scope.file.label, ("parameters",))
        texts = {name: json.dumps(value) for name, value in known.items()}
        long = {name: text for name, text in texts.items() if len(text) > _PARAMETER_CHARS_IN_SPEC}
        return {
            "parameters": {name: value for name, value in known.items() if name not in long},
            "long_parameters": {
                name: pack_bytes(text.encode(), self._bundle.blobs.put) for name, text in long.items()
            },
        }


def _in_order(scope: Scope) -> Iterator[StageDraft]:
    """As they were written, except that each comes after those that it depends on."""
    drafts = list(scope.stages.values())
    places = {draft.name: place for place, draft in enumerate(drafts)}
    sorter = TopologicalSorter(
        {places[each.name]: [places[name] for name in each.depends_on] for each in drafts}
    )
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        first = heapq.heappop(ready)
        sorter.done(first)
        yield drafts[first]
