"""One study, and rounds of them. Any callback may be async."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence

from workers.meta_harness.study.evaluating import (
    DEFAULT_CONCURRENCY,
    Evaluate,
    Evaluator,
    checked,
    collected,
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
    evaluator = Evaluator(evaluate, concurrency)
    try:
        taken: list[str] = []
        _admit([baseline], taken, "the baseline")
        entrants = _admit(tuple(candidates), taken, "a candidate")
        first, *others = await evaluator.all([baseline, *entrants])
        return HarnessStudyResult(first, tuple(others), await resolved(assess(first, tuple(others))))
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
    evaluator = Evaluator(evaluate, concurrency)
    taken: list[str] = []
    rounds: list[MetaHarnessRound[Value, Assessment]] = []
    try:
        [first] = await evaluator.all(_admit([initial], taken, "the initial candidate"))
        current = first
        while True:
            previous = rounds[-1].study.assessment if rounds else None
            proposals: Proposals[Value] = await resolved(propose(current.candidate, previous))
            trials = await evaluator.all(_admit(await collected(proposals), taken, "a proposal"))
            assessment: Assessment = await resolved(assess(current, trials))
            selected = _trials_of(await resolved(select(current, trials, assessment)), [current, *trials])
            study = HarnessStudyResult(current, trials, assessment)
            rounds.append(MetaHarnessRound(len(rounds) + 1, study, selected))
            if await resolved(stop(rounds[-1])):
                return MetaHarnessResult(first, tuple(rounds), selected, "stop_condition")
            if len(rounds) >= max_rounds:
                return MetaHarnessResult(first, tuple(rounds), selected, "max_rounds")
            refined: HarnessCandidate[Value] = await resolved(refine(selected.candidate, assessment))
            [current] = await evaluator.all(_admit([refined], taken, "the refinement"))
    except BaseException as error:
        finished = tuple(evaluator.finished)
        partial = None
        if finished:
            latest = rounds[-1].selected if rounds else finished[0]
            partial = MetaHarnessResult(finished[0], tuple(rounds), latest, "error")
        vars(error).update(finished_trials=finished, partial_result=partial)
        raise


def _admit(
    candidates: Sequence[HarnessCandidate[Value]], taken: list[str], what: str
) -> Sequence[HarnessCandidate[Value]]:
    """Check the candidates before anything is spent on them, and add their ids to `taken`."""
    if not candidates:
        raise ValueError("a study needs at least one candidate besides its baseline")
    taken += [checked(candidate, what).candidate_id for candidate in candidates]
    if twice := repeated(taken):
        raise ValueError(f"candidate ids must be unique, but {what} repeats {twice}")
    return candidates


def _trials_of(
    choice: HarnessCandidate[Value], offered: Sequence[HarnessCandidateTrials[Value]]
) -> HarnessCandidateTrials[Value]:
    by_id = {trials.candidate.candidate_id: trials for trials in offered}
    if checked(choice, "the selection").candidate_id not in by_id:
        raise ValueError(f'select chose "{choice.candidate_id}", but this round has only {", ".join(by_id)}')
    return by_id[choice.candidate_id]
