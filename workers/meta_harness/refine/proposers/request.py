"""What a proposing function is given, and how it is called in a runner. Standard library only."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from dispatch import BadInput, Context, load_code
from workers.base.awaiting import awaited
from workers.llm import AccessRefused, as_retryable, bound_to
from workers.llm.errors import refuses_access
from workers.stats import Scale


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
    def trials(self) -> list[dict[str, Any]]:
        """The parent's, each with its `task`, `output`, `score`, `feedback`, `error` and `trace`."""
        return _rows(self.history / "candidates" / self.parent / "trials.jsonl")

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The parent's trials below the highest score, worst first. All of them, where that is not known."""
        scored = sorted(
            (each for each in self.trials if each["score"] is not None), key=lambda each: each["score"]
        )
        highest = Scale.of(self.score_range, [trial["score"] for trial in scored]).highest
        below = [trial for trial in scored if highest is None or trial["score"] < highest]
        # A search goes on with every score at 1 only if the scale may go higher.
        return below if below or self.score_range else scored


def check_function(_: None, reference: str) -> None:
    try:
        inspect.signature(load_code(reference)).bind("request")
    except (TypeError, ValueError):
        raise BadInput("it must be a function of one argument") from None


def call_proposer(card: Context, reference: str) -> list[Any]:
    request = ProposalRequest.of(card)
    with bound_to(card):
        try:
            return _listed(awaited(load_code(reference)(request)), request.count)
        except Exception as error:
            if refuses_access(error):
                raise AccessRefused(f"{type(error).__name__}: {error}") from error
            if fault := as_retryable(error):
                raise fault from fault.__cause__
            raise


def call_check(card: Context, payload: list[str]) -> str | None:
    """What the user's own check has against an adapter's folder."""
    reference, adapter = payload
    answer = awaited(load_code(reference)(card.fetch(adapter)))
    if answer is False:
        return "it did not pass refine.check"
    return (
        None if answer is True or not answer else "; ".join([answer] if isinstance(answer, str) else answer)
    )


def _listed(answer: Any, count: int) -> list[Any]:
    """At most `count` proposals, so that a generator need not end."""
    return [answer] if isinstance(answer, str | Mapping) else list(islice(answer or (), count))


def _rows(file: Path) -> list[dict[str, Any]]:
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
