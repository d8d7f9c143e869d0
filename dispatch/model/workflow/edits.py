"""What differs between a stored stage or role and today's, for `retry --refresh` and `rerun`."""

from collections.abc import Mapping
from typing import Any, cast

from dispatch.model.contract.role import Role
from dispatch.model.workflow import groups
from dispatch.model.workflow.spec import (
    Spec,
    approvers_of,
    spec_for_tries,
)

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
    "long_parameters": "parameters",
    "takes_parameters": "parameters",
    "parameter_schemas": "parameters",
    "group": "stages",
    "tasks": "stages",
    "continues": "on_failure",
}
# These keys only follow from others.
_DERIVED = ("loops", "stage", "each", "name", "scope", "item_role", "may_have_errors", "may_be_redone")


def stage_edits(old: Spec, new: Spec) -> list[str]:
    """The keys of a stage that differ between its stored spec and today's."""

    def flattened(spec: Spec) -> dict[str, Any]:
        flat = {key: value for key, value in (spec | spec.get("each", {})).items() if key not in _DERIVED}
        params = {key: value for key, value in spec.get("params", {}).items() if key != "instruction"}
        settings = {key: value for key, value in spec.get("stage", {}).items() if key not in _DERIVED}
        return flat | {"params": params, **settings}

    changed = _changed_keys(flattened(spec_for_tries(old)), flattened(new))
    return list(dict.fromkeys(_WRITTEN_AS.get(key, key) for key in changed))


def role_edits(old: Role, new: Role) -> list[str]:
    def flattened(role: Role) -> dict[str, Any]:
        settings = role.model_dump(mode="json", exclude={"config", "snapshot", "secrets", "traits"})
        config = {f"config.{key}": value for key, value in role.config.items()}
        return settings | config | {"files": role.snapshot.reference if role.snapshot else None}

    return _changed_keys(flattened(old), flattened(new))


def shape_of(spec: Spec) -> list[Any]:
    """All about a stage that its cards' places and links follow from."""
    inner = [
        [
            stage["id"],
            stage["role"],
            stage["depends_on"],
            stage["spec"].get("loops"),
            shape_of(stage["spec"]),
        ]
        for stage in groups.inner_stages(spec)
    ]
    return [spec.get("name"), inner]


def approvals_in(spec: Spec) -> list[Any]:
    """All that decides whether `approvers` are asked and obeyed, in a stage and within it. Empty if it has none."""
    inner = [each for stage in groups.inner_stages(spec) for each in approvals_in(stage["spec"])]
    if not inner and not approvers_of(spec):
        return []
    own = spec | spec.get("each", {})
    return [approvers_of(spec), spec.get("when"), own.get("when"), own.get("continues"), *inner]


def source_of_items(spec: Spec) -> list[Any]:
    return [spec.get("stage", {}).get(key) for key in ("items", "rows")]


def _changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        key
        for key in sorted(old.keys() | new.keys())
        if (key in old, old.get(key)) != (key in new, new.get(key))
    ]


def carried_over(copy: Spec, old: Spec, new: Spec) -> Spec:
    """A copy of `old` with the changes from `old` to `new`. Where the copy has a value of its own, that stays."""
    return cast(Spec, _merge_changes(copy, old, new))


def _merge_changes(copy: Mapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    fresh = dict(copy)
    for key in _changed_keys(old, new):
        if copy.get(key) == old.get(key):
            fresh.pop(key, None)
            if key in new:
                fresh[key] = new[key]
        elif all(isinstance(each.get(key, {}), dict) for each in (copy, old, new)):
            fresh[key] = _merge_changes(copy.get(key, {}), old.get(key, {}), new.get(key, {}))
    return fresh
