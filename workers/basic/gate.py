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
from workers.basic import tries


class GateWorker(Worker[Config]):
    coordinates = True

    def plan(self, card: Context) -> Any:
        return {"waits_for": "approval", "prompt": card.instruction, **card.stage}

    def submit(self, card: Context) -> Outcome:
        if "revise" not in card.stage:
            before = {
                path: result.summary for path in card.stage.get("after", []) if (result := card.result(path))
            }
            return _ask(card, card.inputs or before)
        number, latest = tries.latest_try(card)
        if not tries.is_settled(latest):
            return Spawned()
        if latest.state != "completed":
            return tries.failure_of(latest)
        others = {
            name: value for name, value in card.inputs.items() if name not in card.stage["revise"]["inputs"]
        }
        return _ask(
            card,
            {
                "try": number,
                "of": latest.path,
                **tries.shown(latest),
                **({"inputs": others} if others else {}),
            },
        )

    def poll(self, card: Context) -> Outcome:
        if (signal := card.signal) is None:
            return self.submit(card)
        said = f"by {signal.by}: {signal.note}".removesuffix(": ")
        if signal.kind == "reject":
            return Failed("REJECTED", f"rejected {said}")
        if "revise" not in card.stage:
            return Completed(
                f"Approved {said}", {"approved": True, "by": signal.by, "at": signal.at, "note": signal.note}
            )
        # After a lost lease, the signal may already have made the next try.
        if getattr(question := self.submit(card), "subject", None) != signal.subject:
            return question
        number, latest = tries.latest_try(card)
        if signal.kind == "approve":
            return tries.accept(latest)
        again = tries.next_try(card, number, latest, signal.note)
        return again if isinstance(again, Failed) else Spawned([again])

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        if signal.kind == "needs_changes" and "revise" not in card.stage:
            yield f'"{card.path}" has no revise: {{stage, max}}, so it can only be approved or rejected outright'


def _ask(card: Context, details: dict[str, Any]) -> Waiting:
    return Waiting("approval", message=card.instruction, details=details, subject=digest(details))
