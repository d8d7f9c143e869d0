"""The model's tools. Each is a method, and its docstring and its class of arguments are what the model is told."""

from functools import cached_property
from inspect import cleandoc
from typing import Annotated, Any, ClassVar, Literal, get_type_hints

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from dispatch import BadInput, DispatchError, Retryable, StoreUnavailable, parse, unknown_name
from dispatch.files import checked
from workers.kernels.candidates.files import with_checked_parameters
from workers.kernels.records import GRID_LIKELIHOOD, CandidateBundle, Contract, EvaluationRecord, Name, Source
from workers.kernels.results.archive import Archive, Entry, ranking
from workers.kernels.scorer import Scorer
from workers.kernels.search.selection import with_selection_score
from workers.kernels.verification import novelty
from workers.llm import RequestedTool

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Answer = dict[str, Any]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Program(Arguments):
    name: Name
    contract: Contract
    source: Source
    parents: list[Id] = Field([], description="The candidates that this one revises. None for a new idea.")
    rationale: str = Field("", max_length=10_000)


class Submission(Program):
    parameters: dict[str, Any] = {}


class OneCandidate(Arguments):
    candidate_id: Id


class Query(Arguments):
    view: Literal["recent", "frontier"]
    limit: int = Field(20, ge=1, le=100)


class Tools:
    """Every tool is idempotent, so a call can be made again after a crash."""

    names: ClassVar[tuple[str, ...]] = (
        "submit_candidate",
        "verify_candidate",
        "evaluate_candidate",
        "inspect_candidate",
        "query_archive",
    )

    def __init__(self, scorer: Scorer, archive: Archive, conversation: str, niche: str | None = None) -> None:
        self.scorer = scorer
        self.archive = archive
        self._conversation = conversation
        self._niche = niche

    def specs(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "description": cleandoc(getattr(self, name).__doc__),
                "parameters": self._arguments_of(name).model_json_schema(),
            }
            for name in self.names
        ]

    def answer(self, call: RequestedTool) -> Answer:
        """An error in the call or in the candidate is returned to the model. An error of the node is raised."""
        try:
            if call.name not in self.names:
                raise BadInput(unknown_name("tool", call.name, self.names))
            if call.malformed_arguments is not None:
                raise BadInput("the arguments must be one JSON object")
            arguments = parse(self._arguments_of(call.name), checked(call.arguments, "arguments"))
            return {"ok": True, **getattr(self, call.name)(arguments)}
        except (Retryable, StoreUnavailable):
            raise
        except (DispatchError, ValueError, ArithmeticError) as error:
            return {"ok": False, "error": str(error)}

    def submit_candidate(self, given: Submission) -> Answer:
        """Put a kernel program in the archive and get its candidate_id. Verify it next."""
        candidate = with_checked_parameters(CandidateBundle(**given.model_dump()), "the candidate")
        self.archive.add(Entry(candidate))
        return {"candidate_id": candidate.candidate_id}

    def verify_candidate(self, given: OneCandidate) -> Answer:
        """Check that a candidate is a valid kernel. Tier 2 is accepted; tier 1 can be scored but cannot win."""
        evidence = self.scorer.verify(self.entry(given.candidate_id).candidate, stressed=True)
        self.archive.add_result("evidence", evidence.as_json())
        stress_failures = [check.model_dump() for check in evidence.stress if not check.passed]
        return evidence.as_json() | {"stress": stress_failures}

    def evaluate_candidate(self, given: OneCandidate) -> Answer:
        """Score a verified candidate on the task. Higher is better."""
        entry = self.entry(given.candidate_id)
        if entry.evidence is None or not entry.evidence.tier:
            raise BadInput("only a candidate that verify_candidate has put in tier 1 or 2 can be scored")
        stored = entry.evaluation
        # A stored score is final, unless it timed out or is an older run's score on Kernaut's grid.
        if stored and not stored.ran_out_of_time and stored.objective != GRID_LIKELIHOOD:
            return stored.as_json()
        evaluation = self.score(entry.candidate).as_json()
        fingerprint = self.scorer.fingerprint(entry.candidate) if entry.evidence.accepted else None
        if fingerprint is not None:
            self.archive.put("fingerprint", given.candidate_id, fingerprint.tolist())
        self.archive.add_result("evaluation", evaluation)
        return evaluation

    def inspect_candidate(self, given: OneCandidate) -> Answer:
        """Read a candidate's source and parameters, with its evidence and its score."""
        return dict(self.entry(given.candidate_id).as_json())

    def query_archive(self, given: Query) -> Answer:
        """List the newest candidates, or the accepted ones that no other beats on both score and runtime."""
        entries = self.archive.entries()
        if given.view == "recent":
            newest_first = entries[::-1]
            return {"candidates": [entry.row() for entry in newest_first[: given.limit]]}
        frontier = [row for row in ranking(entries) if row["on_frontier"]]
        return {"candidates": frontier[: given.limit]}

    def entry(self, candidate_id: str) -> Entry:
        if (entry := self.archive.entry(candidate_id)) is None:
            raise BadInput(f"the archive has no candidate {candidate_id}")
        return entry

    def score(self, candidate: CandidateBundle, *, as_trial: bool = False) -> EvaluationRecord:
        record = self.scorer.evaluate(candidate, as_trial=as_trial)
        distance, nearest = self._nearest_kernel(candidate)
        described = {
            "conversation": self._conversation,
            "functional_novelty": distance,
            "nearest_kernel": nearest,
            "quality_descriptors": {
                "construction_niche": candidate.construction_niche or self._niche or candidate.contract,
                "feature_growth": candidate.feature_growth or "unknown",
                "novelty_band": "unknown" if distance is None else novelty.band(distance),
            },
        }
        record = record.model_copy(update={"metadata": record.metadata | described})
        return with_selection_score(
            record, self._baselines, distance, self.scorer.required_task.novelty_policy
        )

    def _nearest_kernel(self, candidate: CandidateBundle) -> tuple[float, str] | tuple[None, None]:
        """The distance to the nearest known kernel or earlier discovery, and its name."""
        fingerprint = self.scorer.fingerprint(candidate)
        if fingerprint is None:
            return None, None
        discoveries = [
            (candidate_id, np.array(other))
            for candidate_id, other in self.archive.scan("fingerprint")
            if candidate_id != candidate.candidate_id
        ]
        return novelty.nearest(fingerprint, discoveries)

    @cached_property
    def _baselines(self) -> list[EvaluationRecord]:
        entries = self.archive.entries()
        return [
            each.evaluation for each in entries if each.candidate.origin == "baseline" and each.evaluation
        ]

    def _arguments_of(self, name: str) -> type[BaseModel]:
        model: type[BaseModel] = get_type_hints(getattr(self, name))["given"]
        return model
