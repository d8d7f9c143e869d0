"""A Hermes Kanban board, as both backends present it."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from workers.hermes.payload import Payload

T = TypeVar("T")
Verb = Literal["reclaim", "block", "schedule", "archive"]
LOG_TAIL_BYTES = 2000


class HermesError(Exception):
    """Hermes gave no usable answer. What was asked may have happened, and asking later may work."""


class Declined(HermesError):
    """Hermes understood, and changed nothing."""


class NoSuchTask(HermesError):
    """The board is there, and has no card with this id."""


class KanbanTask(BaseModel):
    # The id goes into arguments and URLs.
    id: str = Field(pattern=r"^\w[\w-]*$")
    status: str
    assignee: str | None = None
    body: str | None = None
    result: str | None = None


class TaskRun(BaseModel):
    id: int | None = None
    outcome: str | None = None
    summary: str | None = None
    error: str | None = None
    metadata: dict[str, Any] | None = None


class TaskEvent(BaseModel):
    kind: str
    payload: dict[str, Any] | None = None
    run_id: int | None = None

    def get(self, key: str) -> Any:
        return (self.payload or {}).get(key)


class Comment(BaseModel):
    author: str | None = None
    body: str = ""


class Detail(BaseModel):
    """A card with its history, oldest first."""

    task: KanbanTask
    runs: list[TaskRun] = []
    events: list[TaskEvent] = []
    comments: list[Comment] = []

    def last_event(self, *kinds: str) -> TaskEvent | None:
        return next((event for event in reversed(self.events) if event.kind in kinds), None)

    @property
    def completed_run(self) -> TaskRun | None:
        return next((run for run in reversed(self.runs) if run.outcome == "completed"), None)

    @property
    def reviewed_run(self) -> TaskRun | None:
        """The run that handed its work to a reviewer, if it was that review that completed the card."""
        handed_on = ("review_requested", "changes_requested")
        last = next((run for run in reversed(self.runs) if run.outcome in handed_on), None)
        latest_move = self.last_event("review_requested", "review_reopened")
        was_reopened = latest_move is not None and latest_move.kind == "review_reopened"
        if last is None or last.outcome != "review_requested" or was_reopened:
            return None
        return last


class Attachment(BaseModel):
    id: int
    filename: str
    stored_path: str


class Assignee(BaseModel):
    name: str
    on_disk: bool


class Kanban(Protocol):
    """Every method raises HermesError."""

    # Up to this many cards, showing each costs less than listing the board.
    most_to_show: int

    def assignees(self) -> list[Assignee]: ...

    def has_gateway(self) -> bool: ...

    def create(self, payload: Payload) -> KanbanTask: ...

    def show(self, task_id: str) -> Detail: ...

    def tasks_in(self, statuses: Collection[str]) -> list[KanbanTask]:
        """A cheap listing of the cards in these statuses. It may hold others too, or leave some out."""

    def all_tasks(self) -> list[KanbanTask]:
        """At least the role's own cards, archived ones included."""

    def move(self, task_id: str, verb: Verb, reason: str) -> None:
        """Hermes may decline without a sign, so read the card again."""

    def reassign(self, task_id: str, profile: str, reason: str) -> None:
        """Reclaim the card if it is running, and change its assignee in the same call. This too may be declined."""

    def log_tail(self, task_id: str) -> str: ...

    def attachments(self, task_id: str) -> list[Attachment]: ...

    def download(self, attachment: Attachment) -> bytes | Path:
        """Raises Declined if the file is gone."""


def parse_answer(shape: type[T], answer: Any) -> T:
    try:
        return TypeAdapter(shape).validate_python(answer)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the answer"
        raise HermesError(f"Hermes answered in an unknown form ({place}: {first['msg']})") from None
