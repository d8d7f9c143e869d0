"""A card's inputs, with what it takes from other cards filled in."""

from typing import Any, cast

from sqlalchemy import Connection

from dispatch.model.card import Result
from dispatch.model.spec import Spec, Takes
from dispatch.model.states import SUCCEEDED
from dispatch.model.takes import InputMissing, UnknownValue, placeholder, take
from dispatch.store.results import results_at

# A card's path, and its run if that is not the taker's.
_Source = tuple[str, str | None]


def takes_anything(spec: Spec) -> bool:
    return any(_all_takes(spec))


def card_fields(connection: Connection | None, run_id: str, spec: Spec, *, strict: bool) -> dict[str, Any]:
    """What a Card holds of its spec. Unless `strict`, what cannot be had is a placeholder, not InputMissing."""
    results = _taken_results(connection, run_id, spec) if connection else {}

    def value(path: str, part: str, other_run: str | None = None) -> Any:
        result = results.get((path, other_run))
        try:
            if result and result.state == "completed":
                return take(result, part)
            if other_run and connection:
                raise InputMissing(f'"{path}" of {other_run} has no result in this store')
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


def self_contained(connection: Connection, run_id: str, spec: Spec) -> Spec:
    """The spec with the values that it takes from other runs written out, as an export needs it."""
    if not any(other_run for _, other_run in _sources(spec)):
        return spec
    fields = card_fields(connection, run_id, spec, strict=False)
    whole: dict[str, Any] = dict(spec)
    for field, key in (("inputs", "takes"), ("folders", "takes_folders")):
        for name, source in whole.get(key, {}).items():
            value = fields[field][name]
            if _other_run(source) and not isinstance(value, UnknownValue):
                whole[field] = whole.get(field, {}) | {name: value}
                whole[key] = {other: kept for other, kept in whole[key].items() if other != name}
    return cast(Spec, whole)


def _taken_results(connection: Connection, run_id: str, spec: Spec) -> dict[_Source, Result]:
    results = {}
    for path, other_run in _sources(spec):
        # The tries that a card is part of mean nothing in another run.
        seen_by = None if other_run else spec
        if found := results_at(connection, other_run or run_id, [path], seen_by):
            results[path, other_run] = found[path]
    return results


def _sources(spec: Spec) -> set[_Source]:
    return {(source[0], _other_run(source)) for takes in _all_takes(spec) for source in takes.values()}


def _other_run(source: list[str]) -> str | None:
    return source[2] if len(source) > 2 else None


def _all_takes(spec: Spec) -> list[Takes]:
    return [spec.get("takes", {}), spec.get("takes_folders", {}), spec.get("takes_stage", {})]
