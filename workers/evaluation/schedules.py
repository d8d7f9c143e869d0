"""Which trials an evaluation has, in which order, and where their results are."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from pydantic import BaseModel

from dispatch import Child, Context, Result
from workers.evaluation.suite import Suite, TrialCards
from workers.evaluation.tasks.reading import Task
from workers.evaluation.trials import Trial, read_trial, read_trials

RECORDS = "eval"


class Place(BaseModel):
    run_id: str
    stage: str


class Design(BaseModel):
    """Recorded when an evaluation begins, so that no later attempt changes what it covers."""

    config: str
    overrides: list[str]
    split: str
    # The reference of the chosen rows, as JSON lines.
    tasks: str
    task_count: int
    repeats: int
    adapter: str
    adapter_reference: str | None
    commit: str | None
    # Where the acting cards are: here, or in the evaluation that this one judges again.
    acted_in: Place
    # Of the judge. None if an earlier version recorded this.
    judge_digest: str | None = None
    judge_version: str | None = None
    score_range: tuple[float, float] | None = None
    # The fields that make two rows the same task, if they are known.
    question_fields: list[str] | None = None


class Schedule:
    """Every task once, then every task again: the first few trials are different tasks."""

    def __init__(self, card: Context, suite: Suite, design: Design, *, reuse: bool) -> None:
        self.design = design
        self._card = card
        self._cards = TrialCards(card, suite, reuse=reuse)

    def tasks(self) -> list[Task]:
        return [task for task, _ in islice(self.slots(), self.design.task_count)]

    def slots(self) -> Iterator[tuple[Task, int]]:
        file = self._card.fetch(self.design.tasks)
        for repeat in range(1, self.design.repeats + 1):
            with file.open() as lines:
                yield from ((json.loads(line), repeat) for line in lines)

    def work(self) -> Iterator[Sequence[Child]]:
        """The cards to spawn, trial by trial."""
        for task, repeat in self.slots():
            yield list(self._cards.pair(task, repeat, self.design.adapter_reference))

    def trials(self) -> Iterator[Trial]:
        """In the order of `slots`, as far as they have been spawned."""
        return read_trials(self._card.children(), self.design.score_range)

    def first_trials(self, count: int) -> list[Trial]:
        """The first of those that this evaluation works on."""
        return list(islice(self.trials(), count))


class Rejudging(Schedule):
    """Judging cards only, for the answers that another evaluation has stored."""

    def work(self) -> Iterator[Sequence[Child]]:
        for (task, _), act in zip(self.slots(), self._acts(), strict=False):
            if act.state == "completed" and act.source != "synthesized":
                stored: dict[str, Any] = {
                    "result": act.output,
                    "summary": act.summary,
                    "artifacts": act.artifacts,
                }
                yield [self._cards.judging(act.key.removesuffix("/act"), task, stored)]

    def trials(self) -> Iterator[Trial]:
        for act in self._acts():
            judge = self._card.child(f"{act.key.removesuffix('/act')}/judge")
            yield read_trial(act, judge, self.design.score_range)

    def first_trials(self, count: int) -> list[Trial]:
        return list(islice((trial for trial in self.trials() if trial.was_judged), count))

    def _acts(self) -> Iterator[Result]:
        source = self.design.acted_in
        stored = self._card.results(source.stage, run_id=source.run_id)
        return (child for child in stored if child.key.endswith("/act"))
