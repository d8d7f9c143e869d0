"""Races the arms of a matrix: they run the same tasks a stretch at a time, and those that cannot win stop."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean

from dispatch import Context, Spawned
from workers.base.children import Pause, has_unfinished_children
from workers.evaluation.design import RECORDS
from workers.evaluation.results.scoring import are_too_many_missing
from workers.evaluation.schedules import Schedule, in_turn
from workers.evaluation.trials import first_refusal
from workers.stats.racing import Scores, eliminate

# By arm, its mean score on each task of a stretch, or None where it has none.
_Stretch = dict[str, list[float | None]]


class Outage(Exception):
    """Too many trials could not be run to decide anything on the rest."""


class ArmRace:
    """Every call goes through the race from its start, with the scores that earlier calls have recorded."""

    def __init__(self, card: Context, schedules: Mapping[str, Schedule]) -> None:
        self._card = card
        self._schedules = schedules
        self._stops = next(iter(schedules.values())).design.stops
        self._scores: dict[str, list[float]] = defaultdict(list)

    def dropped(self) -> dict[str, int]:
        """After how many tasks each arm was dropped. Raises Pause until the race is over, or Outage."""
        tasks = self._stops[-1]
        race = eliminate(list(self._schedules), tasks, self._measure)
        ran = {arm: self._tasks_run(self._schedules[arm], seen) for arm, seen in race.dropped.items()}
        return {arm: seen for arm, seen in ran.items() if seen < tasks}

    def _tasks_run(self, schedule: Schedule, at_least: int) -> int:
        """After a retry an arm may be dropped sooner than before, but what it has run still counts."""
        for stop in self._stops:
            if stop > at_least and not schedule.has_spawned(stop * schedule.design.repeats):
                break
            tasks = stop
        return tasks

    def _measure(self, arms: Sequence[str], stop: int) -> Scores:
        # A retry may have mended trials, so each attempt decides anew.
        key = f"{self._card.path}//race/{self._card.attempt}/{stop}"
        records = self._card.records(RECORDS)
        stretch: _Stretch = records.get(key) or records.put(key, self._run(arms, stop))
        for arm in arms:
            self._scores[arm] += [math.nan if score is None else score for score in stretch[arm]]
        return self._scores

    def _run(self, arms: Sequence[str], stop: int) -> _Stretch:
        start = len(self._scores[arms[0]])
        schedules = {arm: self._schedules[arm] for arm in arms}
        if refusal := first_refusal(self._card.children(state="failed")):
            if has_unfinished_children(self._card):
                raise Pause(Spawned(handle=self._card.handle))
            raise Outage(refusal)
        due = [
            each.cards(start * each.design.repeats, stop * each.design.repeats)
            for each in schedules.values()
            if not each.has_spawned(stop * each.design.repeats)
        ]
        if due or has_unfinished_children(self._card):
            raise Pause(Spawned(in_turn(due), self._card.handle))
        return {arm: _scores_of(arm, schedule, start, stop) for arm, schedule in schedules.items()}


def _scores_of(arm: str, schedule: Schedule, start: int, stop: int) -> list[float | None]:
    repeats = schedule.design.repeats
    by_task: dict[str, list[float]] = {}
    lost = []
    for task, repeat in islice(schedule.tasks_and_repeats(), start * repeats, stop * repeats):
        trial = schedule.trial(task, repeat)
        scores = by_task.setdefault(str(task["id"]), [])
        if trial.score is not None:
            scores.append(trial.score)
        elif trial.status == "unscored":
            lost.append(trial.error)
    trials = (stop - start) * repeats
    if are_too_many_missing(len(lost), trials):
        raise Outage(
            f"{len(lost):,} of the last {trials:,} trials of {arm} could not be run or judged. {lost[0]}"
        )
    return [fmean(scores) if scores else None for scores in by_task.values()]
