"""Runs, and the reports of a rerun and a cancel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dispatch.model.states import RunStatus
from dispatch.model.views.base import View
from dispatch.model.views.cards import CardView, Question
from dispatch.model.wording.money import format_usd
from dispatch.model.wording.plurals import counted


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
            sentences.append(f"Stopped {counted(self.stopped, 'card')} that had begun: {names}.")
        if self.not_started:
            sentences.append(f"{counted(self.not_started, 'card')} will not start.")
        if self.changed_nothing:
            sentences.append("Nothing was left to stop.")
        if self.blocked:
            sentences.append(f"That blocks {counted(self.blocked, 'card')}.")
        if self.still_stopping:
            sentences.append(
                f"The outside work of {counted(self.still_stopping, 'card')} is still to be stopped."
            )
        sentences.append(
            f"Kept the results of {counted(self.kept, 'card')}." if self.kept else "No card had completed."
        )
        return " ".join(sentences)


@dataclass(kw_only=True)
class CancelledRun(RunView):
    cancel: CancelReport


@dataclass(kw_only=True)
class RunQuestions(RunSummary):
    # The first of them, if there are more than were asked for.
    questions: list[Question]
    question_count: int
