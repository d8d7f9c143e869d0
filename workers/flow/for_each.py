"""The parent behind `for_each`: one child card per item."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from dispatch import Child, Completed, Config, Context, Failed, Outcome, Spawned, Worker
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
        children = (
            Child(str(index), card.role, item=item, like=card.path, stage=stage)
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
        unsuccessful = chain(card.children(state="failed"), card.children(state="cancelled"))
        require_success(unsuccessful, preface=f"{incomplete:,} of {total:,} items did not complete. ")
        return Completed(f"{total:,} item{'' if total == 1 else 's'}", gather=True)


def _as_revisions(card: Context, children: Iterable[Child]) -> Iterator[Child]:
    """In a new try of the stage, each item gets its own last result as `previous`, not that of all items."""
    for child, last in zip(children, card.results(card.stage["revises"]), strict=True):
        inputs = {"previous": tries.as_previous(last)}
        yield replace(child, inputs=inputs, stage={**child.stage, "revises": last.path})


def _rows(card: Context) -> Iterator[Any]:
    with card.fetch(card.stage["rows"]).open() as lines:
        yield from map(json.loads, lines)
