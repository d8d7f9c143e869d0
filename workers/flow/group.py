"""The parent behind a stage with `stages` or `workflow`: one child card for each of those."""

from collections.abc import Iterable, Sequence
from typing import Any

from dispatch import (
    SUCCEEDED,
    UNFINISHED,
    Child,
    Completed,
    Config,
    Context,
    Failed,
    Outcome,
    Spawned,
    Worker,
    counted,
)
from workers.flow import tries


class GroupWorker(Worker[Config]):
    coordinates = True
    spawns_in_dry_run = True

    def submit(self, card: Context) -> Outcome:
        return self.poll(card)

    def poll(self, card: Context) -> Outcome:
        stages = card.stage["stages"]
        counts = card.child_counts()
        # A spawn may have been cut short.
        if sum(counts.values()) < len(stages):
            return Spawned(_child(card, stage) for stage in stages)
        if any(state in UNFINISHED for state in counts):
            return Spawned()
        if any(state not in SUCCEEDED for state in counts) and (failure := _first_failure(card)):
            return failure
        others = [f"{counts[state]} {state}" for state in ("skipped", "failed") if state in counts]
        summary = ", ".join([counted(len(stages), "stage"), *others])
        return Completed(summary, gather=True)

    def poll_many(self, cards: Sequence[Context]) -> Iterable[Outcome]:
        """A fan-out has a group for each item, so their polls share one task and one commit."""
        return [self.poll(card) for card in cards]


def _child(card: Context, stage: str) -> Child:
    """In a new try of the group, each task gets the feedback, and its own last result as `previous`."""
    if "feedback" not in card.inputs or stage not in card.stage["tasks"]:
        return Child(stage, inner=True)
    last = card.result(f"{card.stage['revises']}/{stage}") if "revises" in card.stage else None
    inputs: dict[str, Any] = {"feedback": card.inputs["feedback"]}
    if last is None or last.state != "completed":
        return Child(stage, inner=True, inputs=inputs)
    inputs["previous"] = tries.as_previous(last)
    return Child(stage, inner=True, inputs=inputs, stage={"revises": last.replaced_by or last.path})


def _first_failure(card: Context) -> Failed | None:
    """The group fails with its stage's own code, which is what `errors` shows."""
    for stage in card.children():
        if stage.error and not stage.continued:
            return Failed(stage.error["code"], f"{stage.key}: {stage.error['message']}")
    return None
