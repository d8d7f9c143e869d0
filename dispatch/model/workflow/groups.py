"""How the cards of a fan-out's items, and of a group's stages, follow from their parent's spec.

The compiler names a stage by the ids that lead to it, such as `rows/classify`. Each time that its group runs, the stage
gets a card, such as `rows/17/classify`. Specs hold names, and a card's `scope` says which cards they mean to it.
"""

from collections.abc import Iterator
from typing import Any

from dispatch.model.workflow.spec import INHERITED, InnerStage, Spec, part_of

# Stands for the group's own card, in place of the id of one of its stages.
ITSELF = "."


def path_of(name: str, spec: Spec) -> str:
    """The path of the card that a stage's name means to the card with this spec."""
    group, _, stage_id = name.rpartition("/")
    if (path := spec.get("scope", {}).get(group)) is None:
        return name
    return path if stage_id == ITSELF else f"{path}/{stage_id}"


def is_fan_out(spec: Spec) -> bool:
    settings = spec.get("stage", {})
    return "items" in settings or "rows" in settings or "items" in spec.get("takes_stage", {})


def spec_like(parent: Spec) -> Spec:
    """What a child starts from that does its parent's work: an item of a fan-out, or a check of a try."""
    spec = part_of(parent, INHERITED) | parent.get("each", {})
    if is_fan_out(parent):
        # That is the item of a fan-out further out.
        spec.pop("item", None)
    if "name" in parent:
        spec["name"] = f"{parent['name']}:each"
    return spec


def at_path(spec: Spec, path: str) -> Spec:
    """The spec for the card at this path. A group's stages are then below that card."""
    if "group" not in spec:
        return spec
    return spec | {"scope": spec.get("scope", {}) | {spec["group"]["name"]: path}}


def inner_spec(group: Spec, stage: InnerStage) -> Spec:
    """The spec for one stage of the group's card."""
    spec = stage["spec"].copy()
    spec.update(part_of(group, ("scope", "item")))
    settings = dict(spec.get("stage", {}))
    if group.get("stage", {}).get("item_unknown"):
        settings["item_unknown"] = True
    # Workers and moves read these, and they know only paths.
    for key in settings.keys() & {"after", "choose_from"}:
        settings[key] = _paths_of(settings[key], spec)
    if revise := settings.get("revise"):
        settings["revise"] = revise | {
            key: _paths_of(revise[key], spec) for key in ("stage", "between") if key in revise
        }
    if "loops" in spec:
        spec["loops"] = _paths_of(spec["loops"], spec)
    if settings:
        spec["stage"] = settings
    return spec


def without_stages(spec: Spec) -> Spec:
    """For a group's card that is stored together with its stages, and so need not spawn them."""
    bare = spec.copy()
    bare["group"] = spec["group"] | {"stages": []}
    return bare


def inner_stages(spec: Spec) -> list[InnerStage]:
    """The stages of a group, or of the group that each of its items goes through."""
    group = spec.get("each", spec).get("group")
    return group["stages"] if group else []


def specs_below(spec: Spec) -> Iterator[Spec]:
    """What the cards below a stage start from, at any depth. Each has a `name` of its own."""
    if is_fan_out(spec) or "revise" in spec.get("stage", {}):
        yield spec_like(spec)
    for inner in inner_stages(spec):
        yield inner["spec"]
        yield from specs_below(inner["spec"])


def _paths_of(names: Any, spec: Spec) -> Any:
    return path_of(names, spec) if isinstance(names, str) else [_paths_of(each, spec) for each in names]
