"""A refinement from start to end: search, confirm, export, and ask a person."""

from dataclasses import replace

from dispatch import Completed, Context, Failed, Outcome, Waiting, digest
from workers.base.children import Pause, await_children, result_of
from workers.evaluation.suite import Suite, TrialCards
from workers.meta_harness.refine import folders, forecast, wording
from workers.meta_harness.refine.bench import Bench
from workers.meta_harness.refine.confirmation import confirm_finalist
from workers.meta_harness.refine.exports import artifacts_of, export_card
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.plan import Plan, Tasks
from workers.meta_harness.refine.proposers.asking import Proposer
from workers.meta_harness.refine.search import Search
from workers.meta_harness.refine.state import BASELINE, FINALIST, Candidate, Decision, Forecast, Refinement


class Loop:
    """Made anew for each call of the worker. journal.py says how it finds its place."""

    def __init__(self, card: Context, plan: Plan, suite: Suite, tasks: Tasks, check: str | None) -> None:
        self._card, self._plan, self._suite, self._tasks, self._check = card, plan, suite, tasks, check
        self._journal = journal = Journal(card)
        expected = journal.once(
            "forecast", lambda: forecast.forecast(plan, tasks, journal.shared).model_dump()
        )
        self._state = Refinement(
            run_id=card.run_id,
            forecast=Forecast.model_validate(expected),
            candidates=[Candidate.model_validate(journal.once(BASELINE, self._baseline))],
        )

    def advance(self) -> Outcome:
        try:
            self._begin()
            self._find_verdict()
            if self._state.verdict == "improved":
                self._await_decision()
        except Pause as pause:
            if isinstance(pause.outcome, Failed):
                return replace(pause.outcome, output=self._state.model_dump(), artifacts=self._artifacts())
            return pause.outcome
        return Completed(wording.headline(self._state), self._state.model_dump(), self._artifacts())

    def _baseline(self) -> dict[str, object]:
        given = self._card.folders.get("adapter") or self._plan.adapter
        adapter = folders.saved(self._card, folders.copy_of(self._card, given), given) if given else None
        return Candidate(id=BASELINE, adapter=adapter, status="baseline").hashed().model_dump()

    def _begin(self) -> None:
        state, plan = self._state, self._plan
        rows = {"search": self._tasks.search, "held_out": self._tasks.held_out}
        fixed = digest([rows, plan.search_repeats, plan.confirm_repeats, plan.cluster_by])
        if self._journal.once("tasks", lambda: fixed) != fixed:
            message = (
                "the tasks, their splits or the repeats have changed since this refinement began. Start anew."
            )
            raise Pause(Failed("TASKS_CHANGED", message))
        state.warnings += wording.forecast_warnings(state.forecast)
        opening = [*wording.forecast_lines(state.forecast), *(f"warning: {each}" for each in state.warnings)]
        self._journal.say("forecast", "\n".join(opening))
        self._journal.publish("start", state)

    def _find_verdict(self) -> None:
        card, journal, plan, tasks, state = self._card, self._journal, self._plan, self._tasks, self._state
        cards = TrialCards(card, self._suite, reuse=plan.reuse)
        score_range = self._suite.score_range
        bench = Bench(card, journal, cards, "search", tasks.search, plan.search_repeats, score_range)
        Search(
            card, journal, plan, tasks, bench, Proposer(card, journal, plan, bench, self._check), state
        ).run()
        if state.finalist == BASELINE:
            # Without a fair race, nothing has been shown either way.
            has_raced = any(each.status in ("lost", "dropped") for each in state.candidates)
            was_cut_short = state.stop_reason == "budget" or not (
                has_raced or state.stop_reason == "perfect_score"
            )
            lacks_scores = state.rehearsal or any(each.status == "unscored" for each in state.candidates)
            state.verdict = "inconclusive" if was_cut_short or lacks_scores else "no_gain"
        else:
            state.diff = journal.once("diff", self._diff)
            if (finalist := state.candidate(state.finalist)).params:
                journal.warn(state, "params", wording.params_warning(finalist))
            held_out = Bench(
                card, journal, cards, "confirm", tasks.held_out, plan.confirm_repeats, score_range
            )
            confirm_finalist(held_out, plan, self._suite, tasks, state)
        if "approval" not in journal:
            journal.publish(f"verdict-{card.attempt}", state)

    def _diff(self) -> str:
        before, after = (self._state.candidate(name) for name in (BASELINE, self._state.finalist))
        return folders.diff(folders.exported(self._card, before), folders.exported(self._card, after))

    def _await_decision(self) -> None:
        card, journal, state = self._card, self._journal, self._state
        finalist = state.candidate(state.finalist)
        export = export_card(FINALIST, finalist, state)
        await_children(card, [export])
        if "approval" not in journal:
            signal = card.signal
            if signal is None or signal.subject != finalist.hash:
                raise Pause(_question(state, finalist, result_of(card, export).path))
            state.decision = Decision(
                approved=signal.kind == "approve",
                by=signal.by,
                at=signal.at,
                note=signal.note,
                hash=finalist.hash,
            )
            if not state.decision.approved:
                journal.publish(f"rejected-{card.attempt}", state)
                raise Pause(Failed("REJECTED", f"rejected by {signal.by}: {signal.note}".removesuffix(": ")))
        approval = journal.once("approval", lambda: state.model_dump()["decision"])
        state.decision, state.promoted = Decision.model_validate(approval), True
        journal.publish("promoted", state)

    def _artifacts(self) -> dict[str, str]:
        """`adapter` is what later stages should use: the finalist if it was promoted, and else the baseline."""
        standing = self._state.candidate(self._state.finalist if self._state.promoted else BASELINE)
        adapter = folders.as_tested(self._card, standing)
        return artifacts_of(self._card, self._state.candidate(self._state.finalist), self._state) | {
            "adapter": adapter
        }


def _question(state: Refinement, finalist: Candidate, exported_at: str) -> Waiting:
    assert state.evidence is not None
    evidence = wording.evidence_line(state.evidence)
    facts = [
        f"Finalist: {finalist.id}, with the hash {finalist.hash}",
        f"Evidence: {evidence}",
        *(f"Warning: {warning}" for warning in state.warnings),
        f"Its folder and the report are artifacts of {exported_at}.",
    ]
    return Waiting(
        "approval",
        message=f"Promote {finalist.id}? It scores {evidence}.",
        details="\n".join([*facts, "", state.diff]),
        subject=finalist.hash,
    )
