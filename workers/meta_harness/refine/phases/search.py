"""The rounds: each races new proposals against the best so far, within what the budget leaves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from dispatch import Context, Failed, digest
from workers.base.children import Pause, await_children
from workers.meta_harness.refine import messages
from workers.meta_harness.refine.candidates.exports import best_key, export_card
from workers.meta_harness.refine.candidates.scorer import Batch, CandidateScorer, no_verdict
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.planning import forecast
from workers.meta_harness.refine.planning.plan import RefinementPlan, RefinementTasks
from workers.meta_harness.refine.proposers.offers import Offer, Proposer
from workers.meta_harness.refine.state import BASELINE, Candidate, Forecast, Refinement, Round, StopReason
from workers.stats.racing import Race, Scores, comparison_points, race

# Every candidate starts with so many tasks, which show whether it runs at all and what a trial costs.
_PILOT_TASKS = 5


@dataclass
class CandidateSearch:
    card: Context
    journal: Journal
    plan: RefinementPlan
    tasks: RefinementTasks
    scorer: CandidateScorer
    proposer: Proposer
    state: Refinement

    def run(self) -> None:
        """Leaves the finalist and the reason for stopping in `state`."""
        self._measure_baseline()
        for number in range(1, self.plan.max_rounds + 1):
            self.state.stop_reason = self._round(number)
            if self.state.stop_reason:
                return
        self.state.stop_reason = "max_rounds"

    # The baseline

    def _measure_baseline(self) -> None:
        baseline = self.state.candidate(BASELINE)
        self.scorer.run([baseline], _PILOT_TASKS, self._refuse_broken_setup)
        self.state.forecast = self.journal.once_as(Forecast, "priced", self._priced_forecast)
        self.scorer.run([baseline], len(self.tasks.search), self._require_scores)
        self.state.rehearsal = self.scorer.is_rehearsal
        self._close_round(0)

    def _refuse_broken_setup(self, batch: Batch) -> None:
        self._require_scores(batch)
        pilot = batch[BASELINE]
        # An agent that fails in several ways may merely have met hard tasks.
        is_broken = pilot.always_failed and (len(pilot.errors) == 1 or pilot.missing)
        if is_broken and not self._was_retried_unchanged():
            message = (
                f"the baseline's first trials all failed: {pilot.first_error}\n"
                f"Fix that, then run: dispatch retry {self.card.run_id} --errors --refresh"
                " (without the two flags, it goes on regardless)"
            )
            raise Pause(Failed("BASELINE_FAILS", message))

    def _require_scores(self, batch: Batch) -> None:
        if reason := self.scorer.why_unscored(self.scorer.totals[BASELINE] + batch[BASELINE]):
            raise no_verdict(self.card, f"the baseline cannot be measured: {reason}")

    def _was_retried_unchanged(self) -> bool:
        """Whether an earlier attempt stopped at these same failures. Retrying it then means "go on regardless"."""
        trials = self.card.children(prefix=self.scorer.key_prefix(self.state.candidate(BASELINE)))
        attempts = [child.attempt for child in trials]
        stopped_in = self.journal.once(f"stopped/{digest(attempts)}", lambda: self.card.attempt)
        return stopped_in != self.card.attempt

    def _priced_forecast(self) -> Forecast:
        """The forecast again, now that the pilot has shown what a trial costs."""
        pilot = self.scorer.totals[BASELINE]
        priced = forecast.forecast(self.plan, self.tasks, self.journal.scan_shared, pilot.price)
        if pilot.price is not None and self.card.mode == "live" and not pilot.is_synthesized:
            key = f"{self.plan.setup}/{self.card.run_id}"
            self.card.records(forecast.PRICES, shared=True).put(key, pilot.price)
        budget = self.card.budget()
        available = budget.limit_usd
        if available:
            # The forecast includes the pilot. What else the run has spent, as in earlier stages, is gone.
            available = available - budget.spent_usd + (pilot.spending.usd or 0)
        if problem := forecast.budget_problem(self.plan, priced, available):
            advice = f"To go on: dispatch retry {self.card.run_id} --budget-usd N"
            raise Pause(Failed("BUDGET_TOO_SMALL", f"{problem}. {advice}"))
        if messages.cost_line(priced) != messages.cost_line(self.state.forecast):
            self.card.log(messages.cost_line(priced))
        return priced

    # A round

    def _round(self, number: int) -> StopReason | None:
        """Returns the reason to stop, if there is one."""
        if set(self.scorer.scores_of(self.state.finalist)) == {self.plan.perfect_score}:
            return "perfect_score"
        if not self.journal.once(f"affords/{number}", lambda: self._affords_round(number)):
            return "budget"
        offer = self.journal.once_as(Offer, f"offer/{number}", lambda: self._offer(number))
        self.state.candidates += offer.candidates
        self.state.spend("proposals", offer.spending)
        for index, error in enumerate(offer.errors):
            self.journal.warn(self.state, f"proposer/{number}/{index}", f"the proposer failed at {error}")
        if not offer.candidates:
            return "proposer_failed" if offer.errors else "no_proposals"
        self._run_pilots(self.state.with_status("racing"))
        result = self._race()
        self._close_round(number)
        return "budget" if result.out_of_budget else None

    def _offer(self, number: int) -> Offer:
        offer = self.proposer.offer(number, self.state.best, self.state.candidates)
        # If an earlier round has found a gain, the search ends and that is confirmed instead.
        if offer.errors and not offer.candidates and self.state.finalist == BASELINE:
            advice = f"Fix that, then run: dispatch retry {self.card.run_id} --refresh"
            raise Pause(Failed("PROPOSER_FAILED", f"{offer.errors[0]}\n{advice}"))
        return offer

    def _run_pilots(self, challengers: Sequence[Candidate]) -> None:
        """Sets aside those that fail on all of the first few tasks, unless the best so far fails there too."""
        self.scorer.run(challengers, _PILOT_TASKS)
        if self._can_pilot_be_passed():
            for each in challengers:
                totals = self.scorer.totals[each.id]
                if totals.always_failed and totals.missing:
                    each.set_aside("unscored", f"its first trials all failed: {totals.why_missing}")
                elif totals.always_failed:
                    each.set_aside("rejected", f"its first trials all failed: {totals.first_error}")
        self._set_aside_unscored(challengers)

    def _can_pilot_be_passed(self) -> bool:
        best = self.state.finalist
        if not self.scorer.totals[best].failed:
            return True
        return any(score > self.scorer.crash_score for score in self.scorer.scores_of(best)[:_PILOT_TASKS])

    def _race(self) -> Race:
        challengers = [each.id for each in self.state.with_status("racing")]
        result = race(self.state.finalist, challengers, len(self.tasks.search), self._measure)
        for each in self.state.with_status("racing"):
            if each.id == result.winner:
                each.status = "won"
            else:
                each.status = "dropped" if each.id in result.dropped else "lost"
        self.state.finalist = result.winner
        return result

    def _measure(self, names: Sequence[str], task_count: int) -> Scores | None:
        running = [self.state.candidate(name) for name in names]
        cost = sum(self.scorer.trials_to_run(each, task_count) * self._price(each.id) for each in running)
        step = self.scorer.step_name(running, task_count)
        if step and not self.journal.once(f"affords/{step}", lambda: self._affords(cost, names)):
            return None
        self.scorer.run(running, task_count)
        self._set_aside_unscored(running)
        scored = [each.id for each in running if each.status != "unscored"]
        return {name: self.scorer.scores_of(name)[:task_count] for name in scored}

    def _set_aside_unscored(self, candidates: Sequence[Candidate]) -> None:
        """A challenger whose answers the judge fails on has neither won nor lost."""
        for each in candidates:
            reason = self.scorer.why_unscored(self.scorer.totals[each.id])
            if reason and each.status == "racing":
                each.set_aside("unscored", reason)

    def _close_round(self, number: int) -> None:
        for each in self.state.candidates:
            self._update_figures(each)
        best = self.state.best
        await_children(self.card, [export_card(best_key(best.id), best)])
        self.state.spending["search"] = self.scorer.spending
        self.state.rounds.append(Round(number=number, best=best.id, score=best.score))
        self.journal.say(f"round/{number}", messages.round_line(self.state))
        self.journal.publish(f"round-{number}", self.state)

    def _update_figures(self, candidate: Candidate) -> None:
        totals = self.scorer.totals.get(candidate.id)
        if not (totals and totals.scores):
            return
        candidate.tasks = len(totals.scores)
        candidate.missing = totals.missing
        candidate.cost_usd = totals.worth.usd
        if candidate.status == "unscored":
            return
        scores = self.scorer.scores_of(candidate.id)
        candidate.score = _mean(scores)
        if candidate.parent:
            pairs = zip(scores, self.scorer.scores_of(candidate.parent), strict=False)
            candidate.lead = _mean([own - parents for own, parents in pairs])

    # The budget

    def _affords_round(self, number: int) -> bool:
        """Whether the proposals and their trials up to the first comparison can be paid for."""
        best = self.state.finalist
        first_tasks = comparison_points(len(self.tasks.search))[0]
        cost = self.plan.candidates * first_tasks * self.plan.search_repeats * self._price(best)
        if earlier_rounds := number - 1:
            cost += (self.state.spending["proposals"].usd or 0) / earlier_rounds
        return self._affords(cost, [best])

    def _affords(self, cost: float, contenders: Sequence[str]) -> bool:
        """Whether, after this cost, the most expensive of the contenders could still be confirmed."""
        budget = self.card.budget()
        if budget.limit_usd is None:
            return True
        per_pair = self._price(BASELINE) + max(map(self._price, contenders))
        reserve = per_pair * len(self.tasks.held_out) * self.plan.confirm_repeats * forecast.RESERVE_MARGIN
        # The fleet starts a card only if the budget would cover the most expensive one that it has seen.
        highest = max(
            self.plan.cost_per_trial_usd or 0, *(each.dearest_usd for each in self.scorer.totals.values())
        )
        lowest = min(map(self._price, [BASELINE, *contenders]))
        headroom = max(highest - lowest, 0)
        return budget.spent_usd + cost + reserve + headroom <= budget.limit_usd + 1e-9

    def _price(self, candidate_id: str) -> float:
        measured = self.scorer.totals[candidate_id].price
        if measured is not None:
            return measured
        return self.state.forecast.cost_per_trial_usd or 0


def _mean(numbers: Sequence[float]) -> float | None:
    known = [number for number in numbers if not math.isnan(number)]
    return fmean(known) if known else None
