"""What an evaluation covers: its tasks, its repeats, its adapter and its judge."""

from typing import Any, Literal

from pydantic import BaseModel

Reuse = Literal["nothing", "completed", "findings"]

# The namespace of the run's records. An evaluation's design is kept under its stage.
RECORDS = "eval"


def log_record(stage: str, trial: str) -> str:
    """The key under which a rejudge keeps the log of a trial that it has no answer to judge for."""
    return f"{stage}//log/{trial}"


class StageAddress(BaseModel):
    run_id: str
    # For an arm of a matrix, the path of the matrix's card and then the arm's name.
    stage: str
    arm: str | None = None

    @property
    def card(self) -> str:
        """The path of the trials' parent."""
        return self.stage.removesuffix(f"/{self.arm}") if self.arm else self.stage

    @property
    def prefix(self) -> str:
        """With which the keys of its trials start."""
        return f"{self.arm}/" if self.arm else ""


class Design(BaseModel):
    """Recorded when an evaluation begins, so that no later attempt changes what it covers."""

    config: str
    overrides: list[str]
    split: str
    # The reference of the chosen rows, as JSON lines.
    tasks: str
    task_count: int
    # If the tasks are a sample of their split.
    sample_seed: int | None = None
    repeats: int
    adapter: str
    adapter_reference: str | None
    commit: str | None
    # Where the acting cards are: here, or in the evaluation that this one judges again.
    acted_in: StageAddress
    # These two are None if an earlier version recorded the design. The digest ignores comments and layout, and
    # says whether two evaluations can be compared. The version changes with any edit of the judge's code.
    judge_digest: str | None = None
    judge_version: str | None = None
    score_range: tuple[float, float] | None = None
    # The fields that make two rows the same task, if they are known.
    question_fields: list[str] | None = None
    ran_in_containers: bool = False
    judge_name: str = "judge"
    # The score ranges of the judges after the first, by name.
    other_judges: dict[str, tuple[float, float] | None] = {}
    pass_score: float | None = None
    pass_at: list[int] = []
    group_by: str | None = None
    model: str | None = None
    prompt: str | None = None
    # For an arm of a matrix: its values, by their keys.
    settings: dict[str, Any] = {}
    # In a race: after how many tasks the arms are compared. Each stretch has all its repeats before the next.
    stops: list[int] = []
    # Set only in a rejudge, as a design is recorded before its race.
    dropped_after: int | None = None
    # What may answer for its trials, as in `Child.reuse`, if the role's `reuse` does not settle that.
    reuse: Reuse | None = None
    # With `reuse`: a digest of its agent, tasks, repeats and judges, which tells whether a later one adds to it.
    coverage: str | None = None
    # The earlier run whose trials would have been reused, if the agent were still the same.
    agent_changed_since: str | None = None
