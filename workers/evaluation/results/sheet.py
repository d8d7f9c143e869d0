"""All that a comparison or a gate needs of an evaluation's trials. It holds no text of a task or of a model."""

import json
import re
from collections.abc import Iterable, Mapping

from pydantic import BaseModel, FiniteFloat

from workers.evaluation.design import Design, StageAddress
from workers.evaluation.results.formats import ResultRow
from workers.evaluation.results.scoring import Scores
from workers.evaluation.tasks.identity import field_digests, originals_of
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trials import Status

# An agent's own client may report an outage with an exception that we do not know as the infrastructure's.
_SOUNDS_LIKE_AN_OUTAGE = re.compile(
    r"time.?out|timed out|deadline|connect|unreachable|unavailable|overloaded|rate.?limit|URLError|gaierror"
    r"|server.?error|bad gateway|(?:HTTP|status|code)\D{0,10}(?:429|5\d\d)\b",
    re.IGNORECASE,
)


class TaskScores(BaseModel):
    # For each repeat, the judge's score, or else the trial's status.
    trials: list[FiniteFloat | Status] = []
    # A digest of each field of the task's row.
    fields: dict[str, str]
    # The earlier task that asks the same question.
    copy_of: str | None = None


class ScoreSheet(BaseModel):
    # As the config declared it.
    score_range: tuple[float, float] | None
    acted_in: StageAddress
    # Trials that have a score, but that timed out, lost a connection or lack a further judge's verdict.
    interrupted: int = 0
    # The agent's errors that are not among those.
    other_crashes: int = 0
    # By id.
    tasks: dict[str, TaskScores]

    @classmethod
    def of(cls, design: Design, tasks: Mapping[str, Task], rows: Iterable[ResultRow]) -> "ScoreSheet":
        sheet = cls(score_range=design.score_range, acted_in=design.acted_in, tasks={})
        originals = originals_of(list(tasks.values()), design.question_fields)
        for task_id, task in tasks.items():
            original = originals.get(task_id, task_id)
            copy_of = None if original == task_id else original
            sheet.tasks[task_id] = TaskScores(fields=field_digests(task), copy_of=copy_of)
        for row in rows:
            score = row["judge"]["score"]
            trial = float(score) if row["status"] == "ok" and score is not None else row["status"]
            sheet.tasks[str(row["id"])].trials.append(trial)
            if _was_interrupted(row):
                sheet.interrupted += 1
            elif row["status"] == "error":
                sheet.other_crashes += 1
        return sheet

    @property
    def fields(self) -> dict[str, dict[str, str]]:
        return {task_id: task.fields for task_id, task in self.tasks.items()}

    def original_of(self, task_id: str) -> str:
        task = self.tasks.get(task_id)
        return task.copy_of if task and task.copy_of else task_id

    def scores(self) -> Scores:
        scores = Scores(self.score_range)
        for task_id, task in self.tasks.items():
            for trial in task.trials:
                if isinstance(trial, str):
                    scores.add_score(task_id, trial, None)
                else:
                    scores.add_score(task_id, "ok", trial)
        return scores

    def at_worst(self, repeats: int) -> "ScoreSheet":
        """The sheet if the agent had crashed in every trial that has no score."""
        tasks = {}
        for task_id, task in self.tasks.items():
            judged = [trial for trial in task.trials if isinstance(trial, float)]
            trials = judged + ["error"] * (repeats - len(judged))
            tasks[task_id] = task.model_copy(update={"trials": trials})
        return self.model_copy(update={"tasks": tasks})

    def as_text(self) -> str:
        """JSON with a line for each task, so that a diff shows which scores have changed."""
        head = json.dumps(self.model_dump(exclude={"tasks"})).removesuffix("}")
        lines = [
            f"{json.dumps(task_id)}: {task.model_dump_json(exclude_defaults=True)}"
            for task_id, task in self.tasks.items()
        ]
        return head + ', "tasks": {\n' + ",\n".join(lines) + "\n}}\n"


def _was_interrupted(row: ResultRow) -> bool:
    if row["status"] == "error":
        return bool(_SOUNDS_LIKE_AN_OUTAGE.search(row["error"] or ""))
    if row["status"] != "ok":
        return False
    lacks_a_verdict = any(verdict["status"] != "ok" for verdict in row.get("judges", {}).values())
    return lacks_a_verdict or row.get("stopped_by") == "timeout"
