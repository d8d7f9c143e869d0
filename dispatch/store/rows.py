"""The parts of runs, card groups and cards that moves work on. tables.py explains the fields."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Row, Select

from dispatch.model.states import SUCCEEDED, Mode, RunStatus, State, Step, WaitReason
from dispatch.model.workflow.spec import Spec

AnyRow = Row[*tuple[Any, ...]]
AnySelect = Select[*tuple[Any, ...]]
ClaimAs = Literal["to_admit", "to_resume", "to_poll"]
# A "condition" call evaluates the card's `when`, before its first attempt.
CallKind = Literal["condition", "submit", "poll", "stop"]
GROUP_COUNTERS = ("to_admit", "to_resume", "to_poll", "running", "to_stop")
IDLE_GROUP = {"active": False, **dict.fromkeys(GROUP_COUNTERS, 0)}


@dataclass(slots=True)
class RunRow:
    id: str
    status: RunStatus
    counts: dict[str, int]
    budget_usd: float | None
    cost_usd: float
    unknown_cost_attempts: int
    highest_costs: dict[str, float | None]
    created_at: float
    finished_at: float | None
    # It has a row in `bulk_moves`. Whoever adds or deletes one sets this, so that the run's status follows.
    is_moving: bool


@dataclass(slots=True, eq=False)
class CardGroup:
    """The cards of one run, role and priority: a row of the table `lines`."""

    id: int
    run_id: str
    role: str
    priority: int
    role_digest: str
    queue: str
    mode: Mode
    paid: bool
    stoppable: bool
    limit_name: str
    concurrency: int | None
    per_minute: float | None
    cost_per_card_usd: float | None
    to_admit: int
    to_resume: int
    to_poll: int
    running: int
    to_stop: int
    submitted_at: float
    # Joined from pauses and paces.
    paused: bool
    held_until: float | None

    @property
    def place(self) -> tuple[int, float, int]:
        """Sorts as the groups of a queue are served."""
        return -self.priority, self.submitted_at, self.id

    @property
    def has_own_limit(self) -> bool:
        """False if its role names a limit, which other roles and runs may share."""
        return self.limit_name.startswith(self.run_id)

    @property
    def waiting_for_slots(self) -> int:
        return 0 if self.paused else self.to_admit + self.to_resume

    def counters(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in GROUP_COUNTERS}


@dataclass(slots=True, eq=False)
class CardRow:
    id: int
    run_id: str
    line_id: int
    parent_id: int
    path: str
    state: State
    waiting_for: WaitReason | None
    step: Step
    claim_as: ClaimAs | None
    dry: bool
    unmet_dependencies: int
    has_dependents: bool
    children: int
    open_children: int
    wake_on_any: bool
    has_news: bool
    attempt: int
    retries: int
    retries_used: int
    losses: int
    backoff_seconds: float
    deadline_seconds: float | None
    kept_as: str | None
    has_open_condition: bool
    lease: str | None
    lease_until: float | None
    ready_at: float | None
    due_at: float | None
    deadline_at: float | None
    stop_at: float | None
    stop_tries: int
    permit: str | None
    reserved_usd: float | None
    cost_usd: float | None
    attempt_cost_usd: float | None
    attempt_has_unknown_cost: bool
    unpriced_model: str | None
    last_charge: str | None

    @property
    def lets_dependents_start(self) -> bool:
        return self.state in SUCCEEDED or self.kept_as == "continued"


@dataclass(slots=True, eq=False)
class Lease:
    """A node's right to make one call on a card, with what the call needs."""

    token: str
    call: CallKind
    card_id: int
    run_id: str
    path: str
    attempt: int
    mode: Mode
    group: CardGroup
    spec: Spec
    handle: Any
    checkpoint: Any
    signal: dict[str, Any] | None
