"""Candidates with their evidence and scores, shared by all the conversations of a search."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from dispatch import digest
from workers.kernels.cache import Records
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
            "grid_score": evaluation and evaluation.score_on_grid,
            "failed_episodes": evaluation.failed_episodes if evaluation else 0,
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
        entries = [
            entry_from_json(
                {"candidate": candidate, "evidence": evidence.get(key), "evaluation": evaluations.get(key)}
            )
            for key, candidate in self.scan("candidate", prefix)
        ]
        return on_one_scale(entries)


_RESULTS: tuple[Kind, ...] = ("evidence", "evaluation")


def entry_from_json(parts: Mapping[str, Any]) -> Entry:
    return Entry(
        CandidateBundle.model_validate(parts["candidate"]),
        parts["evidence"] and EvidenceRecord.model_validate(parts["evidence"]),
        parts["evaluation"] and EvaluationRecord.model_validate(parts["evaluation"]),
    )


def on_one_scale(entries: list[Entry]) -> list[Entry]:
    """Scores from Kernaut's grid stay as they are, unless fitted ones have joined them: the two do not compare."""
    if not any(entry.evaluation and entry.evaluation.objective == FITTED_LIKELIHOOD for entry in entries):
        return entries
    return [replace(entry, evaluation=entry.evaluation and entry.evaluation.as_fitted()) for entry in entries]


def rank_key(row: Mapping[str, Any]) -> tuple[bool, int, float, float]:
    """Sorts rows and verdicts best first. A failed episode puts one behind all that failed none."""
    if row["score"] is None:
        return True, 0, 0, 0
    failed_episodes = row.get("failed_episodes") or (row.get("evaluation") or {}).get("metadata", {}).get(
        "failed_tasks"
    )
    return False, failed_episodes or 0, -row["score"], row["runtime_seconds"]


def ranking(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    """Best score first. The frontier is the accepted ones that no other beats on both score and runtime."""
    rows = sorted((entry.row() for entry in entries), key=rank_key)
    last = (math.nan, math.inf)
    for row in rows:
        own = row["score"], row["runtime_seconds"]
        can_win = row["accepted"] and row["score"] is not None and not row["failed_episodes"]
        row["on_frontier"] = can_win and (own[1] < last[1] or own == last)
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
