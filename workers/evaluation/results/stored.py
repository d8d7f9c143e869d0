"""A stored evaluation, read through the Python API."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

from dispatch import BadInput, Board, CardDetail, NotFound, Problem, Refused, Run, unknown_name
from workers.evaluation.design import RECORDS, Design, log_record
from workers.evaluation.request import STAGE
from workers.evaluation.results.files import saved_summary
from workers.evaluation.results.formats import ResultRow, Summary
from workers.evaluation.results.scoring import Scores
from workers.evaluation.results.sheet import ScoreSheet
from workers.evaluation.results.source import Results
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trials import judge_part, trial_key
from workers.pipelines.outputs import LOG_ARTIFACT

_CARDS_SAMPLED = 50
_ARM = re.compile(r"(.+)/(arm-\d+)")


class Evaluation(Results):
    """`stage` is the path of an `eval` card, or that and an arm's name, as in eval/arm-1."""

    def __init__(self, run: Run, stage: str = STAGE) -> None:
        self.run = run
        self.stage = stage

    @classmethod
    def find(cls, board: Board, name: str) -> "Evaluation":
        """RUN, or RUN:STAGE for a run with several evaluations, or the path of its summary or its results."""
        if saved := saved_summary(Path(name)):
            return cls._saved_in(board, Path(name), saved)
        return cls.in_store(board, name)

    @classmethod
    def in_store(cls, board: Board, name: str) -> "Evaluation":
        run_name, _, stage = name.partition(":")
        run = board.run(run_name)
        stages = [card.stage for card in run.poll().cards if card.worker == "eval"]
        if stage:
            return cls(run, stage)._checked(stages)
        if not stages:
            raise BadInput(f"{run.id} has no evaluation")
        if len(stages) > 1 and STAGE not in stages:
            raise BadInput(f"{run.id} has several evaluations ({', '.join(stages)}). Name one as RUN:STAGE.")
        return cls(run, STAGE if STAGE in stages else stages[0])

    def _checked(self, stages: list[str]) -> "Evaluation":
        if self.card.worker != "eval":
            raise BadInput(unknown_name("evaluation", self.stage, stages))
        if self.arm:
            arms = [each.stage for each in Evaluation(self.run, self.card.stage).arms]
            if self.stage not in arms:
                raise BadInput(unknown_name("evaluation", self.stage, arms))
        return self

    @classmethod
    def _saved_in(cls, board: Board, path: Path, summary: dict[str, Any]) -> "Evaluation":
        with suppress(NotFound):
            if summary.get("run_id"):
                return cls(board.run(str(summary["run_id"])), summary.get("stage") or STAGE)
        raise BadInput(Problem("is from an evaluation that this store does not hold", str(path)))

    @property
    def name(self) -> str:
        return self.run.id if self.stage == STAGE else f"{self.run.id}:{self.stage}"

    @cached_property
    def card(self) -> CardDetail:
        """An arm has no card of its own, and gives its matrix's."""
        try:
            return self.run.card(self.stage)
        except NotFound:
            if named := _ARM.fullmatch(self.stage):
                return self.run.card(named[1])
            raise

    @property
    def arm(self) -> str | None:
        """Its name within its matrix."""
        return self.stage[len(self.card.stage) + 1 :] or None

    @cached_property
    def arms(self) -> Sequence["Evaluation"]:
        if self.arm:
            return [self]
        if self.has_results:
            stages = [arm["stage"] for arm in self.card.output.get("arms", ())]
        else:
            recorded = (key for key, _ in self.run.records(RECORDS, f"{self.stage}/arm-"))
            stages = [key for key in recorded if re.fullmatch(r"/arm-\d+", key.removeprefix(self.stage))]
            stages.sort(key=lambda stage: (len(stage), stage))
        arms = [Evaluation(self.run, stage) for stage in stages]
        for arm in arms:
            # One reading serves all, so that they cannot disagree about a run that is going on.
            arm.card = self.card
        return arms or [self]

    @property
    def has_results(self) -> bool:
        card = self.card
        return card.state in ("completed", "planned", "failed") and "summary.json" in card.artifacts

    @cached_property
    def document(self) -> Any:
        if not self.has_results:
            command = "retry" if self.card.state in ("failed", "blocked", "cancelled") else "poll"
            raise Refused(
                f"{self.name} has no results yet: it is {self.card.state}. Run: dispatch {command} {self.run.id} --wait"
            )
        stored = self.card.output
        if self.arm:
            return next(arm for arm in stored["arms"] if arm["stage"] == self.stage)
        return stored if "no_verdict" in stored or "arms" in stored else self._upgraded(stored)

    def _upgraded(self, stored: Summary) -> Summary:
        """Summaries from before `no_verdict` count a judge's error as 0, so their scores are worked out again."""
        scores = Scores(None)
        for row in self._stored_rows():
            if stored["synthesized"]:
                # Their rows do not say which were made up.
                row["status"] = "synthesized"
            scores.add(row)
        return {
            **stored,
            **scores.figures(stored["tasks"] * stored["repeats"], originals={}),
            "timed_out": 0,
            "ran_in_containers": False,
            "cut_off": None,
            "refused": None,
            "tool_results_cut": None,
            "judge_digest": None,
            "tasks_digest": None,
            "rehearsal": stored["synthesized"] == stored["runs"],
        }

    @property
    def no_results(self) -> str:
        """Why there are none."""
        card = self.card
        cause = card.error.message if card.error else card.why
        return f"{self.name} has no results: it is {card.state}" + (f" ({cause})" if cause else "")

    @property
    def has_begun(self) -> bool:
        return any(key == self.arms[0].stage for key, _ in self.run.records(RECORDS, self.arms[0].stage))

    @property
    def judging_parts(self) -> dict[str, str]:
        """By each judge's name, the last part of its cards' paths."""
        return {self.design.judge_name: "judge"} | {
            name: judge_part(name) for name in self.design.other_judges
        }

    @cached_property
    def design(self) -> Design:
        self.require_single()
        for key, value in self.run.records(RECORDS, self.stage):
            if key == self.stage:
                return Design(**value)
        raise Refused(f"{self.name} has not begun")

    @property
    def ran_live(self) -> bool:
        """False if a mock or a replay stood in for the agent or a judge. A role has one mode, so a few cards tell."""
        cards = self.run.cards(
            parent=self.card.stage, search=f"{self.stage}/", limit=_CARDS_SAMPLED, whole=False
        )
        return all(card.mode == "live" for card in cards)

    @cached_property
    def sheet(self) -> ScoreSheet:
        # An arm that a race dropped ran only the first tasks.
        tasks = dict(islice(self.tasks().items(), self.summary["tasks"]))
        return ScoreSheet.of(self.design, tasks, self.rows())

    def rows(self) -> Iterator[ResultRow]:
        # What a crash counts as is known only once all rows are in.
        lowest = self.summary["score_range"][0]
        for row in self._stored_rows():
            if row["status"] != "ok":
                row["judge"]["score"] = lowest if row["status"] == "error" else None
            yield row

    def _stored_rows(self) -> Iterator[ResultRow]:
        prefix = f"{self.arm}/" if self.arm else ""
        for name in sorted(name for name in self.card.artifacts if name.startswith(f"{prefix}results")):
            yield from map(json.loads, BytesIO(self.run.artifact(self.card.stage, name)))

    def tasks(self) -> dict[str, Task]:
        """By id. The design has them even if the evaluation has not ended."""
        with tempfile.TemporaryDirectory() as scratch:
            file = self.run.fetch(self.design.tasks, Path(scratch, "tasks.jsonl"))
            with file.open("rb") as lines:
                return {str(task["id"]): task for task in map(json.loads, lines)}

    def acting_card(self, row: ResultRow) -> str:
        """Its path in the run `design.acted_in`."""
        return f"{self.design.acted_in.stage}/{trial_key(row['id'], row['repeat'])}/act"

    def acting_output(self, board: Board, row: ResultRow) -> Any:
        """The output of the row's acting card. A rejudge has those that it judged, even without their run."""
        try:
            act = board.run(self.design.acted_in.run_id).card(self.acting_card(row))
        except NotFound:
            return self._judged_inputs(row).get("result")
        # Since a rejudge, the original may have redone a trial that crashed.
        is_later_try = row["status"] == "error" and act.state == "completed" and self._is_rejudge
        return None if is_later_try else act.output

    @property
    def _is_rejudge(self) -> bool:
        return self.design.acted_in.run_id != self.run.id

    def save_log(self, board: Board, row: ResultRow, target: Path) -> Path:
        # Since a rejudge, the original may have been pruned, or have redone a trial that crashed.
        if self._is_rejudge and (reference := self._own_log(row)):
            return self.run.fetch(reference, target)
        return board.run(self.design.acted_in.run_id).save_artifact(
            self.acting_card(row), LOG_ARTIFACT, target
        )

    def _own_log(self, row: ResultRow) -> str | None:
        """The reference that a rejudge has of the row's log."""
        record = log_record(self.stage, trial_key(row["id"], row["repeat"]))
        artifacts = self._judged_inputs(row).get("artifacts", {})
        reference: str | None = artifacts.get(LOG_ARTIFACT) or self._unjudged_logs.get(record)
        return reference

    @cached_property
    def _unjudged_logs(self) -> dict[str, str]:
        return dict(self.run.records(RECORDS, log_record(self.stage, "")))

    def _judged_inputs(self, row: ResultRow) -> dict[str, Any]:
        try:
            return self.run.card(f"{self.stage}/{trial_key(row['id'], row['repeat'])}/judge").inputs
        except NotFound:
            return {}
