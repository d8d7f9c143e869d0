"""The parent behind `for_each`: one child card per item."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from dispatch import Child, Completed, Config, Context, Failed, Outcome, Spawned, Worker, counted
from workers.base.children import await_children, may_pause, require_success
from workers.flow import tries


class ForEachWorker(Worker[Config]):
    coordinates = True
    spawns_in_dry_run = True

    def submit(self, card: Context) -> Outcome:
        items = card.stage.get("items", [])
        if "rows" in card.stage:
            items = _rows(card)
        elif card.stage.get("items_unknown"):
            # In place of the list there is a placeholder, such as "<plan.output.files>".
            if card.mode == "live":
                reference = items[1:-1]
                return Failed(
                    "NOT_A_LIST", f"synthesized evidence has no {reference}. Give the mock a fixture."
                )
            # A rehearsal cannot know the list, so one card stands for all of them.
            items = [items]
        elif not isinstance(items, list):
            return Failed("NOT_A_LIST", f"for_each needs a list, but was given {json.dumps(items):.100}")
        stage = {"item_unknown": True} if card.stage.get("items_unknown") else {}
        # The items of a group are cards of the group's role.
        role = card.stage.get("item_role", card.role)
        children = (
            Child(str(index), role, item=item, like=card.path, stage=stage)
            for index, item in enumerate(items)
        )
        return Spawned(_as_revisions(card, children) if "revises" in card.stage else children)

    @may_pause
    def poll(self, card: Context) -> Outcome:
        # A retry may have reopened a child since we were woken.
        await_children(card)
        counts = card.child_counts()
        total = sum(counts.values())
        incomplete = counts.get("failed", 0) + counts.get("cancelled", 0)
        unsuccessful = card.children(state="failed")
        # Where failed items are left out, so is one that a person has cancelled.
        if card.stage.get("on_failure") != "continue":
            unsuccessful = chain(unsuccessful, card.children(state="cancelled"))
        preface = f"{incomplete:,} of {total:,} items did not complete. "
        require_success(unsuccessful, preface=preface)
        others = [
            f"{counts[state]:,} {state}" for state in ("skipped", "failed", "cancelled") if state in counts
        ]
        return Completed(", ".join([counted(total, "item"), *others]), gather=True)


def _as_revisions(card: Context, children: Iterable[Child]) -> Iterator[Child]:
    """In a new try of the stage, each item gets its own last result as `previous`, not that of all items."""
    # Within a loop, the list itself may be made anew, so an item is paired with the last one at its place.
    earlier = card.results(card.stage["revises"])
    for child in children:
        last = next(earlier, None)
        inputs = {"previous": tries.as_previous(last) if last else None}
        yield replace(
            child, inputs=inputs, stage={**child.stage, "revises": last.path} if last else child.stage
        )


def _rows(card: Context) -> Iterator[Any]:
    with card.fetch(card.stage["rows"]).open() as lines:
        yield from map(json.loads, lines)
