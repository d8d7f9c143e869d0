"""What a parent card keeps of an eval config once it has been checked: the roles, the tasks and the settings."""

from typing import Any, Literal

from pydantic import BaseModel

from dispatch import ShippedPath, digest
from workers.evaluation.config.sections import SplitSection
from workers.evaluation.tasks.task_sets import Task, TaskSet, load_tasks
from workers.judges.code.tasks import with_prompt
from workers.pipelines.stage_tasks import question_of
from workers.pipelines.templates import filled


class RolePrompt(BaseModel):
    """What a role of the user's own is told of a task. It does not get the whole row, which holds the answer."""

    template: str | None = None
    fields: list[str] | Literal["all"] = []

    def instruction(self, task: Task) -> str:
        if self.template is None:
            return question_of(task)
        return filled(self.template, task)

    def item(self, task: Task) -> Task:
        return {name: task[name] for name in task if self.fields == "all" or name in ("id", *self.fields)}


class Judge(BaseModel):
    role: str
    # For a role of the user's own, which may be an agent that has to be told what to do.
    instruction: str = ""
    score_range: tuple[float, float] | None = None


class Suite(BaseModel):
    """A parent keeps this among what it has prepared, so that on a node its paths lead into the snapshot."""

    acting_role: str
    judging_role: str
    tasks_file: ShippedPath
    split_files: dict[str, ShippedPath]
    seeded_split: SplitSection | None = None
    task_filter: str | None = None
    # If the tasks' ids are only their positions: by id, how many rows before it are exactly the same, if any are.
    copy_numbers: dict[str, int] | None = None
    repeats: int
    concurrency: int
    retries: int
    backoff_ms: int
    pass_at: list[int] = []
    group_by: str | None = None
    # For the reader: what the agent runs with and, in a matrix, the arm's values by their keys.
    model: str | None = None
    prompt: str | None = None
    settings: dict[str, Any] = {}
    # Of the agent's `backends`, which its role's fingerprint leaves out.
    backends_digest: str | None = None
    # Only for an agent that is a role of the user's own.
    briefing: RolePrompt | None = None
    # For a judge that is a role of the user's own, which may be an agent that has to be told what to do.
    judging_instruction: str = ""
    judge_name: str = "judge"
    # Those after the first, which do not give the score.
    other_judges: dict[str, Judge] = {}
    judge_digest: str | None = None
    # The code of the user's own judge, by which the parent notices that `retry --refresh` has changed it.
    judge_sources: list[ShippedPath] = []
    score_range: tuple[float, float] | None = None
    # What counts as solved, if not the highest score.
    pass_score: float | None = None
    # The fields that make two rows the same task, if they are known.
    question_fields: list[str] | None = None
    # Those of the two roles whose earlier results are never reused.
    unrepeatable_roles: list[str] = []
    # For Harbor tasks: the packed files of each that was chosen, by its id.
    task_archives: dict[str, ShippedPath] = {}
    # For the judge `tests`, and for Harbor tasks: the fields of a task that the agent does not get.
    hidden_fields: list[str] | None = None

    @property
    def judging_roles(self) -> list[str]:
        return [self.judging_role, *(judge.role for judge in self.other_judges.values())]

    def shown(self, task: Task) -> Task:
        """The task as the acting role gets it."""
        if self.hidden_fields is None:
            return task
        return {name: value for name, value in with_prompt(task).items() if name not in self.hidden_fields}

    def reusable(self, task: Task) -> Task:
        """The task as a cache key holds it: without a position, which changes when a row is inserted before it."""
        if self.copy_numbers is None:
            return task
        return task | {"id": {"copy": self.copy_numbers.get(str(task["id"]), 0)}}

    def judge_version(self) -> str:
        return digest([self.judge_digest, *(file.read_bytes().hex() for file in self.judge_sources)])

    def load_tasks(self) -> TaskSet:
        loaded = load_tasks(self.tasks_file, self.split_files)
        loaded.divide(self.seeded_split, self.task_filter)
        return loaded
