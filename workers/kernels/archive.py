"""Candidates with their evidence and scores, shared by all the conversations of a search."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from dispatch import digest
from workers.kernels.cache import Records
from workers.kernels.records import CandidateBundle, EvaluationRecord, EvidenceRecord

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


@dataclass(frozen=True)
class Entry:
    """A candidate, with its newest evidence and evaluation."""

    candidate: CandidateBundle
    evidence: EvidenceRecord | None = None
    evaluation: EvaluationRecord | None = None

    @property
    def is_ranked(self) -> bool:
        return bool(self.evidence and self.evidence.accepted and self.evaluation)

    @property
    def selection_score(self) -> float:
        return self.evaluation.selection_score if self.evaluation else -math.inf

    def row(self) -> dict[str, Any]:
        evidence, evaluation = self.evidence, self.evaluation
        return {
            "candidate_id": self.candidate.candidate_id,
            "name": self.candidate.name,
            "contract": self.candidate.contract,
            "origin": self.candidate.origin,
            "tier": evidence and evidence.tier,
            "accepted": bool(evidence and evidence.accepted),
            "failed_check": evidence and evidence.failure and evidence.failure.name,
            "score": evaluation and evaluation.score,
            "selection_score": evaluation and evaluation.metadata.get("selection_score"),
            "runtime_seconds": evaluation and evaluation.runtime_seconds,
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "candidate": self.candidate.as_file(),
            "evidence": self.evidence and self.evidence.as_json(),
            "evaluation": self.evaluation and self.evaluation.as_json(),
        }


class Archive:
    """Nothing in it is ever changed, so conversations need no locks, and a repeated call adds nothing."""

    def __init__(self, records: Records) -> None:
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
        evidence, evaluations = (
            {result["candidate_id"]: result for _, result in self.scan(kind, prefix)} for kind in _RESULTS
        )
        return [
            entry_from_json(
                {"candidate": candidate, "evidence": evidence.get(key), "evaluation": evaluations.get(key)}
            )
            for key, candidate in self.scan("candidate", prefix)
        ]


_RESULTS: tuple[Kind, ...] = ("evidence", "evaluation")


def entry_from_json(parts: dict[str, Any]) -> Entry:
    return Entry(
        CandidateBundle.model_validate(parts["candidate"]),
        parts["evidence"] and EvidenceRecord.model_validate(parts["evidence"]),
        parts["evaluation"] and EvaluationRecord.model_validate(parts["evaluation"]),
    )


def ranking(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    """Best score first. The frontier is the accepted ones that no other beats on both score and runtime."""
    rows = [entry.row() for entry in entries]
    rows.sort(
        key=lambda row: (math.inf, 0) if row["score"] is None else (-row["score"], row["runtime_seconds"])
    )
    last = (math.nan, math.inf)
    for row in rows:
        own = row["score"], row["runtime_seconds"]
        row["on_frontier"] = row["accepted"] and own[0] is not None and (own[1] < last[1] or own == last)
        last = own if row["on_frontier"] else last
    return rows


def best_of(entries: Iterable[Entry], origin: str) -> Entry | None:
    ranked = (entry for entry in entries if entry.is_ranked and entry.candidate.origin == origin)
    return max(ranked, key=lambda entry: entry.selection_score, default=None)


def standing(entries: list[Entry], shown: int = 50) -> dict[str, Any]:
    """Where a search stands: its best discovery and baseline, and the top of its ranking."""
    best = {
        name: best_of(entries, origin)
        for name, origin in (("best", "discovered"), ("best_baseline", "baseline"))
    }
    return {
        **{
            name: entry and entry.row() | {"candidate": entry.candidate.as_file()}
            for name, entry in best.items()
        },
        "candidates": len(entries),
        "ranking": ranking(entries)[:shown],
    }
