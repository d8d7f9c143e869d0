"""What the Python API returns. The commands print the same fields with --json."""

from typing import Any

from pydantic import BaseModel

from dispatch.model.costs import Forecast
from dispatch.model.states import Mode, RunStatus, State, WaitReason


class Error(BaseModel):
    code: str
    message: str


class CardView(BaseModel):
    id: str
    # The card's path. For a stage, that is its id.
    stage: str
    role: str | None
    worker: str
    queue: str
    mode: Mode
    state: State
    waiting_for: WaitReason | None
    attempt: int
    idempotency_key: str
    instruction: str
    external_id: str | None
    summary: str | None
    output: Any
    # A large output is left out of lists of cards.
    output_omitted: bool = False
    error: Error | None
    artifacts: dict[str, str]
    source: str | None
    # The card that a mock made up, if this is that card or comes after it.
    synthesized_from: str | None = None
    # For a stage that was revised: the card of the accepted try. This one shows the first.
    replaced_by: str | None = None
    cost_usd: float | None
    depends_on: list[str]
    children: int
    settled_children: int
    started_at: float | None
    finished_at: float | None
    # What is being asked, or what the outside system last said.
    message: str | None
    # Outside work is still to be stopped; `stop_report` is the last word on it.
    stopping: bool
    stop_report: str | None
    # Why an unfinished card is not moving, and the command that would move it.
    why: str | None = None
    next_command: str | None = None
    # Pass as `after` to get the cards that follow.
    cursor: int


class Event(BaseModel):
    id: int
    run_id: str
    stage: str | None
    at: float
    kind: str
    attempt: int
    node: str | None
    detail: dict[str, Any]


class CardDetail(CardView):
    params: dict[str, Any]
    inputs: dict[str, Any]
    folders: dict[str, str]
    item: Any
    # What a waiting card asks about, and the hash to which an approval is tied.
    details: Any
    subject: str | None
    events: list[Event]


class Stall(BaseModel):
    why: str
    next_command: str


class RunSummary(BaseModel):
    run_id: str
    workflow_id: str
    goal: str
    status: RunStatus
    # Cards at any depth, by state.
    counts: dict[str, int]
    # The known cost; None when work was done and none of its cost is known.
    cost_usd: float | None
    unknown_cost_attempts: int
    budget_usd: float | None
    created_at: float
    finished_at: float | None
    # Set while the status is "running" but no node will move the run, until someone sees to it.
    stalled: Stall | None = None


class RunView(RunSummary):
    needs_person: list[str]
    cards: list[CardView]
    # Results in which a secret was replaced.
    warnings: list[str] = []
    # For a dry run, once it has come to rest.
    forecast: Forecast | None = None


class Question(BaseModel):
    """What a card asks of a person. One card stands for all that a run's budget holds back."""

    stage: str
    waiting_for: WaitReason
    question: str
    # It answers the question, once any word in capitals is filled in.
    command: str


class RunQuestions(RunSummary):
    # The first of them, if there are more than were asked for.
    questions: list[Question]
    question_count: int


class LogChunk(BaseModel):
    id: int
    stage: str
    attempt: int
    text: str


class NodeView(BaseModel):
    id: str
    host: str
    pid: int
    # Empty for a node that takes every queue but those in `excluded`.
    queues: list[str]
    excluded: list[str]
    slots: int
    busy: int
    draining: bool
    started_at: float
    # Why it takes no cards of a role, by the role's digest.
    unfit: dict[str, str]

    # Of "dispatch", "python", and each distribution that has a plug-in, when the node started.
    versions: dict[str, str] = {}
    # False for a node that was started by hand.
    is_local: bool = False
    lease_seconds: float = 0

    def has_queue(self, queue: str) -> bool:
        return queue in self.queues if self.queues else queue not in self.excluded

    def serves(self, queue: str) -> bool:
        return not self.draining and self.has_queue(queue)

    @property
    def versions_text(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())


class QueueView(BaseModel):
    name: str
    paused: bool
    depth: int
    running: int
    oldest_ready_seconds: float | None
    slots: int
    nodes: int
    finished_last_minute: int
    # Each set of versions that some of its nodes run.
    versions: list[dict[str, str]] = []


class LimitView(BaseModel):
    name: str
    concurrency: int | None
    per_minute: float | None
    in_use: int
    backed_off_seconds: float
