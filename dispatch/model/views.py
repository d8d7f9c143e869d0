"""What the Python API returns. The commands print the same fields with --json."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from dispatch.model.checkout import is_checkout
from dispatch.model.money import format_usd
from dispatch.model.states import Mode, RunStatus, State, WaitReason


@dataclass
class View:
    """Views are not pydantic models, so that a command which only reads a run need not load pydantic."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """The store may hold more keys than the view has, such as those of a newer version."""
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """So `dict(view)` gives its fields."""
        return iter(vars(self).items())

    def model_dump(self) -> dict[str, Any]:
        """As JSON values. It has pydantic's name, since commands and the web API print both kinds alike."""
        return {name: _dumped(value) for name, value in self}


def _dumped(value: Any) -> Any:
    if isinstance(value, View):
        return value.model_dump()
    if isinstance(value, list):
        return [each.model_dump() if isinstance(each, View) else each for each in value]
    return value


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


@dataclass(kw_only=True)
class Stall(View):
    why: str
    next_command: str


@dataclass(kw_only=True)
class Forecast(View):
    """What a run's planned cards would cost live, at one attempt each. None of it has been spent."""

    # None when something is left out and nothing is priced.
    usd: float | None
    priced_cards: int
    # What `usd` leaves out, in a phrase each.
    not_counted: list[str]

    @property
    def amount(self) -> str:
        is_partial = self.usd is not None and self.not_counted
        return f"at least {format_usd(self.usd)}" if is_partial else format_usd(self.usd)

    def __str__(self) -> str:
        left_out = (f"  Not counted: {each}" for each in self.not_counted)
        return "\n".join([f"Forecast if run live: {self.amount}", *left_out])


@dataclass(kw_only=True)
class RunSummary(View):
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
    # A token's name, a user's or "schedule NAME". None for a run of an earlier release.
    submitted_by: str | None = None
    # The name and version of the registered workflow that it runs.
    registered_as: str | None = None
    version: int | None = None
    # Set while the status is "running" but no node will move the run, until someone sees to it.
    stalled: Stall | None = None
    # For a dry run, once it has come to rest.
    forecast: Forecast | None = None

    @property
    def is_unspent_dry_run(self) -> bool:
        """Then a cost of $0.00 would be read as its forecast."""
        return self.forecast is not None and self.cost_usd == 0


@dataclass(kw_only=True)
class TakenStage(View):
    stage: str
    # False for a stage that runs, but in which a card keeps its earlier result if it is asked the same.
    whole: bool
    # What differs between the files that made its results and today's, in a phrase each.
    edits: list[str]
    note: str = ""

    def __str__(self) -> str:
        text = f"{self.stage} ({self.note})" if self.note else self.stage
        return f"{text}; since edited: {'; '.join(self.edits)}" if self.edits else text


@dataclass(kw_only=True)
class RedoneStage(View):
    stage: str
    why: str


@dataclass(kw_only=True)
class RerunReport(View):
    """What a rerun takes over from an earlier run."""

    # The earlier run's id.
    of: str
    from_stage: str
    taken: list[TakenStage]
    redone: list[RedoneStage]
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Taken over from {self.of}:" if self.taken else f"Nothing is taken over from {self.of}."]
        lines += [f"  {each}" for each in self.taken]
        lines += ["To run:", *(f"  {each.stage}: {each.why}" for each in self.redone)]
        return "\n".join(lines)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            of=stored["of"],
            from_stage=stored["from_stage"],
            taken=[TakenStage(**each) for each in stored["taken"]],
            redone=[RedoneStage(**each) for each in stored["redone"]],
        )


@dataclass(kw_only=True)
class RunView(RunSummary):
    needs_person: list[str]
    cards: list[CardView]
    # A file parameter is its path.
    parameters: dict[str, Any] = field(default_factory=dict)
    # The sum of the stages' `errors`.
    errors: int = 0
    rerun: RerunReport | None = None
    # Results in which a secret was replaced.
    warnings: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class CancelReport(View):
    """Numbers of cards, at and below `stage` or in the whole run."""

    stage: str | None
    # Those that had begun, and the paths of the first few.
    stopped: int
    first_stopped: list[str]
    not_started: int
    # They come after the cancelled card, and cannot start without it.
    blocked: int
    # Their results stand.
    kept: int
    # Their work outside Dispatch has yet to be stopped by a node.
    still_stopping: int

    @property
    def changed_nothing(self) -> bool:
        return not self.stopped and not self.not_started

    def __str__(self) -> str:
        sentences = []
        if self.stopped:
            more = self.stopped - len(self.first_stopped)
            names = ", ".join(self.first_stopped) + (f" and {more:,} more" if more else "")
            sentences.append(f"Stopped {_cards(self.stopped)} that had begun: {names}.")
        if self.not_started:
            sentences.append(f"{_cards(self.not_started)} will not start.")
        if self.changed_nothing:
            sentences.append("Nothing was left to stop.")
        if self.blocked:
            sentences.append(f"That blocks {_cards(self.blocked)}.")
        if self.still_stopping:
            sentences.append(f"The outside work of {_cards(self.still_stopping)} is still to be stopped.")
        sentences.append(
            f"Kept the results of {_cards(self.kept)}." if self.kept else "No card had completed."
        )
        return " ".join(sentences)


def _cards(number: int) -> str:
    return f"{number:,} card{'' if number == 1 else 's'}"


@dataclass(kw_only=True)
class CancelledRun(RunView):
    cancel: CancelReport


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
class RunQuestions(RunSummary):
    # The first of them, if there are more than were asked for.
    questions: list[Question]
    question_count: int


@dataclass(kw_only=True)
class LogChunk(View):
    id: int
    stage: str
    attempt: int
    text: str


@dataclass(kw_only=True)
class NodeView(View):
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
    versions: dict[str, str] = field(default_factory=dict)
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


@dataclass(kw_only=True)
class QueueView(View):
    name: str
    paused: bool
    depth: int
    running: int
    oldest_ready_seconds: float | None
    slots: int
    nodes: int
    finished_last_minute: int
    # Each set of versions that some of its nodes run.
    versions: list[dict[str, str]] = field(default_factory=list)


@dataclass(kw_only=True)
class Holdup(View):
    """One reason why cards of a queue do not start."""

    queue: str
    cause: Literal["paused", "no node", "cannot run", "limit", "slots", "budget"]
    why: str
    cards: int
    # What would move them, if anything but time does.
    next_command: str | None = None
    # If the cause lies with one run.
    run_id: str | None = None


@dataclass(kw_only=True)
class LimitView(View):
    name: str
    concurrency: int | None
    per_minute: float | None
    in_use: int
    backed_off_seconds: float
