"""Says in words what won a ranking, and what its score means."""

from collections.abc import Iterable, Sequence

from workers.kernels.records import FITTED_LIKELIHOOD, GRID_LIKELIHOOD, HELD_OUT_CRPS, EvaluationRecord
from workers.kernels.results.archive import Entry

# A log likelihood that is 2 higher makes the data about seven times as likely, which is commonly called weak evidence.
_WEAK_GAP = 2
_NOTHING_WINS = "Nothing wins, as no kernel was both accepted and scored in full."


def conclusion(entries: Iterable[Entry]) -> str:
    """Empty if nothing was scored."""
    scored = [(entry.evaluation, entry) for entry in entries if entry.evaluation]
    if not scored:
        return ""
    scored.sort(key=lambda pair: -pair[0].score)
    ranked = [(evaluation, entry.candidate.name) for evaluation, entry in scored if entry.is_ranked]
    top_evaluation, _ = scored[0]
    meaning = f"The score is {_meaning(top_evaluation)}."
    if not ranked:
        return f"{_NOTHING_WINS} {meaning}"
    best, name = ranked[0]
    if len(ranked) == 1:
        return f"{name} scores {best.score:.6g}. {meaning}"
    second, second_name = ranked[1]
    return f"{name} wins with {_lead(best, second, second_name)}. {meaning}"


def winner_of(entries: Iterable[Entry]) -> Entry | None:
    """The accepted kernel with the highest score, be it a discovery or a baseline."""
    return min((entry for entry in entries if entry.is_ranked), key=lambda entry: entry.rank, default=None)


def outcome(entries: Sequence[Entry], *, is_final: bool) -> str:
    """Whether a search has found anything better than its baselines."""
    baseline = winner_of(entry for entry in entries if entry.candidate.origin == "baseline")
    discovery = winner_of(entry for entry in entries if entry.candidate.origin == "discovered")
    verb = "wins" if is_final else "leads"
    winner = winner_of(entries)
    if not (winner and winner.evaluation):
        return _NOTHING_WINS if is_final else ""
    kinds = ("discovery", "baseline") if winner is discovery else ("baseline", "discovery")
    other = baseline if winner is discovery else discovery
    subject = f"The {kinds[0]} {winner.candidate.name} {verb} with"
    if not (other and other.evaluation):
        return f"{subject} {winner.evaluation.score:.6g}. No {kinds[1]} has been accepted and scored."
    runner_up = f"the best {kinds[1]}, {other.candidate.name}"
    return f"{subject} {_lead(winner.evaluation, other.evaluation, runner_up)}."


def _lead(best: EvaluationRecord, second: EvaluationRecord, second_name: str) -> str:
    gap = best.score - second.score
    text = f"{best.score:.6g}, {gap:.3g} above {second_name}"
    if best.objective == FITTED_LIKELIHOOD and gap < _WEAK_GAP:
        text += ", which is too little to tell them apart"
    return text


def _meaning(evaluation: EvaluationRecord) -> str:
    facts = evaluation.metadata
    if evaluation.objective == FITTED_LIKELIHOOD:
        fitted = (
            "amplitude fitted and noise fixed" if facts.get("fixed_noises") else "amplitude and noise fitted"
        )
        copies = f" ({facts['copies']:,} copies of rows do not count)" if facts.get("copies") else ""
        return (
            f"the log marginal likelihood of {facts['n']:,} rows{copies}, with {fitted}. "
            "Higher is better, and only differences on the same data mean something"
        )
    if evaluation.objective == GRID_LIKELIHOOD:
        return (
            "the log marginal likelihood at the best noise of a fixed grid. "
            "It depends on the target's unit: evaluate again for a score that does not"
        )
    if evaluation.objective == HELD_OUT_CRPS:
        return "minus the mean error (CRPS) of predictions for held-out points. Higher is better, and 0 is perfect"
    return "the task's own. Higher is better"
