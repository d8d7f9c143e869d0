"""A `human_gate`: waits for a person, and with `revise` sends the work back until they approve it."""

from collections.abc import Iterable
from typing import Any

from dispatch import (
    Card,
    Completed,
    Config,
    Context,
    Failed,
    Outcome,
    Signal,
    Spawned,
    Waiting,
    Worker,
    digest,
)
from workers.base.children import may_pause
from workers.flow import tries


class GateWorker(Worker[Config]):
    coordinates = True

    def plan(self, card: Context) -> Any:
        settings = {key: card.stage[key] for key in ("after", "revise") if key in card.stage}
        return {"waits_for": "approval", "prompt": card.instruction, **settings}

    @may_pause
    def submit(self, card: Context) -> Outcome:
        if "revise" not in card.stage:
            return _ask(card, card.inputs or _earlier_summaries(card))
        latest = tries.await_latest_try(card)
        if card.stage.get("inputs_pending"):
            # The try ended after this call's inputs were read. The next call has them.
            return Spawned(handle=f"inputs of {latest.path}")
        details = {"try": latest.number, "of": latest.path, **tries.with_artifacts(latest.result)}
        between = {stage: result.summary for stage, result in latest.between.items() if result}
        if between:
            details["between"] = between
        # What the gate takes from the revised stage is in the try already.
        repeated = tries.revise_settings(card)["inputs"]
        other_inputs = {name: value for name, value in card.inputs.items() if name not in repeated}
        if other_inputs:
            details["inputs"] = other_inputs
        return _ask(card, details)

    def poll(self, card: Context) -> Outcome:
        signal = card.signal
        if signal is None:
            return self.submit(card)
        by_whom = f"by {signal.by}: {signal.note}".removesuffix(": ")
        if signal.kind == "reject":
            return Failed("REJECTED", f"rejected {by_whom}")
        if "revise" not in card.stage:
            output = {"approved": True, "by": signal.by, "at": signal.at, "note": signal.note}
            return Completed(f"Approved {by_whom}", output)
        # If a lease was lost, this signal may already have started the next try. It must not be applied to that one.
        current = self.submit(card)
        current_subject = current.subject if isinstance(current, Waiting) else None
        if current_subject != signal.subject:
            return current
        latest = tries.latest_try(card)
        if signal.kind == "approve":
            return tries.accept(latest)
        return tries.next_try(card, latest, signal.note, after=[])

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        if signal.kind == "needs_changes" and "revise" not in card.stage:
            yield f'"{card.path}" has no revise: {{stage, max}}, so it can only be approved or rejected outright'


def _ask(card: Context, details: dict[str, Any]) -> Waiting:
    return Waiting("approval", message=card.instruction, details=details, subject=digest(details))


def _earlier_summaries(card: Context) -> dict[str, str]:
    """The summaries of the stages that the gate comes after, by path."""
    results = {path: card.result(path) for path in card.stage.get("after", [])}
    return {path: result.summary for path, result in results.items() if result}
