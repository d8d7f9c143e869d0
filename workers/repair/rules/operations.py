"""The four operations on a world. Each makes a new world, or says what stops it."""

from collections.abc import Collection, Iterator
from copy import deepcopy
from typing import Any

from workers.repair.documents import MISSING, Document, at, section
from workers.repair.names import OPERATIONS, PROPOSED_ACTIONS
from workers.repair.rules.schemas import PROPOSAL

_GUIDANCE = "Use the declared handles where they suffice. Otherwise propose the smallest repair that would."


def name_of(operation: Document) -> Any:
    return operation.get("operation") or operation.get("type")


def apply_operation(world: Document, operation: Document, allowed: Collection[str] = OPERATIONS) -> Document:
    shown = {key: value for key, value in operation.items() if key != "other_world"}
    if other_id := section(operation, "other_world").get("world_id"):
        shown["other_world_id"] = other_id
    issues = _issues(world, operation, allowed)
    made, record = (None, None) if issues else _transform(deepcopy(world), deepcopy(operation))
    return {
        "status": "needs_orchestration" if issues else "applied",
        "mode": "agentic_orchestration" if issues else "deterministic",
        "operation": shown,
        "transformed_world": made,
        "operation_record": record,
        "issues": issues,
        "orchestration_request": _request_for_help(world, shown, issues) if issues else None,
    }


# Checking


def _issues(world: Document, operation: Document, allowed: Collection[str]) -> list[Document]:
    """Those of the first check that finds any. Each check relies on the ones before it."""
    name = name_of(operation)
    if name not in OPERATIONS:
        return [_issue("operation_not_supported", f'"{name}" is not one of {", ".join(OPERATIONS)}')]
    if name not in allowed:
        return [_issue("operation_not_allowed", f"{name} is not among those allowed: {', '.join(allowed)}")]
    if name == "product":
        return [*_axis_issues(world, operation), *_other_world_issues(operation)]
    if issues := list(_axis_issues(world, operation)):
        return issues
    selectors = _selectors(operation).values()
    if name == "subset" and not (selectors and all(isinstance(each, list) for each in selectors)):
        return [_issue("subset_selector_missing", "a subset needs a list to include or to exclude")]
    values = {path: at(world, path) for path in _paths(world, operation["axis"])}
    if missing := [path for path, value in values.items() if value is MISSING]:
        return [
            _issue("handle_path_missing", f"the world has nothing at {path}", path=path) for path in missing
        ]
    for path, value in values.items():
        if name == "subset" and not isinstance(value, list | dict):
            return [
                _issue("subset_path_not_restrictable", f"{path} is neither a list nor an object", path=path)
            ]
    return []


def _axis_issues(world: Document, operation: Document) -> Iterator[Document]:
    name, axis = name_of(operation), operation.get("axis")
    if not isinstance(axis, str) or not axis.strip():
        yield _issue("axis_missing", "the operation names no axis")
        return
    if axis not in (declared := _axes(world, name)):
        yield _issue(
            "axis_not_declared", f"{name}_axes does not list {axis}", axis=axis, declared_axes=declared
        )
    if not isinstance(section(world, "operation_handles").get(axis), dict):
        yield _issue("operation_handle_missing", f"operation_handles has no {axis}", axis=axis)
    elif not _paths(world, axis):
        yield _issue("operation_handle_paths_missing", f"the handle {axis} needs a list of paths", axis=axis)


def _other_world_issues(operation: Document) -> Iterator[Document]:
    axis = operation.get("axis")
    if not isinstance(other := operation.get("other_world"), dict):
        yield _issue("other_world_missing", "a product needs an other_world")
    elif axis not in _axes(other, "product"):
        yield _issue("other_world_axis_not_declared", f"other_world's product_axes lacks {axis}", axis=axis)


def _issue(code: str, message: str, **details: Any) -> Document:
    return {"code": code, "message": message, **details}


def _request_for_help(world: Document, operation: Document, issues: list[Document]) -> Document:
    wishes = section(world, "operation_profile.agentic_orchestration")
    return {
        "reason": "deterministic_operation_blocked",
        "operation": operation,
        "issues": issues,
        "available_axes": {name: _axes(world, name) for name in OPERATIONS},
        "available_handles": sorted(section(world, "operation_handles")),
        "allowed_actions": wishes.get("allowed_actions") or list(PROPOSED_ACTIONS),
        "guidance": wishes.get("guidance") or _GUIDANCE,
        "proposal_schema": PROPOSAL,
    }


# Transforming. These functions are given copies, which they may change.


def _transform(world: Document, operation: Document) -> tuple[Document, Document]:
    name, axis = name_of(operation), operation["axis"]
    paths = _paths(world, axis)
    record = {
        "mode": "deterministic",
        "operation": name,
        "axis": axis,
        "source_world_id": world.get("world_id"),
    }
    match name:
        case "projection":
            made, details = _projection(world, axis), {"selected_paths": paths}
        case "difference":
            made, details = _difference(world, axis), {"removed_paths": paths}
        case "subset":
            selectors = _selectors(operation)
            made, details = _subset(world, paths, **selectors), {"restricted_paths": paths, **selectors}
        case _:
            other = operation["other_world"]
            made, details = _product(world, other), {"other_world_id": other.get("world_id")}
    record |= details
    return made | {"operation_history": [*(made.get("operation_history") or []), record]}, record


def _projection(world: Document, axis: str) -> Document:
    made: Document = {
        "world_id": f"{world.get('world_id') or 'world'}.projection.{axis}",
        "name": f"{_title(world)} projection: {axis}",
        **{key: world[key] for key in ("task_unit", "aboutme") if world.get(key) is not None},
        "operation_profile": {
            "projection_axes": [axis],
            "extension_policy": section(world, "operation_profile").get("extension_policy"),
        },
    }
    for path in _paths(world, axis):
        *parents, last = path.split(".")
        holder = made
        for key in parents:
            holder[key] = section(holder, key)
            holder = holder[key]
        holder[last] = at(world, path)
    return made | {"operation_handles": {axis: world["operation_handles"][axis]}}


def _difference(world: Document, axis: str) -> Document:
    for path in _paths(world, axis):
        holder, key = _holder(world, path)
        holder.pop(key, None)
    section(world, "operation_handles").pop(axis, None)
    for name in OPERATIONS:
        if axis in (axes := _axes(world, name)):
            world["operation_profile"][f"{name}_axes"] = [each for each in axes if each != axis]
    return world


def _subset(
    world: Document, paths: list[str], include: list[Any] | None = None, exclude: Collection[Any] = ()
) -> Document:
    def stays(item: Any) -> bool:
        # An object in a list, such as a gate, goes by its id or its name.
        names = [item, at(item, "id"), at(item, "name")]
        is_included = include is None or any(name in include for name in names)
        return is_included and not any(name in exclude for name in names)

    for path in paths:
        holder, key = _holder(world, path)
        # An earlier path may have taken this one away.
        match holder.get(key):
            case list(items):
                holder[key] = [item for item in items if stays(item)]
            case dict(entries):
                holder[key] = {name: value for name, value in entries.items() if stays(name)}
    return world


def _product(left: Document, right: Document) -> Document:
    profile: Document = {
        f"{name}_axes": sorted({*_axes(left, name), *_axes(right, name)}) for name in OPERATIONS
    }
    for key in ("extension_policy", "agentic_orchestration"):
        ours, theirs = (section(world, "operation_profile").get(key) for world in (left, right))
        if ours or theirs:
            profile[key] = ours or theirs
    return {
        "world_id": f"{left.get('world_id')}__product__{right.get('world_id')}",
        "name": f"{_title(left)} product {_title(right)}",
        "task_unit": "One task from each of the two component worlds, taken together.",
        "operation_profile": profile,
        "operation_handles": section(right, "operation_handles") | section(left, "operation_handles"),
        "product_components": {"left": left, "right": right},
    }


# Reading


def _axes(world: Document, operation_name: str) -> list[str]:
    axes = at(world, f"operation_profile.{operation_name}_axes")
    return [axis for axis in axes if isinstance(axis, str)] if isinstance(axes, list) else []


def _paths(world: Document, axis: str) -> list[str]:
    """Empty unless the handle has a proper list."""
    paths = at(section(world, "operation_handles").get(axis), "paths")
    is_proper = isinstance(paths, list) and all(isinstance(path, str) and path.strip() for path in paths)
    return list(paths) if is_proper else []


def _selectors(operation: Document) -> Document:
    return {key: operation[key] for key in ("include", "exclude") if operation.get(key) is not None}


def _holder(world: Document, path: str) -> tuple[Document, str]:
    parent, dot, key = path.rpartition(".")
    return section(world, parent) if dot else world, key


def _title(world: Document) -> Any:
    return world.get("name") or world.get("world_id") or "world"
