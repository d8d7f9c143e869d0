"""Candidates, and what is recorded about them. The fields are those of Kernaut's files."""

import hashlib
import json
import math
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

from dispatch import DispatchError, digest

Contract = Literal[
    "feature_map",
    "residual_feature_map",
    "additive_feature_map",
    "spectral",
    "input_transform",
    "residual_input_transform",
    "closure",
    "unverified",
]
_NAME_RULE = "should start with a letter, and have only the letters a to z, digits, dashes and underscores"


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        raise ValueError(_NAME_RULE)
    return name


Name = Annotated[str, Field(max_length=80, description=f"It {_NAME_RULE}."), AfterValidator(_checked_name)]
Source = Annotated[str, Field(min_length=1, max_length=100_000)]

# What a score means, as `metadata["objective"]` of an evaluation.
FITTED_LIKELIHOOD = "fitted_log_likelihood"
GRID_LIKELIHOOD = "grid_log_likelihood"
HELD_OUT_CRPS = "negative_mean_heldout_crps"

# The name of the isolation that is a sandbox. Stored evidence begins its `isolation` with the name.
BUBBLEWRAP = "bubblewrap"

# The program of every kernel that is no more than a tree.
TREE_SOURCE = 'def closure_tree(parameters):\n    return parameters["tree"]\n'


class KernelFailure(DispatchError):
    """A candidate gave no Gram matrix, or none that can be fitted. This is a verdict, and not a fault of ours.

    `out_of_time` says that it was stopped at a time limit, which on another day it might have met.
    """

    def __init__(self, message: str, *, out_of_time: bool = False) -> None:
        super().__init__(message)
        self.out_of_time = out_of_time


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    def as_json(self) -> dict[str, Any]:
        """Plain values, with lists for arrays and null for infinity."""
        text = json.dumps(self.model_dump(), default=_plain)
        document: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)
        return document


class Formulation(BaseModel):
    """The idea behind a candidate, in words."""

    mathematical_form: str = ""
    psd_argument: str = ""
    novelty_claim: str = ""
    closest_known_kernel: str = ""
    expected_bo_behavior: str = ""
    construction_niche: str = ""
    equivalence_analysis: str = ""
    optimized_parameters: str = ""
    domain_scale_analysis: str = ""
    irrelevant_coordinate_mechanism: str = ""
    cross_coordinate_mechanism: str = ""
    falsification_test: str = ""
    feature_growth: str = ""
    expected_conditioning: str = ""


class CandidateBundle(Record, Formulation):
    """A kernel program, and the contract under which its result becomes a Gram matrix."""

    name: Name
    contract: Contract
    source: Source
    parameters: dict[str, Any] = {}
    parents: list[str] = []
    origin: Literal["discovered", "baseline"] = "discovered"
    rationale: str = Field("", max_length=10_000)

    @classmethod
    def from_tree(cls, name: str, tree: dict[str, Any]) -> Self:
        """A baseline that is a closure tree."""
        return cls(
            name=name, contract="closure", source=TREE_SOURCE, parameters={"tree": tree}, origin="baseline"
        )

    @property
    def candidate_id(self) -> str:
        named = ("name", "contract", "source", "parameters", "parents")
        return digest({key: getattr(self, key) for key in named})[:16]

    @property
    def is_plain_tree(self) -> bool:
        """Whether its program is our own, which only hands over a parameter and so need not be run."""
        return self.source == TREE_SOURCE and self.contract == "closure" and "tree" in self.parameters

    @property
    def content_digest(self) -> str:
        """Covers what decides the Gram matrix, so a renamed copy has the same."""
        # Not sorted: a program may depend on the order of its parameters.
        return digest([self.contract, self.source, json.dumps(self.parameters)])

    @property
    def implementation_digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()

    def with_parameters(self, parameters: dict[str, Any]) -> Self:
        return self.model_copy(update={"parameters": parameters})

    def as_file(self) -> dict[str, Any]:
        """What a candidate file needs to hold."""
        return self.model_dump(exclude_defaults=True, exclude={"created_at"})


class Check(BaseModel):
    name: str
    passed: bool
    detail: str
    metrics: dict[str, Any] = {}


class EvidenceRecord(Record):
    candidate_id: str
    tier: int | None
    accepted: bool
    checks: list[Check]
    contract: Contract
    implementation_digest: str | None = None
    isolation: str | None = None
    # Wider inputs than the checks use. They never change the tier.
    stress: list[Check] = []

    @property
    def failure(self) -> Check | None:
        return next((check for check in self.checks if not check.passed), None)

    @property
    def was_sandboxed(self) -> bool:
        return self.isolation is not None and self.isolation.startswith(BUBBLEWRAP)

    @property
    def ran_out_of_time(self) -> bool:
        return any(check.metrics.get("out_of_time") for check in [*self.checks, *self.stress])

    @property
    def can_be_scored(self) -> bool:
        """True if it passed, or failed only for being a free-form matrix.

        A program that fails conformance is no function of its inputs, so its score would mean nothing.
        """
        return self.failure is None or self.failure.name == "contract_wrapper"


class EvaluationRecord(Record):
    """Higher scores are better. A task's own evaluator needs to give only the id and the score."""

    candidate_id: str
    score: FiniteFloat
    # Kernaut's figure for the same kernel and data. `jitter` and `condition_number` belong to it.
    grid_score: float | None = None
    negative_log_likelihood: float | None = None
    runtime_seconds: FiniteFloat = 0.0
    jitter: float | None = None
    condition_number: Annotated[
        float, BeforeValidator(lambda value: math.inf if value is None else value)
    ] = math.inf
    metadata: dict[str, Any] = {}
    # The figures with noise and amplitude fitted continuously, instead of picked from a grid.
    fitted: dict[str, float] | None = None

    @property
    def objective(self) -> str | None:
        """What the score measures, such as FITTED_LIKELIHOOD. None for a task's own measure."""
        objective: str | None = self.metadata.get("objective")
        # Kernaut's files and stores of format 0001 name no objective, but their likelihoods have these keys.
        if "objective" not in self.metadata and self.metadata.keys() >= {"noise", "n", "dimension"}:
            return GRID_LIKELIHOOD
        return objective

    @property
    def score_on_grid(self) -> float | None:
        return self.score if self.objective == GRID_LIKELIHOOD else self.grid_score

    def as_fitted(self) -> Self | None:
        """This record, with the fitted likelihood in place of one on the grid. None if it has no fitted one."""
        if self.objective != GRID_LIKELIHOOD:
            return self
        if not self.fitted:
            return None
        score = self.fitted["score"]
        metadata = self.metadata | {"objective": FITTED_LIKELIHOOD, "selection_score": score}
        return self.model_copy(update={"score": score, "grid_score": self.score, "metadata": metadata})

    @property
    def failed_episodes(self) -> int:
        """Kernaut, and evaluators written for it, give a failed episode a fixed score that may beat an honest one."""
        return int(self.metadata.get("failed_tasks") or 0)

    @property
    def ran_out_of_time(self) -> bool:
        """Whether an episode, or a run of Bayesian optimisation, was stopped at a time limit."""
        return _lists_a_timeout(self.metadata) or _lists_a_timeout(self.metadata.get("bo"))

    @property
    def selection_score(self) -> float:
        """What a search ranks by."""
        selection = self.metadata.get("selection_score")
        return self.score if selection is None else float(selection)


def _lists_a_timeout(metadata: Any) -> bool:
    # A task's own evaluator may put anything in its metadata.
    if not isinstance(metadata, dict) or not isinstance(metadata.get("failures"), list):
        return False
    return any(isinstance(failure, dict) and failure.get("out_of_time") for failure in metadata["failures"])


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else str(value)
