"""A card's inputs, with what it takes from other cards filled in."""

import json
from collections.abc import Callable
from typing import Any, cast

from sqlalchemy import Connection, select

from dispatch.json_schemas import violation
from dispatch.model.contract.card import Result
from dispatch.model.contract.checkout import is_checkout
from dispatch.model.errors import BadInput
from dispatch.model.states import SUCCEEDED
from dispatch.model.workflow import groups
from dispatch.model.workflow.spec import OWN_CARD, Spec, Takes, tries_seen_by
from dispatch.model.workflow.takes import ERRORS, InputMissing, UnknownValue, part_in, placeholder, take
from dispatch.store.dataflow.gathering import errors_at
from dispatch.store.dataflow.results import SmallResults, own_result, results_at
from dispatch.store.sql.binary import execute_binary
from dispatch.store.tables import blobs, cards, full_path

Source = Connection | Callable[[], SmallResults] | None

_TAKES = ("takes", "takes_folders", "takes_parameters", "takes_stage")


class NeedsConnection(Exception):
    """A value is not among the results that were read ahead."""


def paths_taken(spec: Spec) -> set[str]:
    """The cards of its own run that a card's inputs or expressions use."""
    expressions = [spec.get("when"), spec["group"].get("result") if "group" in spec else None]
    all_takes = [*(spec.get(key) for key in _TAKES), *(each["takes"] for each in expressions if each)]
    sources = (source for takes in all_takes if isinstance(takes, dict) for source in takes.values())
    return {
        groups.path_of(name, spec) for name, _, *other_run in sources if name != OWN_CARD and not other_run
    }


class TakenValues:
    """Looks up what one card takes. Unless `strict`, what cannot be had is a placeholder, not InputMissing.

    With no source, all that is taken is a placeholder. With results that were read ahead, it may raise NeedsConnection.
    """

    def __init__(self, source: Source, run_id: str, spec: Spec, *, strict: bool) -> None:
        self._source = source
        self._run_id = run_id
        self._spec = spec
        self._strict = strict
        # Those that have been read, by their path and their run if that is not the taker's.
        self.results: dict[tuple[str, str | None], Result | None] = {}

    def of(self, takes: Takes, *, has_item: bool = True) -> dict[str, Any]:
        """`has_item` is false where the card's own item is not the one that is meant."""
        return {
            name: self.value(*source) if has_item or source[0] != OWN_CARD else placeholder(*source)
            for name, source in takes.items()
        }

    def parameters(self) -> dict[str, Any]:
        long = {name: self._json_in(blob) for name, blob in self._spec.get("long_parameters", {}).items()}
        taken = self.of(self._spec.get("takes_parameters", {}), has_item=not groups.is_fan_out(self._spec))
        for name, schema in self._spec.get("parameter_schemas", {}).items():
            is_known = self._strict and not isinstance(taken[name], UnknownValue)
            is_left_out = taken[name] is None and "default" in schema
            if is_known and not is_left_out and (problem := violation(taken[name], schema)):
                raise BadInput(f'"with" gave the parameter "{name}" a value that does not fit it {problem}')
        return self._spec.get("parameters", {}) | long | taken

    def value(self, name: str, part: str, other_run: str | None = None) -> Any:
        path = name if other_run else groups.path_of(name, self._spec)
        try:
            if path == OWN_CARD:
                return _of_item(self._spec, path, part)
            if self._source is None:
                return placeholder(path, part)
            if part.partition(".")[0] == "item":
                owner = select(cards.c.spec).where(full_path == f"{self._run_id}/{path}")
                return _of_item(self._connection.scalar(owner), path, part)
            return self._of_result(path, part, other_run)
        except InputMissing:
            if self._strict:
                raise
            return placeholder(path, part)

    @property
    def _connection(self) -> Connection:
        if not isinstance(self._source, Connection):
            raise NeedsConnection
        return self._source

    def _read_result(self, path: str, other_run: str | None) -> Result | None:
        # The tries that a card is part of mean nothing in another run.
        seen_by = None if other_run else self._spec
        run_id = other_run or self._run_id
        is_plain = seen_by is not None and path not in tries_seen_by(seen_by)
        if callable(self._source) and is_plain and (read_ahead := self._source().get(f"{run_id}/{path}")):
            return read_ahead()
        return results_at(self._connection, run_id, [path], seen_by).get(path)

    def _of_result(self, path: str, part: str, other_run: str | None) -> Any:
        run_id = other_run or self._run_id
        if (path, other_run) not in self.results:
            self.results[path, other_run] = self._read_result(path, other_run)
        result = self.results[path, other_run]
        if result and (result.state in ("completed", "skipped") or result.continued):
            if part.partition(".")[0] == ERRORS:
                return part_in(errors_at(self._connection, run_id, result.replaced_by or path), path, part)
            return take(result, part)
        if other_run:
            raise InputMissing(f'"{path}" of {other_run} has no result in this store')
        return placeholder(path, part)

    def _json_in(self, reference: str) -> Any:
        if self._source is None:
            return placeholder("", reference)
        # A parameter is smaller than one part of a blob.
        content = select(blobs.c.content).where(blobs.c.reference == reference)
        return json.loads(execute_binary(self._connection, content)[0][0])


def card_fields(source: Source, run_id: str, spec: Spec, *, strict: bool) -> dict[str, Any]:
    """What a Card holds of its spec. Unless `strict`, what cannot be had is a placeholder, not InputMissing."""
    taken = TakenValues(source, run_id, spec, strict=strict)
    # The inputs and folders of a fan-out are for its items.
    has_item = not groups.is_fan_out(spec)
    inputs = spec.get("inputs", {}) | taken.of(spec.get("takes", {}), has_item=has_item)
    folders = spec.get("folders", {}) | taken.of(spec.get("takes_folders", {}), has_item=has_item)
    stage = spec.get("stage", {}) | taken.of(spec.get("takes_stage", {}))
    if source and "revises" in stage and any(map(is_checkout, folders.values())):
        if not isinstance(source, Connection):
            raise NeedsConnection
        folders |= _checkouts_left_by(source, run_id, stage["revises"], folders)
    parameters = taken.parameters()
    results = [result for result in taken.results.values() if result]
    if isinstance(stage.get("items"), UnknownValue):
        stage["items_unknown"] = True
    elif stage.get("items", []) is None and _has_no_result(taken, spec["takes_stage"]["items"][0], spec):
        stage["items"] = []
    if unknown := [name for name, given in inputs.items() if isinstance(given, UnknownValue)]:
        stage["inputs_unknown"] = unknown
    if unknown := [name for name, given in parameters.items() if isinstance(given, UnknownValue)]:
        stage["parameters_unknown"] = unknown
    # Only a card that revises is called while what it takes is being tried again.
    if any(result.state not in SUCCEEDED and not result.continued for result in results):
        stage["inputs_pending"] = True
    if strict and has_item:
        _require_folders(folders)
    return {
        "instruction": spec.get("instruction", ""),
        "params": spec.get("params", {}),
        "item": spec.get("item"),
        "parameters": parameters,
        "inputs": inputs,
        "folders": {name: folder for name, folder in folders.items() if isinstance(folder, str)},
        "stage": stage,
    }


def self_contained(connection: Connection, run_id: str, spec: Spec) -> Spec:
    """The spec with the values that it takes from other runs written out, as an export needs it."""
    whole: dict[str, Any] = dict(spec)
    taken = TakenValues(connection, run_id, spec, strict=False)
    for field, key in (("inputs", "takes"), ("folders", "takes_folders")):
        of_other_runs = {name: source for name, source in whole.get(key, {}).items() if len(source) > 2}
        for name, value in taken.of(of_other_runs).items():
            if not isinstance(value, UnknownValue):
                whole[field] = whole.get(field, {}) | {name: value}
                whole[key] = {other: kept for other, kept in whole[key].items() if other != name}
    return cast(Spec, whole)


def _of_item(owner: Spec, path: str, part: str) -> Any:
    if owner.get("stage", {}).get("item_unknown"):
        return placeholder(path, part)
    return part_in(owner.get("item"), path, part)


def _checkouts_left_by(
    connection: Connection, run_id: str, last_try: str, given: dict[str, Any]
) -> dict[str, str]:
    """A revision goes on in the git folders of the last try, unless it is handed other ones than that was."""
    spec = connection.scalar(select(cards.c.spec).where(full_path == f"{run_id}/{last_try}"))
    if spec is None:
        return {}
    taken = TakenValues(connection, run_id, spec, strict=False)
    given_then = spec.get("folders", {}) | taken.of(spec.get("takes_folders", {}))
    left = own_result(connection, run_id, last_try).artifacts
    return {
        name: left[name]
        for name, folder in given.items()
        if is_checkout(folder) and is_checkout(left.get(name)) and given_then.get(name) == folder
    }


def _has_no_result(taken: TakenValues, name: str, spec: Spec) -> bool:
    result = taken.results.get((groups.path_of(name, spec), None))
    return result is not None and (result.state == "skipped" or result.continued)


def _require_folders(folders: dict[str, Any]) -> None:
    for name, folder in folders.items():
        if folder is None:
            advice = "Its stage was skipped or failed. Give this one a `when`."
            raise InputMissing(f'the folder "{name}" is null. {advice}')
        if not isinstance(folder, str):
            raise InputMissing(f'the folder "{name}" should be an artifact, but is {json.dumps(folder):.100}')
