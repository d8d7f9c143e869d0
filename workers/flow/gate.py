"""A `human_gate`: waits for a person.

With `revise` it sends the work back until they approve it, and with `choose` they pick one entry of a list.
"""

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
from workers.flow import choices, tries

# A choice's subject is part of the command that a person copies, so it is short.
_CHOICE_SUBJECT_CHARS = 12


class GateWorker(Worker[Config]):
    coordinates = True

    def plan(self, card: Context) -> Any:
        settings = {key: card.stage[key] for key in ("after", "revise", "choose") if key in card.stage}
        return {"waits_for": "approval", "prompt": card.instruction, **settings}

    @may_pause
    def submit(self, card: Context) -> Outcome:
        if "revise" not in card.stage:
            has_own_subject = card.inputs or "choose" in card.stage
            return _ask(card, card.inputs if has_own_subject else _earlier_summaries(card))
        latest = tries.await_latest_try(card)
        if card.stage.get("inputs_pending"):
            # The try ended after this call's inputs were read. The next call has them.
            return Spawned(handle=f"inputs of {latest.path}")
        details = {"try": latest.number, "of": latest.path}
        if "choose" not in card.stage:
            details |= tries.with_artifacts(latest.result)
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
        if "revise" not in card.stage and "choose" not in card.stage:
            output = {"approved": True, "by": signal.by, "at": signal.at, "note": signal.note}
            return Completed(f"Approved {by_whom}", output)
        # If a lease was lost, this signal may already have started the next try. It must not be applied to that one.
        current = self.submit(card)
        current_subject = current.subject if isinstance(current, Waiting) else None
        if current_subject != signal.subject:
            return current
        if signal.kind == "approve" and "choose" in card.stage:
            assert signal.choice is not None
            return choices.accept(card, signal.choice, by_whom)
        latest = tries.latest_try(card)
        if signal.kind == "approve":
            return tries.accept(latest)
        if latest.number > tries.revise_settings(card)["max"]:
            # An earlier release stored such a signal without checking it. The try is not lost.
            return current
        return tries.next_try(card, latest, signal.note, after=[])

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        if signal.kind == "needs_changes" and "revise" not in card.stage:
            yield f'"{card.path}" has no revise: {{stage, max}}, so it can only be approved or rejected outright'
        elif signal.kind == "needs_changes" and _is_last_try(card):
            yield (
                f'"{card.path}" has used up its revisions (max: {card.stage["revise"]["max"]}),'
                " so this last try can only be approved or rejected"
            )
        if signal.kind == "approve" and "choose" in card.stage:
            errors = [choice["error"] for choice in card.stage["asked"]["choices"]]
            yield from choices.objections(card.path, errors, signal.choice)
        elif signal.choice is not None:
            yield f'"{card.path}" has no choose, so it takes no choice'


def _is_last_try(card: Card) -> bool:
    asked = card.stage["asked"]
    details = asked["details"] if "choose" in card.stage else asked
    return bool(details["try"] > card.stage["revise"]["max"])


def _ask(card: Context, details: dict[str, Any]) -> Waiting:
    if "choose" not in card.stage:
        return Waiting("approval", message=card.instruction, details=details, subject=digest(details))
    asked = {"choices": choices.of_gate(card), "details": details}
    subject = digest(asked)[:_CHOICE_SUBJECT_CHARS]
    return Waiting("approval", message=card.instruction, details=asked, subject=subject)


def _earlier_summaries(card: Context) -> dict[str, str]:
    """The summaries of the stages that the gate comes after, by path."""
    results = {path: card.result(path) for path in card.stage.get("after", [])}
    return {path: result.summary for path, result in results.items() if result}
