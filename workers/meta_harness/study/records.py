"""The record of one trial, in aec-bench's format."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

Text = Annotated[str, Field(pattern=r"\S")]


class RecordPart(BaseModel):
    """Runtimes add details of their own to a record's parts, and these are kept."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class TrialInput(RecordPart):
    instruction: str
    task_revision: str


class TrialOutput(RecordPart):
    agent_result: Any = None
    artifacts: Any = None
    trajectory: Any = None
    terminated: bool = False
    truncated: bool = False
    final_reason: str | None = None


class Timing(RecordPart):
    total_seconds: NonNegativeFloat


class Validity(RecordPart):
    output_parseable: bool
    schema_valid: bool
    verifier_completed: bool
    errors: tuple[str, ...] = ()


VALID = Validity(output_parseable=True, schema_valid=True, verifier_completed=True)


class TrialEvaluation(RecordPart):
    reward: float = Field(ge=0, le=1)
    validity: Validity
    breakdown: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _invalid_output_earns_nothing(self) -> Self:
        if self.reward and not (self.validity.output_parseable and self.validity.schema_valid):
            raise ValueError("reward must be 0 unless output_parseable and schema_valid are true")
        return self


class Cost(RecordPart):
    model_calls: NonNegativeInt | None = None
    tokens_in: NonNegativeInt | None = None
    tokens_out: NonNegativeInt | None = None
    estimated_cost_usd: NonNegativeFloat | None = None


class TrialRecord(BaseModel):
    """One attempt by one candidate at one task. Its parts may be given as dicts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    schema_version: Literal[2] = 2
    trial_id: Text
    run_id: Text
    task_id: Text
    attempt: int = Field(default=1, ge=1)
    execution_status: Literal["planned", "running", "completed", "failed", "cancelled", "invalid"]
    evaluation_status: Literal["not_requested", "pending", "completed", "invalid", "failed"]
    evidence_status: Literal["not_required", "pending", "verified", "incomplete", "invalid"]
    started_at: AwareDatetime
    completed_at: AwareDatetime | None = None
    timing: Timing
    input: TrialInput
    output: TrialOutput | None = None
    evaluation: TrialEvaluation | None = None
    cost: Cost | None = None

    @model_validator(mode="after")
    def _statuses_fit_the_content(self) -> Self:
        if self.execution_status == "completed" and self.output is None:
            raise ValueError("a completed trial needs an output")
        if self.evaluation_status == "completed" and self.evaluation is None:
            raise ValueError("evaluation_status completed needs an evaluation")
        if self.evaluation_status in ("not_requested", "pending") and self.evaluation is not None:
            raise ValueError(f"evaluation_status {self.evaluation_status} allows no evaluation")
        has_ended = self.execution_status not in ("planned", "running")
        if has_ended != (self.completed_at is not None):
            raise ValueError("completed_at must be set exactly when the trial has ended")
        if self.completed_at is not None:
            elapsed = (self.completed_at - self.started_at).total_seconds()
            if abs(elapsed - self.timing.total_seconds) > 0.001:
                raise ValueError(
                    f"timing.total_seconds must match the time stamps, which are {elapsed} s apart"
                )
        return self

    @property
    def is_unscored(self) -> bool:
        """Whether the judge or the infrastructure failed, so that the trial says nothing about the candidate."""
        if self.evaluation or self.execution_status == "failed":
            return False
        return self.execution_status in ("cancelled", "invalid") or self.evaluation_status == "failed"

    @property
    def reward(self) -> float:
        """The evaluation's reward, or 0 for the candidate's failure: dropping those would favour fragile ones."""
        if self.is_unscored:
            raise ValueError(
                f'the trial "{self.trial_id}" has no reward. Leave out records that are `is_unscored`.'
            )
        return self.evaluation.reward if self.evaluation else 0.0

    @classmethod
    def finished(
        cls,
        task_id: str,
        *,
        reward: float | None = None,
        error: str | None = None,
        attempt: int = 1,
        run_id: str = "local",
        seconds: float = 0.0,
        cost_usd: float | None = None,
        **fields: Any,
    ) -> Self:
        """The short way to record a trial that earned a `reward`, or failed with an `error`.

        `fields` are any of the record's own, and replace what is filled in here.
        """
        if (reward is None) == (error is None):
            raise ValueError("give either a reward or an error")
        started = fields.get("started_at") or datetime.now(UTC) - timedelta(seconds=seconds)
        filled = {
            "trial_id": f"{task_id}/{attempt}",
            "run_id": run_id,
            "task_id": task_id,
            "attempt": attempt,
            "execution_status": "completed" if error is None else "failed",
            "evaluation_status": "completed" if error is None else "not_requested",
            "evidence_status": "not_required",
            "started_at": started,
            "completed_at": started + timedelta(seconds=seconds),
            "timing": {"total_seconds": seconds},
            "input": {"instruction": "", "task_revision": ""},
            "output": {"final_reason": error},
            "evaluation": None if reward is None else {"reward": reward, "validity": VALID},
            "cost": None if cost_usd is None else {"estimated_cost_usd": cost_usd},
        }
        return cls.model_validate(filled | fields)


class _OtherRuntimesRecord(TrialRecord):
    """A lifecycle's or a world's record has fields of its own, and they are evidence too."""

    model_config = ConfigDict(extra="allow")


def as_record(record: Any) -> Any:
    """Accept another runtime's record by its shape: an object stays as it is, and its JSON is read."""
    if isinstance(record, Mapping):
        kind = TrialRecord if record.keys() <= TrialRecord.model_fields.keys() else _OtherRuntimesRecord
        try:
            return kind.model_validate(record)
        except ValidationError as error:
            raise TypeError(f"a dict was returned that is not a TrialRecord: {error}") from None
    trial_id = getattr(record, "trial_id", None)
    if not isinstance(trial_id, str) or not trial_id.strip():
        raise TypeError(f"expected a TrialRecord, or an object with a trial_id, but got {record!r:.80}")
    return record
