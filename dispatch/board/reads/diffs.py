"""The diffs of the git folders that a card made or asks about. They were stored with those, so git is not run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from dispatch.model import bounds
from dispatch.model.contract.checkout import is_checkout
from dispatch.model.errors import NotFound
from dispatch.model.views.cards import CardDetail, Choice, Diff
from dispatch.snapshots.git import checkouts
from dispatch.store.blobs import stream_blob
from dispatch.store.store import Store

# What all the diffs of one card may take together, on a page and when the whole card is asked for.
_BRIEF_BYTES = bounds.MB // 2
_WHOLE_BYTES = bounds.OUTPUT_BYTES


def add_diffs(store: Store, card: CardDetail, *, whole: bool) -> None:
    """Fill in `diffs`, on the card and on each of its choices."""
    holders: list[tuple[CardDetail | Choice, dict[str, str]]] = [(card, _names_by_reference(_shown_by(card)))]
    holders += [
        (choice, _names_by_reference({"": choice.value, **choice.artifacts})) for choice in card.choices
    ]
    count = sum(len(names) for _, names in holders)
    for holder, names in holders:
        for reference, name in names.items():
            # Text that only looks like a reference names nothing.
            with suppress(NotFound):
                most_bytes = (_WHOLE_BYTES if whole else _BRIEF_BYTES) // count
                holder.diffs.append(_diff(store, name, reference, most_bytes))


def _shown_by(card: CardDetail) -> dict[str, Any]:
    if card.worker != "gate":
        return dict(card.artifacts)
    if card.waiting_for == "approval":
        return {"": card.details, **card.folders}
    return {"": card.output, **card.artifacts}


def _names_by_reference(values: Mapping[str, Any]) -> dict[str, str]:
    return {reference: name for name, reference in _checkouts_in(values, "")}


def _checkouts_in(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if is_checkout(value):
        yield name, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _checkouts_in(inner, f"{name}.{key}".strip("."))


def _diff(store: Store, name: str, reference: str, most_bytes: int) -> Diff:
    checkout = checkouts.read(reference, partial(stream_blob, store))
    start = b""
    for part in stream_blob(store, checkout.diff) if checkout.diff else ():
        start += part
        if len(start) > most_bytes:
            break
    return Diff(
        name=name,
        base=checkout.base,
        commits=checkout.commits,
        text=start[:most_bytes].decode(errors="replace"),
        is_cut=len(start) > most_bytes,
        file=checkout.diff,
    )
