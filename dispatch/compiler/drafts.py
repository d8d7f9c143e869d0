"""A stage whose references have been resolved, and that is not yet the spec of a card."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dispatch.compiler.documents import StageDocument
from dispatch.model.card import Card
from dispatch.model.spec import Takes
from dispatch.model.takes import placeholder
from dispatch.validation import Place


@dataclass
class StageDraft:
    document: StageDocument
    place: Place
    depends_on: list[str]
    # The inputs that are literal values.
    inputs: dict[str, Any] = field(default_factory=dict)
    # What is taken from other stages' results, by name, as [stage, part]: as inputs, as folders, and into `stage`.
    takes: Takes = field(default_factory=dict)
    takes_folders: Takes = field(default_factory=dict)
    takes_stage: Takes = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    # The settings of a gate, a report, a fan-out or a revise loop, which the card gets as `Card.stage`.
    stage: dict[str, Any] = field(default_factory=dict)
    # The stages whose `revise` would try this one again, itself included.
    loops: list[str] = field(default_factory=list)
    # The rows of a `for_each` file, as JSON lines.
    rows: bytes | None = None

    @property
    def sources(self) -> list[str]:
        """The stages whose results this one is handed."""
        return [
            stage
            for takes in (self.takes, self.takes_folders, self.takes_stage)
            for stage, _ in takes.values()
        ]

    def as_card(self, goal: str) -> Card:
        """The card as a worker's `preflight` sees it, with placeholders for what is not known yet."""
        inputs = self.inputs | {name: placeholder(*take) for name, take in self.takes.items()}
        return Card(
            run_id="RUN_ID",
            path=self.document.id,
            role=self.document.role,
            instruction=self.instruction(goal),
            params=self.document.params,
            inputs=inputs,
            folders=dict.fromkeys([*self.folders, *self.takes_folders], ""),
            item=None if self.document.for_each is None else placeholder(self.document.id, "item"),
        )

    def instruction(self, goal: str) -> str:
        written = self.document.params.get("instruction")
        if self.document.type != "task":
            return self.document.prompt or ""
        return str(written) if isinstance(written, str) and written.strip() else goal
