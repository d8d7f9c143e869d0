"""Work that a person does, and hands in with `dispatch complete`."""

from collections.abc import Iterable
from typing import Any

from dispatch import (
    Card,
    Completed,
    Config,
    Context,
    Outcome,
    Signal,
    Waiting,
    Worker,
    evidence_problems,
    make_evidence,
)


class ManualWorker(Worker[Config]):
    paid = False
    why_no_sandbox = "a person does its work"

    def plan(self, card: Context) -> Any:
        return {"waits_for": "evidence from a person", "instruction": card.instruction, "inputs": card.inputs}

    def submit(self, card: Context) -> Outcome:
        return Waiting("evidence")

    def poll(self, card: Context) -> Outcome:
        if card.signal is None:
            return Waiting("evidence")
        evidence = make_evidence(card, _with_note(card.signal))
        return Completed(evidence["summary"], evidence)

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        return evidence_problems(card, _with_note(signal))


def _with_note(signal: Signal) -> Any:
    """The evidence, with what the person wrote beside it at the end of its summary."""
    document = signal.evidence
    if not signal.note or not isinstance(document, dict):
        return document
    summary = document.get("summary") or ""
    if not isinstance(summary, str):
        return document
    return document | {"summary": f"{summary}\n\n{signal.note}" if summary else signal.note}
