"""The rounds: each races new proposals against the best so far, within what the budget leaves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from dispatch import Context, Failed, digest
from workers.base.children import Pause, await_children
from workers.meta_harness.refine import forecast, wording
from workers.meta_harness.refine.bench import Bench, Tally
from workers.meta_harness.refine.exports import best_key, export_card
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.plan import Plan, Tasks
from workers.meta_harness.refine.proposers.asking import Offer, Proposer
from workers.meta_harness.refine.racing import Scores, looks, race
from workers.meta_harness.refine.state import BASELINE, Candidate, Forecast, Refinement, Round, StopReason

# Every candidate starts with so many tasks, which show whether it runs at all and what a trial costs.
_PILOT_TASKS = 5


@dataclass
class Search:
    card: Context
    journal: Journal
    plan: Plan
    tasks: Tasks
    bench: Bench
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

    @property
    def _best(self) -> Candidate:
        return self.state.candidate(self.state.finalist)

    def _measure_baseline(self) -> None:
        self.bench.run([self._best], _PILOT_TASKS, self._refuse_broken_setup)
        self.state.forecast = Forecast.model_validate(self.journal.once("priced", self._priced_forecast))
        self.bench.run([self._best], len(self.tasks.search), self._require_scores)
        self.state.rehearsal = self.bench.is_rehearsal
        self._close_round(0)

    def _refuse_broken_setup(self, tallies: Mapping[str, Tally]) -> None:
        pilot = tallies[BASELINE]
        self._require_scores(tallies)
        # An agent that fails in several ways may merely have met hard tasks.
        is_broken = pilot.always_failed and (len(pilot.errors) == 1 or pilot.missing)
        if is_broken and not self._is_overruled():
            message = (
                f"the baseline's first trials all failed: {pilot.first_error}\n"
                f"Mend that, then run: dispatch retry {self.card.run_id} --errors --refresh"
                " (without the two flags, it goes on regardless)"
            )
            raise Pause(Failed("BASELINE_FAILS", message))

    def _require_scores(self, tallies: Mapping[str, Tally]) -> None:
        if reason := self.bench.lacks_scores(self.bench.tallies[BASELINE] + tallies[BASELINE]):
            raise self.bench.no_verdict(f"the baseline cannot be measured: {reason}")

    def _is_overruled(self) -> bool:
        """A retry that leaves the same failures standing means "go on regardless"."""
        attempts = [child.attempt for child in self.card.children(prefix=self.bench.prefix(self._best))]
        stopped_in = self.journal.once(f"stopped/{digest(attempts)}", lambda: self.card.attempt)
        return stopped_in != self.card.attempt

    def _priced_forecast(self) -> dict[str, Any]:
        pilot, before = self.bench.tallies[BASELINE], self.state.forecast
        priced = forecast.forecast(self.plan, self.tasks, self.journal.shared, pilot.price)
        if pilot.price is not None and self.card.mode == "live" and not pilot.is_synthesized:
            key = f"{self.plan.setup}/{self.card.run_id}"
            self.card.records(forecast.PRICES, shared=True).put(key, pilot.price)
        budget = self.card.budget()
        # What else the run has spent, as in earlier stages, is not there to be spent again.
        left = budget.limit_usd and budget.limit_usd - budget.spent_usd + (pilot.spending.usd or 0)
        if problem := forecast.budget_problem(self.plan, priced, left):
            advice = f"To go on: dispatch retry {self.card.run_id} --budget-usd N"
            raise Pause(Failed("BUDGET_TOO_SMALL", f"{problem}. {advice}"))
        if wording.cost_line(priced) != wording.cost_line(before):
            self.card.log(wording.cost_line(priced))
        return priced.model_dump()

    def _round(self, number: int) -> StopReason | None:
        """The reason to stop, if there is one."""
        if set(self.bench.numbers(self._best.id)) == {self.plan.perfect_score}:
            return "perfect_score"
        if not self.journal.once(f"affords/{number}", lambda: self._affords_round(number)):
            return "budget"
        offer = Offer.model_validate(self.journal.once(f"offer/{number}", lambda: self._offer(number)))
        self.state.candidates += offer.candidates
        self.state.spend("proposals", offer.spending)
        for index, error in enumerate(offer.errors):
            self.journal.warn(self.state, f"proposer/{number}/{index}", f"the proposer failed at {error}")
        if not offer.candidates:
            return "proposer_failed" if offer.errors else "no_proposals"
        is_paid_for = self._race([each for each in offer.candidates if each.status == "racing"])
        self._close_round(number)
        return None if is_paid_for else "budget"

    def _offer(self, number: int) -> dict[str, Any]:
        offer = self.proposer.offer(number, self._best, self.state.candidates)
        # With a gain in hand, it is confirmed instead.
        if offer.errors and not offer.candidates and self.state.finalist == BASELINE:
            advice = f"Mend that, then run: dispatch retry {self.card.run_id} --refresh"
            raise Pause(Failed("PROPOSER_FAILED", f"{offer.errors[0]}\n{advice}"))
        return offer.model_dump()

    def _race(self, challengers: list[Candidate]) -> bool:
        """Whether the budget let it finish."""
        incumbent = self._best
        self.bench.run(challengers, _PILOT_TASKS)
        standard = self.bench.tallies[incumbent.id]
        # Unless these few tasks defeat the incumbent too.
        is_fair = not standard.failed or any(
            score > self.bench.crash_score for score in self.bench.numbers(incumbent.id)[:_PILOT_TASKS]
        )
        for each in challengers:
            tally = self.bench.tallies[each.id]
            if tally.always_failed and not tally.missing and is_fair:
                each.status, each.problem = "rejected", f"its first trials all failed: {tally.first_error}"
            elif tally.always_failed and is_fair:
                each.status, each.problem = "unscored", f"its first trials all failed: {tally.why_missing}"
        self._set_aside_unscored(challengers)
        names = [each.id for each in challengers if each.status == "racing"]
        result = race(incumbent.id, names, len(self.tasks.search), self._measure)
        for each in (each for each in challengers if each.status == "racing"):
            if each.id == result.winner:
                each.status = "won"
            else:
                each.status = "dropped" if each.id in result.dropped else "lost"
        self.state.finalist = result.winner
        return not result.out_of_budget

    def _measure(self, names: Sequence[str], tasks: int) -> Scores | None:
        running = list(map(self.state.candidate, names))
        cost = sum(self.bench.trials_to_run(each, tasks) * self._price(each.id) for each in running)
        step = self.bench.step(running, tasks)
        if step and not self.journal.once(f"affords/{step}", lambda: self._affords(cost, names)):
            return None
        self.bench.run(running, tasks)
        self._set_aside_unscored(running)
        return {each.id: self.bench.numbers(each.id)[:tasks] for each in running if each.status != "unscored"}

    def _set_aside_unscored(self, candidates: Sequence[Candidate]) -> None:
        """A challenger whose answers the judge fails on has neither won nor lost."""
        for each in candidates:
            if each.status == "racing" and (reason := self.bench.lacks_scores(self.bench.tallies[each.id])):
                each.status, each.problem = "unscored", reason

    def _affords_round(self, number: int) -> bool:
        trials = self.plan.candidates * looks(len(self.tasks.search))[0] * self.plan.search_repeats
        spent_on_proposals = self.state.spending["proposals"].usd or 0 if number > 1 else 0
        cost = trials * self._price(self._best.id) + spent_on_proposals / max(number - 1, 1)
        return self._affords(cost, [self._best.id])

    def _affords(self, cost: float, contenders: Sequence[str]) -> bool:
        """Whether, after this cost, the dearest of the contenders could still be confirmed."""
        budget = self.card.budget()
        if budget.limit_usd is None:
            return True
        per_pair = self._price(BASELINE) + max(map(self._price, contenders))
        reserve = per_pair * len(self.tasks.held_out) * self.plan.confirm_repeats * forecast.RESERVE_MARGIN
        # The fleet starts a card only if the budget would cover the dearest that it has seen.
        dearest = max(
            self.plan.cost_per_trial_usd or 0, *(each.dearest_usd for each in self.bench.tallies.values())
        )
        headroom = max(dearest - min(map(self._price, [BASELINE, *contenders])), 0)
        return budget.spent_usd + cost + reserve + headroom <= budget.limit_usd + 1e-9

    def _price(self, name: str) -> float:
        measured = self.bench.tallies[name].price
        return self.state.forecast.cost_per_trial_usd or 0 if measured is None else measured

    def _close_round(self, number: int) -> None:
        for each in self.state.candidates:
            if (tally := self.bench.tallies.get(each.id)) and tally.scores:
                each.tasks, each.missing, each.cost_usd = len(tally.scores), tally.missing, tally.worth.usd
                if each.status == "unscored":
                    continue
                each.score = _mean(self.bench.numbers(each.id))
                if each.parent:
                    pairs = zip(self.bench.numbers(each.id), self.bench.numbers(each.parent), strict=False)
                    each.lead = _mean([own - parents for own, parents in pairs])
        await_children(self.card, [export_card(best_key(self._best.id), self._best)])
        self.state.spending["search"] = self.bench.spending
        self.state.rounds.append(Round(number=number, best=self._best.id, score=self._best.score))
        self.journal.say(f"round/{number}", wording.round_line(self.state))
        self.journal.publish(f"round-{number}", self.state)


def _mean(numbers: Sequence[float]) -> float | None:
    known = [number for number in numbers if not math.isnan(number)]
    return fmean(known) if known else None
