"""The sentences that the terminal, the gate, the report and the board share."""

from collections.abc import Iterator

from dispatch import format_usd
from workers.evaluation.config.overrides import overrides_for
from workers.meta_harness.refine.promotion import HeldOutEvidence
from workers.meta_harness.refine.state import BASELINE, Candidate, Forecast, Refinement

STOP_REASONS = {
    "max_rounds": "it reached its last round",
    "no_proposals": "the proposer had nothing more to propose",
    "perfect_score": "every search task got the highest score",
    "budget": "the rest of the budget is set aside for the confirmation",
    "proposer_failed": "the proposer failed",
}
_ENDINGS = {"cancelled": "was cancelled", "failed": "failed"}


def format_score(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.3f}"


def forecast_lines(forecast: Forecast) -> list[str]:
    lines = [
        f"Search: up to {forecast.max_rounds} x {forecast.candidates} candidates on {forecast.search_tasks:,} tasks,"
        f" at most {forecast.search_trials:,} trials. Confirmation: {forecast.confirmation_trials:,} trials on"
        f" {forecast.held_out_tasks:,} held-out tasks.",
        cost_line(forecast),
    ]
    if forecast.distinct_held_out_tasks not in (None, forecast.held_out_tasks):
        lines.append(
            f"The held-out tasks count as {forecast.distinct_held_out_tasks:,}: copies, or a cluster, are one."
        )
    if forecast.detectable_gain is not None:
        lines.append(
            f"Smallest detectable gain: about {forecast.detectable_gain:.3f} (pass/fail scores, 80% power)."
        )
    return lines + [f"warning: {warning}" for warning in forecast_warnings(forecast)]


def cost_line(forecast: Forecast) -> str:
    if forecast.cost_per_trial_usd is None:
        return (
            "Estimated cost: unknown until the first trials are priced."
            " Set refine.cost_per_trial_usd to see it beforehand."
        )
    if forecast.cost_per_trial_usd == 0:
        return "Estimated cost: $0.00, without the proposer's."
    return (
        f"Estimated cost: up to {format_usd(forecast.estimated_cost_usd)}"
        f" at {format_usd(forecast.cost_per_trial_usd)} a trial,"
        f" without the proposer's. {format_usd(forecast.set_aside_usd)} is set aside for the confirmation."
    )


def forecast_warnings(forecast: Forecast) -> list[str]:
    warnings = []
    distinct = forecast.distinct_held_out_tasks or forecast.held_out_tasks
    if runs := forecast.held_out_used_by:
        warnings.append(
            f"the held-out tasks have been used before, by {', '.join(runs[-5:])}. Each other finalist that was"
            " tried on them widens the interval. Fresh tasks are better."
        )
    if forecast.detectable_gain is None:
        warnings.append(f"{distinct} distinct held-out tasks are too few to confirm any gain")
    return warnings


def params_warning(finalist: Candidate) -> str:
    return (
        f"{finalist.id} was tested with other params, so a later stage and `dispatch eval` refuse its adapter"
        " without them. Give the stage the input agent_params: STAGE.output.params, or add these overrides:"
        f" {overrides_for(finalist.params)}"
    )


def round_line(refinement: Refinement) -> str:
    latest = refinement.rounds[-1]
    if refinement.rehearsal:
        return f"Round {latest.number}: rehearsed." if latest.number else "Baseline: rehearsed."
    if latest.number == 0:
        return f"Baseline: {format_score(latest.score)} on the search tasks."
    entrants = [each for each in refinement.candidates if each.round == latest.number]
    outcomes = ", ".join(f"{each.id} {_outcome(each)}" for each in entrants)
    return f"Round {latest.number}: {outcomes}. Best: {latest.best}, {format_score(latest.score)}."


def _outcome(candidate: Candidate) -> str:
    match candidate.status:
        case "dropped":
            return f"was dropped after {candidate.tasks} tasks"
        case "rejected":
            return f"was rejected ({candidate.problem})"
        case "unscored":
            return f"could not be scored ({candidate.problem})"
    return candidate.status


def evidence_line(evidence: HeldOutEvidence) -> str:
    interval = "no interval"
    if evidence.interval:
        low, high = evidence.interval
        interval = f"{evidence.confidence * 100:g}% interval {low:+.3f} to {high:+.3f}"
    return (
        f"{evidence.finalist:.3f} to the baseline's {evidence.baseline:.3f} on {evidence.tasks:,} held-out tasks,"
        f" {evidence.difference:+.3f} ({interval}); {evidence.better:,} better, {evidence.worse:,} worse"
    )


def headline(refinement: Refinement) -> str:
    if refinement.verdict is None and refinement.card_state in _ENDINGS:
        return f"No verdict, as it {_ENDINGS[refinement.card_state]}. The best until then is {refinement.finalist}."
    if refinement.verdict is None:
        return f"No verdict yet. The best so far is {refinement.finalist}."
    evidence = refinement.evidence
    if refinement.rehearsal:
        finding = "this is a rehearsal. Mocks made up every trial, so nothing has a score."
    elif refinement.finalist == BASELINE or evidence is None:
        finding = _why_no_finalist(refinement)
    else:
        scores = f"{refinement.finalist} scores {evidence_line(evidence)}."
        finding = " ".join([scores, _promotion_status(refinement), *_caveats(evidence)])
    return f"{refinement.verdict}: {finding}"


def _why_no_finalist(refinement: Refinement) -> str:
    if unscored := [each.id for each in refinement.with_status("unscored")]:
        return (
            f"the judge failed on too many answers of {', '.join(unscored)}, and no other"
            " candidate beat the baseline. Nothing is promoted."
        )
    why = STOP_REASONS[refinement.stop_reason or "max_rounds"]
    if not refinement.with_status("lost", "dropped"):
        return f"no candidate got to race, and {why}. Nothing is promoted."
    return (
        f"no candidate beat the baseline in the search, which stopped because {why}."
        " The held-out tasks are unused, and nothing is promoted."
    )


def _promotion_status(refinement: Refinement) -> str:
    decision = refinement.decision
    if decision is None:
        if refinement.verdict != "improved":
            return "Not promoted."
        if refinement.card_state in _ENDINGS:
            return f"Not promoted, as the refinement {_ENDINGS[refinement.card_state]} before anyone decided."
        # A stored report is read long after it was written.
        return (
            "Its promotion waits for approval." if refinement.card_state else "Only an approval promotes it."
        )
    verb = "Promoted" if decision.approved else "Rejected"
    ending = f": {decision.note}" if decision.note else "."
    return f"{verb} by {decision.by}{ending}"


def _caveats(evidence: HeldOutEvidence) -> Iterator[str]:
    if evidence.verdict == "inconclusive" and evidence.better < evidence.better_needed:
        yield f"Fewer than {evidence.better_needed} better tasks could be luck."
    if evidence.rests_on_crashes:
        yield (
            "It crashes more often than the baseline, and with negative scores a crash has no known score."
            " Give the judge's scale as judge.score_range."
        )
