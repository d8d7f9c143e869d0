"""The `eval` worker: the parent of the acting and the judging cards of every trial, in every arm."""

import time
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TypedDict

from dispatch import Completed, Context, Failed, Outcome, Preflight, Spawned, Worker, digest
from workers.base.children import Pause, has_unfinished_children, may_pause
from workers.evaluation.design import RECORDS
from workers.evaluation.design_records import address_of, note_completed, recorded_designs
from workers.evaluation.preflight.evaluation import EvalSettings, PreparedEvaluation, prepare_evaluation
from workers.evaluation.race import ArmRace, Outage
from workers.evaluation.schedules import RejudgeSchedule, Schedule, in_turn
from workers.evaluation.summaries.conclusion import Fault, conclude
from workers.evaluation.trials import Trial, first_refusal
from workers.llm.errors import ACCESS_REFUSED

# An evaluation stops if this many of an arm's first trials all fail, unless the agent fails in different ways.
_PROBE_TRIALS = 5

# By arm. Without a matrix, the one name is empty.
_Schedules = Mapping[str, Schedule]


class _EvalHandle(TypedDict):
    started: float
    # Whether some trials are still held back: to see that anything works before the rest is paid for, or in a race.
    probing: bool


class EvalWorker(Worker[EvalSettings]):
    config_type = EvalSettings
    prepared_type = PreparedEvaluation
    prepared: PreparedEvaluation
    queue = "pipelines"
    coordinates = True
    spawns_in_dry_run = True
    fixed_keys = ("arms_or_judges",)

    def preflight(self, check: Preflight) -> None:
        self.prepared = prepare_evaluation(self, check)

    def submit(self, card: Context) -> Outcome:
        first = in_turn(each.cards(stop=_first_batch(each)) for each in self._schedules(card).values())
        return Spawned(first, _EvalHandle(started=time.time(), probing=True), wake="any")

    @may_pause
    def poll(self, card: Context) -> Outcome:
        handle: _EvalHandle = card.handle
        schedules = self._schedules(card)
        if handle["probing"]:
            _await_probe(card, schedules)
        dropped = _race(card, schedules) if self.config.race else {}
        for arm, tasks in dropped.items():
            schedules[arm].design.dropped_after = tasks
        if not handle["probing"]:
            return _conclude(card, schedules)
        running = [each for arm, each in schedules.items() if arm not in dropped]
        rest = in_turn(each.cards(start=_first_batch(each)) for each in running)
        return Spawned(rest, _EvalHandle(started=handle["started"], probing=False))

    def _schedules(self, card: Context) -> _Schedules:
        kind = RejudgeSchedule if self.config.rejudge else Schedule
        reuse = bool(self.config.reuse)
        return {
            arm: kind(card, address_of(card, arm), self.prepared.suites[arm], design, reuse=reuse)
            for arm, design in recorded_designs(card, self.config, self.prepared).items()
        }


def _first_batch(schedule: Schedule) -> int:
    """Enough trials to keep the slots busy until the first few have shown that anything works."""
    trials = max(_PROBE_TRIALS, 2 * schedule.suite.concurrency)
    design = schedule.design
    return min(trials, design.stops[0] * design.repeats) if design.stops else trials


def _await_probe(card: Context, schedules: _Schedules) -> None:
    """Pauses until the first trials of every arm show that it is worth running the rest."""
    # A record outlasts the attempt, so a retry does not probe again once the rest has been spawned.
    records = card.records(RECORDS)
    released = f"{card.path}//released"
    if records.get(released):
        return
    is_busy = has_unfinished_children(card)
    is_refused = first_refusal(card.children(state="failed")) is not None
    unproven = [
        each for each in schedules.values() if not any(map(_has_worked, each.first_trials(_PROBE_TRIALS)))
    ]
    # Even when it is clear that we stop, those under way are left to finish: they may be paid for.
    if is_busy and (is_refused or unproven):
        raise Pause(Spawned(handle=card.handle, wake="any"))
    if is_refused:
        raise Pause(_conclude(card, schedules))
    for schedule in unproven:
        _stop_if_all_fail(card, schedules, schedule)
    records.put(released, True)


def _has_worked(trial: Trial) -> bool:
    return not any(each.has_failed or each.status == "pending" for each in (trial, *trial.others.values()))


def _stop_if_all_fail(card: Context, schedules: _Schedules, schedule: Schedule) -> None:
    failed = [trial.first_failure or trial for trial in schedule.first_trials(_PROBE_TRIALS)]
    cause = _common_cause(failed) if len(failed) == _PROBE_TRIALS else None
    if cause is None or _was_retried_unchanged(card, schedule):
        return
    has_more = any(any(each.cards(start=_first_batch(each))) for each in schedules.values())
    where = f"in {schedule.address.arm}, " if schedule.address.arm else ""
    fault = Fault("FAILING_ALIKE", f"stopped early: {where}{cause}")
    raise Pause(_conclude(card, schedules, fault if has_more else None))


def _race(card: Context, schedules: _Schedules) -> dict[str, int]:
    """After how many tasks each arm was dropped. Pauses until that is known."""
    try:
        return ArmRace(card, schedules).dropped()
    except Outage as cause:
        raise Pause(_conclude(card, schedules, Fault("TRIALS_LOST", f"the race stopped: {cause}"))) from None


def _conclude(card: Context, schedules: _Schedules, stopped_by: Fault | None = None) -> Completed | Failed:
    if refusal := first_refusal(card.children(state="failed")):
        stopped_by = Fault(ACCESS_REFUSED, f"stopped, because access was refused. {refusal}")
    outcome = conclude(card, schedules, stopped_by)
    if isinstance(outcome, Completed):
        note_completed(card, [schedule.design for schedule in schedules.values()])
    return outcome


def _common_cause(failed: Sequence[Trial]) -> str | None:
    """Why the rest would fail too. An agent that fails in several ways may merely have met hard tasks."""
    if len({trial.failure_kind for trial in failed}) == 1:
        return f"the first five trials all failed alike. {failed[0].error}"
    if lost := [trial for trial in failed if trial.status != "error"]:
        return f"none of the first five trials could be judged. {lost[0].error}"
    return None


def _was_retried_unchanged(card: Context, schedule: Schedule) -> bool:
    """Whether an earlier attempt stopped at these same failures. Retrying it then means "go on regardless"."""
    cards = _PROBE_TRIALS * (1 + len(schedule.suite.judging_roles))
    attempts = [child.attempt for child in islice(card.children(prefix=schedule.address.prefix), cards)]
    # A record keeps the first value that was put.
    key = f"{schedule.address.stage}//stopped/{digest(attempts)}"
    stopped_in: int = card.records(RECORDS).put(key, card.attempt)
    return stopped_in != card.attempt
