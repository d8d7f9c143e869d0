"""One study, and rounds of them. Any callback may be async."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence

from workers.meta_harness.study.evaluator import (
    DEFAULT_CONCURRENCY,
    ConcurrentEvaluator,
    Evaluate,
    collected,
    require_candidate,
    resolved,
)
from workers.meta_harness.study.results import (
    Assessment,
    HarnessCandidate,
    HarnessCandidateTrials,
    HarnessStudyResult,
    MetaHarnessResult,
    MetaHarnessRound,
    Value,
    repeated,
)

Assess = Callable[
    [HarnessCandidateTrials[Value], tuple[HarnessCandidateTrials[Value], ...]],
    Assessment | Awaitable[Assessment],
]
Proposals = Iterable[HarnessCandidate[Value]] | AsyncIterable[HarnessCandidate[Value]]
Choice = HarnessCandidate[Value] | Awaitable[HarnessCandidate[Value]]


async def run_harness_study(
    *,
    baseline: HarnessCandidate[Value],
    candidates: Iterable[HarnessCandidate[Value]],
    evaluate: Evaluate[Value],
    assess: Assess[Value, Assessment],
    concurrency: int = DEFAULT_CONCURRENCY,
) -> HarnessStudyResult[Value, Assessment]:
    """Evaluate the baseline and the candidates, `concurrency` at a time, and assess them once.

    An exception from here carries `finished_trials`: every evaluation that had finished.
    """
    evaluator = ConcurrentEvaluator(evaluate, concurrency)
    try:
        used_ids: list[str] = []
        _admit([baseline], used_ids, "the baseline")
        entrants = _admit(tuple(candidates), used_ids, "a candidate")
        first, *others = await evaluator.evaluate_all([baseline, *entrants])
        assessment: Assessment = await resolved(assess(first, tuple(others)))
        return HarnessStudyResult(first, tuple(others), assessment)
    except BaseException as error:
        vars(error).update(finished_trials=tuple(evaluator.finished))
        raise


async def run_meta_harness(
    *,
    initial: HarnessCandidate[Value],
    propose: Callable[
        [HarnessCandidate[Value], Assessment | None], Proposals[Value] | Awaitable[Proposals[Value]]
    ],
    evaluate: Evaluate[Value],
    assess: Assess[Value, Assessment],
    select: Callable[
        [HarnessCandidateTrials[Value], tuple[HarnessCandidateTrials[Value], ...], Assessment], Choice[Value]
    ],
    refine: Callable[[HarnessCandidate[Value], Assessment], Choice[Value]],
    stop: Callable[[MetaHarnessRound[Value, Assessment]], object],
    max_rounds: int,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> MetaHarnessResult[Value, Assessment]:
    """Each round: propose, evaluate, assess, select, and then stop or refine the selection.

    An exception from here carries `finished_trials`, and `partial_result` with the rounds so far,
    which is None if `initial` was never evaluated.
    """
    if max_rounds < 1:
        raise ValueError(f"max_rounds must be positive, not {max_rounds}")
    evaluator = ConcurrentEvaluator(evaluate, concurrency)
    used_ids: list[str] = []
    rounds: list[MetaHarnessRound[Value, Assessment]] = []
    try:
        [first] = await evaluator.evaluate_all(_admit([initial], used_ids, "the initial candidate"))
        current = first
        while True:
            previous = rounds[-1].study.assessment if rounds else None
            proposals: Proposals[Value] = await resolved(propose(current.candidate, previous))
            trials = await evaluator.evaluate_all(_admit(await collected(proposals), used_ids, "a proposal"))
            assessment: Assessment = await resolved(assess(current, trials))
            choice: HarnessCandidate[Value] = await resolved(select(current, trials, assessment))
            selected = _trials_of(choice, [current, *trials])
            study = HarnessStudyResult(current, trials, assessment)
            rounds.append(MetaHarnessRound(len(rounds) + 1, study, selected))
            if await resolved(stop(rounds[-1])):
                return MetaHarnessResult(first, tuple(rounds), selected, "stop_condition")
            if len(rounds) >= max_rounds:
                return MetaHarnessResult(first, tuple(rounds), selected, "max_rounds")
            refined: HarnessCandidate[Value] = await resolved(refine(selected.candidate, assessment))
            [current] = await evaluator.evaluate_all(_admit([refined], used_ids, "the refinement"))
    except BaseException as error:
        finished = tuple(evaluator.finished)
        partial = None
        if finished:
            latest = rounds[-1].selected if rounds else finished[0]
            partial = MetaHarnessResult(finished[0], tuple(rounds), latest, "error")
        vars(error).update(finished_trials=finished, partial_result=partial)
        raise


def _admit(
    candidates: Sequence[HarnessCandidate[Value]], used_ids: list[str], what: str
) -> Sequence[HarnessCandidate[Value]]:
    """Check the candidates before anything is spent on them, and add their ids to `used_ids`."""
    if not candidates:
        raise ValueError("a study needs at least one candidate besides its baseline")
    used_ids += [require_candidate(candidate, what).candidate_id for candidate in candidates]
    if twice := repeated(used_ids):
        raise ValueError(f"candidate ids must be unique, but {what} repeats {twice}")
    return candidates


def _trials_of(
    choice: HarnessCandidate[Value], offered: Sequence[HarnessCandidateTrials[Value]]
) -> HarnessCandidateTrials[Value]:
    by_id = {trials.candidate.candidate_id: trials for trials in offered}
    if require_candidate(choice, "the selection").candidate_id not in by_id:
        raise ValueError(f'select chose "{choice.candidate_id}", but this round has only {", ".join(by_id)}')
    return by_id[choice.candidate_id]
