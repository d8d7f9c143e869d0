"""Candidates with their evidence and scores, shared by all the conversations of a search."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, TypedDict

from dispatch import digest
from workers.kernels.cache import RecordStore
from workers.kernels.records import FITTED_LIKELIHOOD, CandidateBundle, EvaluationRecord, EvidenceRecord

Kind = Literal[
    "candidate",
    "evidence",
    "evaluation",
    "fingerprint",
    "formulation",
    "draft",
    "trial",
    "conversation",
    "event",
]


def namespace_of(search_path: str) -> str:
    """Where in a run's records the search at this path keeps its archive."""
    return f"kernels.archive.{digest(search_path)[:16]}"


class Figures(TypedDict):
    """What a ranking and a verdict both say of a candidate."""

    candidate_id: str
    name: str
    contract: str
    origin: str
    tier: int | None
    accepted: bool
    failed_check: str | None
    score: float | None
    grid_score: float | None
    failed_episodes: int
    runtime_seconds: float | None


class EntryRow(Figures):
    selection_score: float | None


class RankingRow(EntryRow):
    on_frontier: bool


class EntryDocument(TypedDict):
    """An entry's records as JSON."""

    candidate: dict[str, Any]
    evidence: dict[str, Any] | None
    evaluation: dict[str, Any] | None


@dataclass(frozen=True)
class Entry:
    """A candidate, with its newest evidence and evaluation."""

    candidate: CandidateBundle
    evidence: EvidenceRecord | None = None
    evaluation: EvaluationRecord | None = None
    # Why a verified candidate has no score.
    error: str | None = None

    @property
    def is_ranked(self) -> bool:
        is_accepted = bool(self.evidence and self.evidence.accepted)
        return is_accepted and self.evaluation is not None and not self.evaluation.failed_episodes

    @property
    def selection_score(self) -> float:
        return self.evaluation.selection_score if self.evaluation else -math.inf

    def figures(self) -> Figures:
        evidence, evaluation = self.evidence, self.evaluation
        failure = evidence.failure if evidence else None
        return {
            "candidate_id": self.candidate.candidate_id,
            "name": self.candidate.name,
            "contract": self.candidate.contract,
            "origin": self.candidate.origin,
            "tier": evidence.tier if evidence else None,
            "accepted": evidence.accepted if evidence else False,
            "failed_check": failure.name if failure else None,
            "score": evaluation.score if evaluation else None,
            "grid_score": evaluation.score_on_grid if evaluation else None,
            "failed_episodes": evaluation.failed_episodes if evaluation else 0,
            "runtime_seconds": evaluation.runtime_seconds if evaluation else None,
        }

    def row(self) -> EntryRow:
        metadata = self.evaluation.metadata if self.evaluation else {}
        return {**self.figures(), "selection_score": metadata.get("selection_score")}

    def as_json(self) -> EntryDocument:
        return {
            "candidate": self.candidate.as_file(),
            "evidence": self.evidence.as_json() if self.evidence else None,
            "evaluation": self.evaluation.as_json() if self.evaluation else None,
        }

    @property
    def rank(self) -> tuple[bool, int, float, float]:
        """Sorts the best first. A failed episode puts an entry behind all that failed none."""
        if self.evaluation is None:
            return True, 0, 0, 0
        return False, self.evaluation.failed_episodes, -self.evaluation.score, self.evaluation.runtime_seconds


class Archive:
    """Nothing in it is ever changed, so conversations need no locks, and a repeated call adds nothing."""

    def __init__(self, records: RecordStore) -> None:
        self._records = records

    def put(self, kind: Kind, key: str, value: Any) -> Any:
        return self._records.put(f"{kind}/{key}", value)

    def get(self, kind: Kind, key: str) -> Any:
        return self._records.get(f"{kind}/{key}")

    def scan(self, kind: Kind, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Oldest first."""
        return ((key.partition("/")[2], value) for key, value in self._records.scan(f"{kind}/{prefix}"))

    def add(self, entry: Entry) -> None:
        candidate_id = entry.candidate.candidate_id
        self.put("candidate", candidate_id, entry.candidate.as_json())
        if entry.evidence:
            self.add_result("evidence", entry.evidence.as_json())
        if entry.evaluation:
            self.add_result("evaluation", entry.evaluation.as_json())

    def add_result(self, kind: Literal["evidence", "evaluation"], result: dict[str, Any]) -> None:
        self.put(kind, f"{result['candidate_id']}/{result['created_at']}", result)

    def entry(self, candidate_id: str) -> Entry | None:
        return next(iter(self.entries(candidate_id)), None)

    def entries(self, prefix: str = "") -> list[Entry]:
        """Those whose id starts with `prefix`, oldest first."""
        evidence = self._newest_results("evidence", prefix)
        evaluations = self._newest_results("evaluation", prefix)
        entries = [
            entry_from_json(
                {"candidate": candidate, "evidence": evidence.get(key), "evaluation": evaluations.get(key)}
            )
            for key, candidate in self.scan("candidate", prefix)
        ]
        return on_one_scale(entries)

    def _newest_results(self, kind: Kind, prefix: str) -> dict[str, dict[str, Any]]:
        """By candidate id."""
        results = [result for _, result in self.scan(kind, prefix)]
        # By their own time, since a replay adds them in another order.
        results.sort(key=lambda result: datetime.fromisoformat(result["created_at"]))
        return {result["candidate_id"]: result for result in results}


def entry_from_json(document: EntryDocument) -> Entry:
    evidence, evaluation = document["evidence"], document["evaluation"]
    return Entry(
        CandidateBundle.model_validate(document["candidate"]),
        EvidenceRecord.model_validate(evidence) if evidence else None,
        EvaluationRecord.model_validate(evaluation) if evaluation else None,
    )


def on_one_scale(entries: list[Entry]) -> list[Entry]:
    """Scores from Kernaut's grid stay as they are, unless fitted ones have joined them: the two do not compare."""
    if not any(entry.evaluation and entry.evaluation.objective == FITTED_LIKELIHOOD for entry in entries):
        return entries
    return [replace(entry, evaluation=entry.evaluation and entry.evaluation.as_fitted()) for entry in entries]


def rank_key(document: EntryDocument) -> tuple[bool, int, float, float]:
    return entry_from_json(document).rank


def ranking(entries: Iterable[Entry]) -> list[RankingRow]:
    """Best score first. The frontier is the accepted ones that no other beats on both score and runtime."""
    rows = []
    frontier_score = math.nan
    frontier_runtime = math.inf
    for entry in sorted(entries, key=lambda entry: (entry.rank, entry.candidate.candidate_id)):
        row: RankingRow = {**entry.row(), "on_frontier": False}
        if entry.is_ranked and entry.evaluation:
            score = entry.evaluation.score
            runtime = entry.evaluation.runtime_seconds
            # Those before it score at least as well, so it must be faster than the last on the frontier, or tie.
            is_tie = score == frontier_score and runtime == frontier_runtime
            if runtime < frontier_runtime or is_tie:
                row["on_frontier"] = True
                frontier_score = score
                frontier_runtime = runtime
        rows.append(row)
    return rows


def best_of(entries: Iterable[Entry], origin: str) -> Entry | None:
    """Of equals, the one that was scored first."""
    scored = [(entry.evaluation.created_at, entry) for entry in entries if entry.evaluation]
    scored.sort(key=lambda pair: pair[0])
    ranked = (entry for _, entry in scored if entry.is_ranked and entry.candidate.origin == origin)
    return max(ranked, key=lambda entry: entry.selection_score, default=None)
