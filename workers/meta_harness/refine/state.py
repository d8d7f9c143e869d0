"""Where a refinement stands. As JSON, a `Refinement` is the card's output and what `--json` prints."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from dispatch import digest
from workers.meta_harness.refine.promotion import HeldOutEvidence, Verdict

BASELINE = "baseline"
# The artifact with the finalist's folder, and the child that has it while the promotion waits.
FINALIST = "finalist"
# The namespace of the journal among the run's records. Keys start with the card's path, so that a workflow may
# refine more than once.
JOURNAL = "refine"

StopReason = Literal["max_rounds", "no_proposals", "perfect_score", "budget", "proposer_failed"]


class Forecast(BaseModel):
    """What is known before anything is spent. Trials are counted as if racing dropped nobody."""

    max_rounds: int
    candidates: int
    search_tasks: int
    search_trials: int
    held_out_tasks: int
    # With copies of a task, and those that share a `cluster_by` value, as one.
    distinct_held_out_tasks: int | None = None
    confirmation_trials: int
    detectable_gain: float | None
    cost_per_trial_usd: float | None
    estimated_cost_usd: float | None
    set_aside_usd: float | None
    # The runs that have confirmed a finalist on some of the same held-out tasks.
    held_out_used_by: list[str]


class Candidate(BaseModel):
    id: str
    parent: str | None = None
    round: int = 0
    # What its proposer says of it.
    note: str = ""
    # A reference to its folder or its lone prompt file. None is the agent without an adapter.
    adapter: str | None = None
    # Laid over the config's `agent.params`.
    params: dict[str, Any] = {}
    hash: str = ""
    status: Literal["baseline", "racing", "won", "lost", "dropped", "rejected", "unscored"] = "racing"
    # Why it was rejected, or could not be scored.
    problem: str | None = None
    # Over the search tasks that it ran, which differ between candidates. `lead` is paired, and so comparable.
    tasks: int = 0
    score: float | None = None
    lead: float | None = None
    # Its trials that have no score, and are left out.
    missing: int = 0
    cost_usd: float | None = None

    def set_hash(self) -> None:
        self.hash = digest([self.adapter, self.params])

    def set_aside(self, status: Literal["rejected", "unscored"], problem: str) -> None:
        """Takes it out of the search. It has neither won nor lost."""
        self.status = status
        self.problem = problem


class Round(BaseModel):
    """The best candidate after this round, and its mean on the search tasks. Round 0 is the baseline's."""

    number: int
    best: str
    score: float | None


class Spending(BaseModel):
    cards: int = 0
    # The known cost. None if work was done and none of its cost is known.
    usd: float | None = None

    def __add__(self, other: "Spending") -> "Spending":
        known = [usd for usd in (self.usd, other.usd) if usd is not None]
        return Spending(cards=self.cards + other.cards, usd=sum(known) if known else None)


class Decision(BaseModel):
    approved: bool
    by: str
    at: float
    note: str
    hash: str


class Refinement(BaseModel):
    run_id: str
    forecast: Forecast
    warnings: list[str] = []
    candidates: list[Candidate] = []
    rounds: list[Round] = []
    stop_reason: StopReason | None = None
    finalist: str = BASELINE
    # From the baseline to the finalist.
    diff: str = ""
    evidence: HeldOutEvidence | None = None
    verdict: Verdict | None = None
    decision: Decision | None = None
    promoted: bool = False
    # For later stages, beside the artifact `adapter`: the finalist's changes to the params, once it is promoted.
    params: dict[str, Any] = {}
    # The state of the refinement's card, which only a reader of the run knows.
    card_state: str | None = Field(None, exclude=True)
    # Whether mocks made up every trial, so that nothing has a score.
    rehearsal: bool = False
    # By purpose: proposals, search and confirmation.
    spending: dict[str, Spending] = {}

    def candidate(self, name: str) -> Candidate:
        return next(each for each in self.candidates if each.id == name)

    @property
    def best(self) -> Candidate:
        """The best candidate so far, which at the end is the finalist."""
        return self.candidate(self.finalist)

    def with_status(self, *statuses: str) -> list[Candidate]:
        return [each for each in self.candidates if each.status in statuses]

    def spend(self, purpose: str, more: Spending) -> None:
        self.spending[purpose] = self.spending.get(purpose, Spending()) + more
