"""A card's inputs, with what it takes from other cards filled in."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection

from dispatch.model.states import SUCCEEDED
from dispatch.model.takes import InputMissing, Placeholder, placeholder, take
from dispatch.store.results import results_at

# Each field of a card, and the key of its spec that says what it takes from others.
_TAKEN = {"inputs": "takes", "folders": "takes_folders", "stage": "takes_stage"}


def takes_anything(spec: Mapping[str, Any]) -> bool:
    return any(spec.get(key) for key in _TAKEN.values())


def card_fields(
    connection: Connection | None, run_id: str, spec: Mapping[str, Any], *, strict: bool
) -> dict[str, Any]:
    """What a Card holds of its spec. Unless `strict`, what cannot be had is a placeholder, not InputMissing."""
    paths = {path for key in _TAKEN.values() for path, _ in spec.get(key, {}).values()}
    results = results_at(connection, run_id, paths, seen_by=spec) if connection and paths else {}

    def value(path: str, part: str) -> Any:
        try:
            if path in results and results[path].state == "completed":
                return take(results[path], part)
        except InputMissing:
            if strict:
                raise
        return placeholder(path, part)

    fields = {
        "instruction": spec.get("instruction", ""),
        "params": spec.get("params", {}),
        "item": spec.get("item"),
    }
    for field, key in _TAKEN.items():
        fields[field] = spec.get(field, {}) | {
            name: value(*source) for name, source in spec.get(key, {}).items()
        }
    if isinstance(fields["stage"].get("items"), Placeholder):
        fields["stage"]["items_unknown"] = True
    if unknown := [name for name, given in fields["inputs"].items() if isinstance(given, Placeholder)]:
        fields["stage"]["inputs_unknown"] = unknown
    # Only a card that revises is called while what it takes is being tried again.
    if any(result.state not in SUCCEEDED for result in results.values()):
        fields["stage"]["inputs_pending"] = True
    return fields
