"""Cards, their events and logs, and what they ask of people."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dispatch.model.contract.checkout import is_checkout
from dispatch.model.states import Mode, State, WaitReason
from dispatch.model.views.base import View


@dataclass(kw_only=True)
class Error(View):
    code: str
    message: str


@dataclass(kw_only=True)
class CardView(View):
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
    # The run that made this result, if a rerun has taken it over.
    taken_from: str | None = None
    # The failures at and below this card that the run has gone on without, under `on_failure: continue`.
    errors: int = 0
    cost_usd: float | None
    depends_on: list[str]
    children: int
    settled_children: int
    failed_children: int = 0
    # Why the last attempt of the child that is next in line failed, while it waits for another.
    child_error: Error | None = None
    started_at: float | None
    finished_at: float | None
    # What is being asked, or what the outside system last said.
    message: str | None
    # The names of the only tokens that may decide at this gate. Empty if any may.
    approvers: list[str] = field(default_factory=list)
    # Outside work is still to be stopped; `stop_report` is the last word on it.
    stopping: bool
    stop_report: str | None
    # Why an unfinished card is not moving, and the command that would move it.
    why: str | None = None
    next_command: str | None = None
    # Pass as `after` to get the cards that follow.
    cursor: int


@dataclass(kw_only=True)
class Event(View):
    id: int
    run_id: str
    stage: str | None
    at: float
    kind: str
    attempt: int
    node: str | None
    detail: dict[str, Any]


@dataclass(kw_only=True)
class Diff(View):
    """What a git folder has changed since its pinned commit, whether committed or not."""

    name: str
    base: str
    # Oldest first, each as a short hash and a subject.
    commits: list[str]
    text: str
    # Then `text` is only the start. `Run.fetch` gives all of it from `file`.
    is_cut: bool
    file: str | None

    @property
    def title(self) -> str:
        return (
            f"Changes in {self.name} since {self.base:.12}" if self.name else f"Changes since {self.base:.12}"
        )


@dataclass(kw_only=True)
class Choice(View):
    """An entry of the list from which a gate lets a person pick."""

    number: int
    value: Any
    # If the list is a fan-out's output: the item's card, with its summary and artifacts.
    card: str | None
    summary: str
    artifacts: dict[str, str]
    # Why it cannot be chosen.
    error: str | None
    diffs: list[Diff] = field(default_factory=list)

    @property
    def description(self) -> Any:
        """The value as a person should see it: without references to git folders, which `diffs` stand for."""
        if not isinstance(self.value, dict):
            return None if is_checkout(self.value) else self.value
        # An agent's record or an evidence document says in its summary what matters for a choice.
        if "schema_version" in self.value and self.summary:
            return self.summary
        return {key: inner for key, inner in self.value.items() if not is_checkout(inner)} or None


@dataclass(kw_only=True)
class CardDetail(CardView):
    params: dict[str, Any]
    inputs: dict[str, Any]
    folders: dict[str, str]
    item: Any
    parameters: dict[str, Any]
    # What a waiting card asks about, and the hash to which an approval is tied.
    details: Any
    subject: str | None
    # While it waits for a person. It is a new one each time that the card asks.
    question_id: int | None = None
    events: list[Event]
    # What a waiting gate with `choose` offers.
    choices: list[Choice] = field(default_factory=list)
    # Of the git folders that the card made, or that a gate asks about.
    diffs: list[Diff] = field(default_factory=list)

    @property
    def proposed_diff(self) -> str:
        """The change that a worker asks to have approved. A gate's details are the user's own data."""
        is_from_worker = self.waiting_for == "approval" and self.worker != "gate"
        match self.details:
            case {"diff": list(lines)} if is_from_worker and all(isinstance(line, str) for line in lines):
                return "\n".join(lines)
        return ""

    @property
    def details_without_diff(self) -> Any:
        if not self.proposed_diff:
            return self.details
        return {key: value for key, value in self.details.items() if key != "diff"}


@dataclass(kw_only=True)
class Answer(View):
    """What became of a question to a person."""

    # A kind of `Signal`, "budget" or "cancel". None if the card moved on by itself.
    move: str | None
    by: str | None
    text: str

    @classmethod
    def of_signal(cls, detail: Mapping[str, str]) -> Self:
        """From the detail of a `signalled` event."""
        verbs = {
            "approve": "Approved",
            "reject": "Rejected",
            "needs_changes": "Changes asked",
            "complete": "Evidence supplied",
        }
        verb = f"Choice {detail['choice']}" if "choice" in detail else verbs[detail["signal"]]
        note = f": {detail['note']}" if detail.get("note") else ""
        return cls(move=detail["signal"], by=detail["by"], text=f"{verb} by {detail['by']}{note}")


@dataclass(kw_only=True)
class Question(View):
    """What a card asks of a person. One card stands for all that a run's budget holds back."""

    stage: str
    waiting_for: WaitReason
    question: str
    # It answers the question, once any word in capitals is filled in.
    command: str


@dataclass(kw_only=True)
class LogChunk(View):
    id: int
    stage: str
    attempt: int
    text: str
