"""What an evaluation covers: its tasks, its repeats, its adapter and its judge."""

from pydantic import BaseModel

# The namespace of the run's records. An evaluation's design is kept under the path of its card.
RECORDS = "eval"


def log_record(stage: str, trial: str) -> str:
    """The key under which a rejudge keeps the log of a trial that it has no answer to judge for."""
    return f"{stage}//log/{trial}"


class StageAddress(BaseModel):
    run_id: str
    stage: str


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
