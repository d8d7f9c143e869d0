"""A refinement from start to end: search, confirm, export, and ask a person."""

from dataclasses import replace

from dispatch import Child, Completed, Context, Failed, Outcome, Waiting, digest
from workers.base.children import Pause, await_children, result_of
from workers.evaluation.suite import Suite
from workers.evaluation.trial_cards import TrialCards
from workers.meta_harness.refine import messages
from workers.meta_harness.refine.candidates import folders
from workers.meta_harness.refine.candidates.exports import artifacts_of, export_card
from workers.meta_harness.refine.candidates.scorer import CandidateScorer
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.phases.confirmation import confirm_finalist
from workers.meta_harness.refine.phases.search import CandidateSearch
from workers.meta_harness.refine.planning.forecast import forecast
from workers.meta_harness.refine.planning.plan import RefinementPlan, RefinementTasks
from workers.meta_harness.refine.promotion import Verdict
from workers.meta_harness.refine.proposers.offers import Proposer
from workers.meta_harness.refine.state import BASELINE, FINALIST, Candidate, Decision, Forecast, Refinement


class RefinementLoop:
    """Made anew for each call of the worker. journal.py says how it finds its place."""

    def __init__(
        self, card: Context, plan: RefinementPlan, suite: Suite, tasks: RefinementTasks, check: str | None
    ) -> None:
        self._card = card
        self._plan = plan
        self._suite = suite
        self._tasks = tasks
        self._check = check
        self._journal = journal = Journal(card)
        expected = journal.once_as(Forecast, "forecast", lambda: forecast(plan, tasks, journal.scan_shared))
        baseline = journal.once_as(Candidate, BASELINE, self._baseline)
        self._state = Refinement(run_id=card.run_id, forecast=expected, candidates=[baseline])

    def advance(self) -> Outcome:
        try:
            self._begin()
            self._find_verdict()
            if self._state.verdict == "improved":
                self._promote()
        except Pause as pause:
            if isinstance(pause.outcome, Failed):
                return replace(pause.outcome, output=self._state.model_dump(), artifacts=self._artifacts())
            return pause.outcome
        return Completed(messages.headline(self._state), self._state.model_dump(), self._artifacts())

    def _baseline(self) -> Candidate:
        baseline = Candidate(id=BASELINE, status="baseline")
        if given := self._card.folders.get("adapter") or self._plan.adapter:
            baseline.adapter = folders.save_adapter(self._card, folders.copy_of(self._card, given), given)
        elif self._plan.own_prompt:
            baseline.adapter = self._card.save(folders.of_own_prompt(self._card, self._plan.own_prompt))
        baseline.set_hash()
        return baseline

    def _begin(self) -> None:
        state, plan = self._state, self._plan
        rows = {"search": self._tasks.search, "held_out": self._tasks.held_out}
        today = digest([rows, plan.search_repeats, plan.confirm_repeats, plan.cluster_by])
        at_start = self._journal.once("tasks", lambda: today)
        if today != at_start:
            message = (
                "the tasks, their splits or the repeats have changed since this refinement began. Start anew."
            )
            raise Pause(Failed("TASKS_CHANGED", message))
        state.warnings += messages.forecast_warnings(state.forecast)
        self._journal.say("forecast", "\n".join(messages.forecast_lines(state.forecast)))
        self._journal.publish("start", state)

    def _find_verdict(self) -> None:
        card, journal, plan, tasks, state = self._card, self._journal, self._plan, self._tasks, self._state
        cards = TrialCards(card, self._suite, reuse=plan.reuse)
        score_range = self._suite.score_range
        scorer = CandidateScorer(
            card, journal, cards, "search", tasks.search, plan.search_repeats, score_range
        )
        proposer = Proposer(card, journal, plan, scorer, self._check)
        CandidateSearch(card, journal, plan, tasks, scorer, proposer, state).run()
        if state.finalist == BASELINE:
            state.verdict = _verdict_without_finalist(state)
        else:
            state.diff = journal.once("diff", self._diff)
            if state.best.params:
                journal.warn(state, "params", messages.params_warning(state.best))
            held_out = CandidateScorer(
                card, journal, cards, "confirm", tasks.held_out, plan.confirm_repeats, score_range
            )
            confirm_finalist(held_out, plan, self._suite, tasks, state)
        # After an approval, the promoted state must stay the newest.
        if "approval" not in journal:
            journal.publish(f"verdict-{card.attempt}", state)

    def _diff(self) -> str:
        before = folders.with_params(self._card, self._state.candidate(BASELINE))
        after = folders.with_params(self._card, self._state.best)
        return folders.diff(before, after)

    def _promote(self) -> None:
        export = export_card(FINALIST, self._state.best, self._state)
        await_children(self._card, [export])
        self._state.decision = self._journal.once_as(
            Decision, "approval", lambda: self._await_approval(export)
        )
        self._state.promoted = True
        self._state.params = self._state.best.params
        self._journal.publish("promoted", self._state)

    def _await_approval(self, export: Child) -> Decision:
        """Pauses until a person has decided on this very finalist, and fails the card if they reject it."""
        card, state = self._card, self._state
        signal = card.signal
        if signal is None or signal.subject != state.best.hash:
            raise Pause(_question(state, state.best, result_of(card, export).path))
        decision = Decision(
            approved=signal.kind == "approve",
            by=signal.by,
            at=signal.at,
            note=signal.note,
            hash=state.best.hash,
        )
        if decision.approved:
            return decision
        state.decision = decision
        self._journal.publish(f"rejected-{card.attempt}", state)
        note = f": {signal.note}" if signal.note else ""
        raise Pause(Failed("REJECTED", f"rejected by {signal.by}{note}"))

    def _artifacts(self) -> dict[str, str]:
        """`adapter` is what later stages should use: the finalist if it was promoted, and else the baseline."""
        state = self._state
        in_force = state.best if state.promoted else state.candidate(BASELINE)
        artifacts = artifacts_of(self._card, state.best, state)
        artifacts["adapter"] = folders.as_tested(self._card, in_force)
        return artifacts


def _verdict_without_finalist(state: Refinement) -> Verdict:
    """That there is no gain has been shown only if the baseline is perfect, or has won a fair race."""
    if state.stop_reason == "budget" or state.rehearsal or state.with_status("unscored"):
        return "inconclusive"
    if state.stop_reason == "perfect_score" or state.with_status("lost", "dropped"):
        return "no_gain"
    return "inconclusive"


def _question(state: Refinement, finalist: Candidate, exported_at: str) -> Waiting:
    assert state.evidence is not None
    evidence = messages.evidence_line(state.evidence)
    details = {
        "finalist": f"{finalist.id}, with the hash {finalist.hash}",
        "evidence": evidence,
        "warnings": state.warnings,
        "files": f"Its folder and the report are artifacts of {exported_at}.",
        "diff": state.diff.removesuffix("\n").split("\n"),
    }
    return Waiting(
        "approval",
        message=f"Promote {finalist.id}? It scores {evidence}.",
        details={name: value for name, value in details.items() if value},
        subject=finalist.hash,
    )
