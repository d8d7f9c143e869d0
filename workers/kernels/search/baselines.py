"""The first step of a search."""

from collections.abc import Iterable

from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.results.archive import Entry
from workers.kernels.scorer import Scorer


def score_baselines(scorer: Scorer, given: Iterable[CandidateBundle]) -> list[Entry]:
    """All are verified, then all are scored as they are. One that cannot be scored is kept, with the reason.

    Raises KernelFailure if one is rejected, or if none can be scored.
    """
    verified = []
    for original in given:
        candidate = original.model_copy(update={"origin": "baseline"})
        evidence = scorer.verify(candidate)
        if failure := evidence.failure:
            raise KernelFailure(
                f'the baseline "{candidate.name}" is rejected. {failure.name}: {failure.detail}'
            )
        verified.append(Entry(candidate, evidence))
    entries = [scorer.scored(entry) for entry in verified]
    if entries and not any(entry.evaluation for entry in entries):
        raise KernelFailure(
            f'no baseline has a score. As for "{entries[0].candidate.name}", {entries[0].error}'
        )
    return entries
