"""Candidates, and what studies and refinement loops return."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from workers.meta_harness.study.records import TrialRecord, as_record

Value = TypeVar("Value")
Assessment = TypeVar("Assessment")


@dataclass(frozen=True)
class HarnessCandidate(Generic[Value]):
    """Anything to be evaluated, under an id that is unique in its study."""

    candidate_id: str
    value: Value

    def __post_init__(self) -> None:
        if not isinstance(self.candidate_id, str) or not self.candidate_id.strip():
            raise ValueError(f"candidate_id must be text that is not blank, not {self.candidate_id!r}")


@dataclass(frozen=True)
class HarnessCandidateTrials(Generic[Value]):
    """A candidate and all its trials, the failed ones included."""

    candidate: HarnessCandidate[Value]
    records: tuple[TrialRecord, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "records", tuple(map(as_record, self.records)))
        name = self.candidate.candidate_id
        if not self.records:
            raise ValueError(f'candidate "{name}" needs at least one TrialRecord')
        if twice := repeated(record.trial_id for record in self.records):
            raise ValueError(f'trial_id must be unique, but candidate "{name}" repeats {twice}')


@dataclass(frozen=True)
class HarnessStudyResult(Generic[Value, Assessment]):
    baseline: HarnessCandidateTrials[Value]
    candidates: tuple[HarnessCandidateTrials[Value], ...]
    assessment: Assessment


@dataclass(frozen=True)
class MetaHarnessRound(Generic[Value, Assessment]):
    round_index: int
    study: HarnessStudyResult[Value, Assessment]
    selected: HarnessCandidateTrials[Value]


@dataclass(frozen=True)
class MetaHarnessResult(Generic[Value, Assessment]):
    """`selected` is the last round's choice. Only an exception's `partial_result` stops with "error"."""

    initial: HarnessCandidateTrials[Value]
    rounds: tuple[MetaHarnessRound[Value, Assessment], ...]
    selected: HarnessCandidateTrials[Value]
    stop_reason: Literal["stop_condition", "max_rounds", "error"]


def repeated(names: Iterable[str]) -> str:
    """The names that occur more than once, worded for a message."""
    return ", ".join(f'"{name}"' for name, count in Counter(names).items() if count > 1)
