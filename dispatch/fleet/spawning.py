"""Turning a parent's `Child`ren into cards, in fenced chunks."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from dispatch.fleet.calls import Call
from dispatch.model import bounds
from dispatch.model.card import is_safe_relative_path
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.outcomes import Child, Take
from dispatch.model.plan import INHERITED, Stage, spec_for_tries
from dispatch.model.scrub import holds_secret
from dispatch.model.takes import PARTS
from dispatch.model.values import to_json
from dispatch.store import creation, leases, queries
from dispatch.store.ledger import Ledger
from dispatch.store.rows import AnyRow
from dispatch.store.tables import cards

_FIRST_CHUNK_CARDS = 250
_CHUNK_CARDS = 1000
_CHUNK_BYTES = 4 * bounds.MB


def spawn(call: Call, children: Iterable[Child]) -> int:
    """Store the children that are new, and return how many that was."""

    def add(ledger: Ledger, chunk: list[Stage]) -> int:
        return creation.spawn(ledger, leases.running_card(ledger, call.lease), chunk)

    return sum(call.write(partial(add, chunk=chunk)) for chunk in _chunks(_Translator(call), children))


def _chunks(translate: "_Translator", children: Iterable[Child]) -> Iterator[list[Stage]]:
    # Small at first, so that slots have work while the rest is stored.
    chunk, size, wanted = [], 0, _FIRST_CHUNK_CARDS
    for child in children:
        chunk.append(translate(child))
        size += len(to_json(chunk[-1].spec, f'the input of the child "{child.key}"'))
        if len(chunk) >= wanted or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size, wanted = [], 0, min(2 * wanted, _CHUNK_CARDS)
    if chunk:
        yield chunk


class _Translator:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._parent = call.lease.path
        self._models: dict[str, AnyRow] = {}

    def __call__(self, child: Child) -> Stage:
        path = f"{self._parent}/{child.key}"
        if not (
            is_safe_relative_path(child.key) and child.key.isprintable() and len(path) <= bounds.PATH_CHARS
        ):
            raise BadInput(
                f"{child.key!r:.100} cannot be a child's key: it must read as a short relative path"
            )
        role, spec = self._inherited(child)
        scrubber, after = self._call.scrubber, list(child.after)
        if variable := scrubber.find_in(child.item):
            raise BadInput(f'the item of "{path}" {holds_secret(variable)}')
        if child.params:
            spec["params"] = spec.get("params", {}) | scrubber.data(dict(child.params))
        for given, literal, taken in (
            (child.inputs, "inputs", "takes"),
            (child.folders, "folders", "takes_folders"),
        ):
            if given:
                after += self._hand_over(spec, given, literal, taken)
        if child.stage:
            spec["stage"] = spec.get("stage", {}) | dict(child.stage)
        own = {
            "instruction": child.instruction and scrubber.text(child.instruction),
            "item": child.item,
            "retries": child.retries,
            "backoff_ms": child.backoff_ms,
            "result_codes": list(child.result_codes) or None,
            "stop_codes": list(child.stop_codes) or None,
            "cache_key": child.cache_key,
            "replaces": child.replaces,
        }
        spec |= {
            name: value
            for name, value in own.items()
            if value is not None and (value != "" or name == "item")
        }
        usual = self._model(child.replaces) if child.replaces else self._call.lease.line
        priority = usual.priority if child.priority is None else child.priority
        return Stage.model_construct(
            id=child.key, role=role, depends_on=list(dict.fromkeys(after)), priority=priority, spec=spec
        )

    def _inherited(self, child: Child) -> tuple[str, dict[str, Any]]:
        like = child.replaces or child.like
        if like is None:
            return child.role or self._call.lease.line.role, {}
        model = self._model(like)
        mark = {key: value for key, value in model.spec.items() if key == "synthesized_from"}
        if child.role is None:
            return model.role, spec_for_tries(model.spec) | mark
        return child.role, {name: model.spec[name] for name in INHERITED if name in model.spec} | mark

    def _model(self, path: str) -> AnyRow:
        """The card that a child is like, or replaces."""
        if path not in self._models:
            run_id = self._call.lease.run_id
            (self._models[path],) = self._call.read(
                lambda connection: queries.card_rows(
                    connection, cards.c.id == queries.find_card(connection, run_id, path)
                )
            )
        return self._models[path]

    def _hand_over(
        self, spec: dict[str, Any], given: Mapping[str, Any], literal: str, taken: str
    ) -> list[str]:
        """Lay inputs or folders over the inherited ones, and return the siblings that they come from."""
        takes = {name: value for name, value in given.items() if isinstance(value, Take)}
        for take in takes.values():
            if (first := take.part.partition(".")[0]) not in PARTS:
                raise BadInput(unknown_name("part of a result", first, PARTS))
        kept_literal, kept_taken = (
            {name: value for name, value in spec.get(key, {}).items() if name not in given}
            for key in (literal, taken)
        )
        spec[literal] = kept_literal | self._call.scrubber.data(
            {name: value for name, value in given.items() if name not in takes}
        )
        spec[taken] = kept_taken | {
            name: [f"{self._parent}/{take.card}", take.part] for name, take in takes.items()
        }
        return [take.card for take in takes.values()]
