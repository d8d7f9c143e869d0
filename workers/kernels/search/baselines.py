"""The first step of a search."""

from collections.abc import Iterable

from workers.kernels.archive import Entry
from workers.kernels.lab import Lab
from workers.kernels.records import CandidateBundle, KernelFailure


def score_baselines(lab: Lab, given: Iterable[CandidateBundle]) -> list[Entry]:
    """All are verified, then all are scored as they are. Raises KernelFailure for the first that cannot be."""
    verified, scored = [], []
    for candidate in (each.model_copy(update={"origin": "baseline"}) for each in given):
        verified.append((candidate, evidence := lab.verify(candidate)))
        if failure := evidence.failure:
            raise KernelFailure(
                f'the baseline "{candidate.name}" is rejected. {failure.name}: {failure.detail}'
            )
    for candidate, evidence in verified:
        try:
            scored.append(Entry(candidate, evidence, lab.evaluate(candidate)))
        except KernelFailure as error:
            raise KernelFailure(f'the baseline "{candidate.name}" cannot be scored: {error}') from None
    return scored
