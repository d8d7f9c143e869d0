"""Which trials an evaluation has, in which order, and where their results are."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from dispatch import BadInput, Child, Context, Result, Take
from workers.evaluation.design import RECORDS, Design, log_record
from workers.evaluation.suite import Suite
from workers.evaluation.tasks.reading import Task
from workers.evaluation.trial_cards import TrialCards
from workers.evaluation.trials import Trial, read_trial, read_trials
from workers.pipelines.outputs import LOG_ARTIFACT


class Schedule:
    """Every task once, then every task again: the first few trials are different tasks."""

    def __init__(self, card: Context, suite: Suite, design: Design, *, reuse: bool) -> None:
        self.design = design
        self._card = card
        self._cards = TrialCards(card, suite, reuse=reuse)

    def tasks(self) -> list[Task]:
        return [task for task, _ in islice(self.tasks_and_repeats(), self.design.task_count)]

    def tasks_and_repeats(self) -> Iterator[tuple[Task, int]]:
        file = self._card.fetch(self.design.tasks)
        for repeat in range(1, self.design.repeats + 1):
            with file.open() as lines:
                yield from ((json.loads(line), repeat) for line in lines)

    def cards(self) -> Iterator[Sequence[Child]]:
        """The cards to spawn, trial by trial."""
        for task, repeat in self.tasks_and_repeats():
            yield self._cards.pair(task, repeat, self.design.adapter_reference)

    def trials(self) -> Iterator[Trial]:
        """In the order of `tasks_and_repeats`, as far as they have been spawned."""
        return read_trials(self._card.children(), self.design.score_range)

    def first_trials(self, count: int) -> list[Trial]:
        """The first of the trials for which this evaluation spawns cards."""
        return list(islice(self.trials(), count))


class RejudgeSchedule(Schedule):
    """Judging cards only, for the answers that another evaluation has stored."""

    def cards(self) -> Iterator[Sequence[Child]]:
        for (task, _), act in zip(self.tasks_and_repeats(), self._acting_cards(), strict=False):
            key = act.key.removesuffix("/act")
            if act.state == "completed" and act.source != "synthesized":
                yield [self._cards.judging(key, task, self._answer_of(act))]
            elif LOG_ARTIFACT in act.artifacts:
                self._card.records(RECORDS).put(log_record(self._card.path, key), act.artifacts[LOG_ARTIFACT])

    def trials(self) -> Iterator[Trial]:
        for act in self._acting_cards():
            judge = self._card.child(f"{act.key.removesuffix('/act')}/judge")
            yield read_trial(act, judge, self.design.score_range)

    def first_trials(self, count: int) -> list[Trial]:
        return list(islice((trial for trial in self.trials() if trial.was_judged), count))

    def _answer_of(self, act: Result) -> dict[str, Any]:
        """The output holds the whole transcript, so it is referred to and not copied."""
        run_id = self.design.acted_in.run_id
        return {
            "result": Take(act.path, "output", run_id),
            "summary": Take(act.path, "summary", run_id),
            "artifacts": act.artifacts,
        }

    def _acting_cards(self) -> Iterator[Result]:
        source = self.design.acted_in
        if self._card.result(source.stage, run_id=source.run_id) is None:
            raise BadInput(
                f"the answers are those of {source.run_id}, which is not in this store. Import it too."
            )
        stored = self._card.results(source.stage, run_id=source.run_id)
        return (child for child in stored if child.key.endswith("/act"))
