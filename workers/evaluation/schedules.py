"""Which trials an evaluation or an arm has, in which order, and where their results are."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, zip_longest
from typing import Any

from dispatch import BadInput, Child, Context, Result, Take
from workers.evaluation.design import RECORDS, Design, StageAddress, log_record
from workers.evaluation.suite import Suite
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trial_cards import TrialCards
from workers.evaluation.trials import Trial, read_judged, read_trials, trial_key
from workers.pipelines.outputs import LOG_ARTIFACT
from workers.pipelines.stage_tasks import param_changes


class Schedule:
    """Every task once, then every task again: the first few trials are different tasks."""

    def __init__(
        self, card: Context, address: StageAddress, suite: Suite, design: Design, *, reuse: bool
    ) -> None:
        self.address = address
        self.suite = suite
        self.design = design
        self._card = card
        self._cards = TrialCards(card, suite, reuse=reuse, earlier=design.reuse or "completed")

    def tasks(self) -> list[Task]:
        """Of an arm that was dropped, only those that it ran."""
        with self._card.fetch(self.design.tasks).open() as lines:
            return list(map(json.loads, islice(lines, self.design.dropped_after)))

    def tasks_and_repeats(self) -> Iterator[tuple[Task, int]]:
        file = self._card.fetch(self.design.tasks)
        for start, stop in pairwise([0, *(self.design.stops or [self.design.task_count])]):
            for repeat in range(1, self.design.repeats + 1):
                with file.open() as lines:
                    yield from ((json.loads(line), repeat) for line in islice(lines, start, stop))

    def cards(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Child]]:
        """The cards to spawn, trial by trial, for the trials from `start` to before `stop`."""
        adapter, params = self.design.adapter_reference, param_changes(self._card)
        for task, repeat in islice(self.tasks_and_repeats(), start, stop):
            yield self._cards.trial(task, repeat, adapter, prefix=self.address.prefix, params=params)

    def has_spawned(self, trials: int) -> bool:
        """Cards are stored in order, so a spawn that was cut short lacks its last."""
        [last] = self.cards(trials - 1, trials)
        return self._card.child(last[-1].key) is not None

    def trials(self) -> Iterator[Trial]:
        """In the order of `tasks_and_repeats`, as far as they have been spawned."""
        children = self._card.children(prefix=self.address.prefix)
        return read_trials(children, self.design.score_range, self.design.other_judges)

    def trial(self, task: Task, repeat: int) -> Trial:
        """One that has been spawned, as the first judge sees it."""
        key = self.address.prefix + trial_key(task["id"], repeat)
        act = self._card.child(f"{key}/act")
        assert act is not None, f"{key} was never spawned"
        return read_judged(act, lambda part: self._card.child(f"{key}/{part}"), self.design.score_range, {})

    def first_trials(self, count: int) -> list[Trial]:
        """The first of the trials for which this evaluation spawns cards."""
        return list(islice(self.trials(), count))


class RejudgeSchedule(Schedule):
    """Judging cards only, for the answers that another evaluation has stored."""

    def cards(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Child]]:
        return islice(self._judging_cards(), start, stop)

    def trials(self) -> Iterator[Trial]:
        return map(self._judged, self._acting_cards())

    def first_trials(self, count: int) -> list[Trial]:
        return list(islice((trial for trial in self.trials() if trial.was_judged), count))

    def _judging_cards(self) -> Iterator[Sequence[Child]]:
        for (task, _), act in zip(self.tasks_and_repeats(), self._acting_cards(), strict=False):
            key = self._trial_key(act)
            if act.state == "completed" and act.source != "synthesized":
                yield self._cards.judging(self.address.prefix + key, task, self._answer_of(act))
            elif LOG_ARTIFACT in act.artifacts:
                self._card.records(RECORDS).put(
                    log_record(self.address.stage, key), act.artifacts[LOG_ARTIFACT]
                )

    def _judged(self, act: Result) -> Trial:
        key = self.address.prefix + self._trial_key(act)
        design = self.design
        return read_judged(
            act, lambda part: self._card.child(f"{key}/{part}"), design.score_range, design.other_judges
        )

    def _trial_key(self, act: Result) -> str:
        return act.key.removeprefix(self.design.acted_in.prefix).removesuffix("/act")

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
        if self._card.result(source.card, run_id=source.run_id) is None:
            raise BadInput(
                f"the answers are those of {source.run_id}, which is not in this store. Import it too."
            )
        stored = self._card.results(source.card, run_id=source.run_id, prefix=source.prefix)
        return (child for child in stored if child.key.endswith("/act"))


def in_turn(trials_of_arms: Iterable[Iterable[Sequence[Child]]]) -> Iterator[Child]:
    """The cards of one trial of each arm, and then of the next."""
    for trials in zip_longest(*trials_of_arms, fillvalue=()):
        for cards in trials:
            yield from cards
