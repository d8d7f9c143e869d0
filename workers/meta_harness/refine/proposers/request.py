"""What a proposing function is given. Runners import this: standard library only."""

import json
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from dispatch import Context
from workers.stats import Scale


class ProposerInputs(TypedDict):
    """The inputs of a proposer's card."""

    parent: str
    params: dict[str, Any]
    prompt_file: str
    score_range: NotRequired[tuple[float, float]]
    round: int
    # This card makes the proposal `number` of the round's `count`.
    number: int
    count: int


class HistoryTrial(TypedDict):
    """A line of a candidate's trials.jsonl in the history."""

    task: dict[str, Any]
    repeat: int
    status: str
    score: float | None
    feedback: str
    judge_extra: dict[str, Any]
    output: Any
    error: str | None
    traceback: str | None
    cost_usd: float | None
    # The folder of its trace, relative to the history.
    trace: str | None


@dataclass(frozen=True)
class ProposalRequest:
    """The best candidate so far, and the evidence of the search. It holds nothing of the held-out tasks."""

    # The candidate's id, a private copy of its folder, and its changes to `agent.params`.
    parent: str
    adapter: Path
    params: dict[str, Any]
    # The name of the prompt's file in that folder.
    prompt_file: str
    # Every earlier candidate with its scores, feedback and traces. Its README.md gives the layout.
    history: Path
    round: int
    # How many proposals are wanted.
    count: int
    instruction: str
    # The judge's lowest and highest score, if the config declares others than 0 and 1.
    score_range: tuple[float, float] | None = None

    @classmethod
    def of(cls, card: Context) -> "ProposalRequest":
        return cls(
            parent=card.inputs["parent"],
            adapter=card.folder("candidate"),
            params=card.inputs["params"],
            prompt_file=card.inputs["prompt_file"],
            history=card.folder("history"),
            round=card.inputs["round"],
            count=card.inputs["count"],
            instruction=card.instruction,
            score_range=tuple(card.inputs.get("score_range", ())) or None,
        )

    @property
    def prompt(self) -> str:
        return (self.adapter / self.prompt_file).read_text("utf-8-sig")

    @cached_property
    def candidates(self) -> list[dict[str, Any]]:
        return _rows(self.history / "candidates.jsonl")

    @cached_property
    def trials(self) -> list[HistoryTrial]:
        """The parent's trials."""
        return _rows(self.history / "candidates" / self.parent / "trials.jsonl")

    @property
    def failures(self) -> list[HistoryTrial]:
        """The parent's trials below the highest score, worst first. All of them, where that is not known."""
        scored = [(trial["score"], trial) for trial in self.trials if trial["score"] is not None]
        scored.sort(key=itemgetter(0))
        highest = Scale.of(self.score_range, [score for score, _ in scored]).highest
        below = [trial for score, trial in scored if highest is None or score < highest]
        if below or self.score_range:
            return below
        # Every score is 1 and no range is declared. The scale may go higher, so all of them could be better.
        return [trial for _, trial in scored]


def _rows(file: Path) -> list[Any]:
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
