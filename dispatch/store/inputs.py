"""A card's inputs, with what it takes from other cards filled in."""

from typing import Any

from sqlalchemy import Connection

from dispatch.model.plan import Spec, Takes
from dispatch.model.states import SUCCEEDED
from dispatch.model.takes import InputMissing, UnknownValue, placeholder, take
from dispatch.store.results import results_at


def takes_anything(spec: Spec) -> bool:
    return any(_all_takes(spec))


def card_fields(connection: Connection | None, run_id: str, spec: Spec, *, strict: bool) -> dict[str, Any]:
    """What a Card holds of its spec. Unless `strict`, what cannot be had is a placeholder, not InputMissing."""
    paths = {path for takes in _all_takes(spec) for path, _ in takes.values()}
    results = results_at(connection, run_id, paths, seen_by=spec) if connection and paths else {}

    def value(path: str, part: str) -> Any:
        try:
            if path in results and results[path].state == "completed":
                return take(results[path], part)
        except InputMissing:
            if strict:
                raise
        return placeholder(path, part)

    def taken(takes: Takes) -> dict[str, Any]:
        return {name: value(*source) for name, source in takes.items()}

    inputs = spec.get("inputs", {}) | taken(spec.get("takes", {}))
    folders = spec.get("folders", {}) | taken(spec.get("takes_folders", {}))
    stage = spec.get("stage", {}) | taken(spec.get("takes_stage", {}))
    if isinstance(stage.get("items"), UnknownValue):
        stage["items_unknown"] = True
    if unknown := [name for name, given in inputs.items() if isinstance(given, UnknownValue)]:
        stage["inputs_unknown"] = unknown
    # Only a card that revises is called while what it takes is being tried again.
    if any(result.state not in SUCCEEDED for result in results.values()):
        stage["inputs_pending"] = True
    return {
        "instruction": spec.get("instruction", ""),
        "params": spec.get("params", {}),
        "item": spec.get("item"),
        "inputs": inputs,
        "folders": folders,
        "stage": stage,
    }


def _all_takes(spec: Spec) -> list[Takes]:
    return [spec.get("takes", {}), spec.get("takes_folders", {}), spec.get("takes_stage", {})]
